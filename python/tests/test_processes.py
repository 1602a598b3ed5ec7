import multiprocessing
import sys
import threading

import numpy as np
import pytest

import faltung
import faltung.nn.functional as F


def work(seed):
    faltung.manual_seed(seed)
    x, w = faltung.randn(4, 32, 24, 24), faltung.randn(32, 32, 3, 3, requires_grad=True)
    F.conv2d(x, w).square().sum().backward()
    return w.grad


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="no fork")
def test_workers_forked_beside_a_busy_thread_give_the_same_bits():
    stop = threading.Event()

    def keep_busy():
        while not stop.is_set():
            work(0)

    busy = threading.Thread(target=keep_busy)
    busy.start()
    try:
        with multiprocessing.get_context("fork").Pool(2, maxtasksperchild=1) as pool:
            results = pool.map_async(work, range(20), 1).get(timeout=120)
    finally:
        stop.set()
        busy.join()
    for seed, result in enumerate(results):
        np.testing.assert_array_equal(result, work(seed))


def test_other_threads_run_during_an_operation():
    """With so long a switch interval, a thread gets the interpreter only when it is let go."""
    x, go, ran = faltung.ones(500, 500), threading.Event(), []
    thread = threading.Thread(target=lambda: go.wait() and ran.append(True))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        thread.start()
        go.set()
        assert any((x @ x) is not None and ran for _ in range(1000))
    finally:
        sys.setswitchinterval(interval)
        thread.join()
