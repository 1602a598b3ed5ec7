"""Forks, signals, other threads and a lack of memory, each in the middle of some work."""

import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

import pytest

import faltung
import faltung.nn.functional as F
from faltung.utils.checkpoint import checkpoint

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")
posix = pytest.mark.skipif(os.name != "posix", reason="it needs fork and signals")


@contextmanager
def repeating(work):
    stop, started, errors = threading.Event(), threading.Event(), []

    def repeat():
        try:
            while not stop.is_set():
                work()
                started.set()
        except BaseException as error:
            errors.append(error)
            started.set()

    thread = threading.Thread(target=repeat)
    thread.start()
    started.wait()
    try:
        yield
    finally:
        stop.set()
        thread.join()
    assert not errors


def is_even(*tensors):
    return len({bound for x in tensors for bound in (x.min().item(), x.max().item())}) == 1


def parameters(count, size):
    """Zeros with a gradient of one."""
    all = [faltung.zeros(size, requires_grad=True) for _ in range(count)]
    for parameter in all:
        parameter.grad = faltung.ones(size)
    return all


# Each of these gives some work, and a check that it was not left half done.
def convolving():
    weight, inputs = faltung.randn(64, 64, 3, 3), [faltung.ones(1, 64, n, n) for n in (4, 9, 32)]
    return lambda: [F.conv2d(x, weight) for x in inputs], lambda: True


def adding():
    x, y = faltung.zeros(1000, 1000), faltung.ones(1000, 1000)
    return lambda: x.add_(y), lambda: is_even(x)


def stepping():
    weights = parameters(4, 250_000)
    adam = faltung.optim.Adam(weights)

    def is_whole():
        states = adam.state_dict()["state"].values()
        steps = {own["step"] for own in states}
        return (
            is_even(*weights) and is_even(*(own["exp_avg"] for own in states)) and len(steps) == 1
        )

    return adam.step, is_whole


def drawing():
    generator = faltung.Generator()
    return lambda: faltung.randn(1_000_000, generator=generator), lambda: True


def calling_back():
    x = faltung.ones(100_000, requires_grad=True)
    y = checkpoint(lambda x: x.square().square(), x).sum()
    return lambda: y.backward(retain_graph=True), lambda: is_even(x.grad)


@posix
@pytest.mark.parametrize("scene", [convolving, adding, stepping, drawing, calling_back])
def test_a_child_goes_on_with_what_another_thread_was_doing(scene):
    work, is_whole = scene()
    with repeating(work):
        for _ in range(20):
            if (child := os.fork()) == 0:
                status = 2
                try:
                    signal.signal(signal.SIGALRM, signal.SIG_DFL)
                    signal.alarm(60)
                    was_whole = is_whole()
                    work()
                    status = 0 if was_whole and is_whole() else 1
                finally:
                    os._exit(status)
            assert os.waitpid(child, 0)[1] == 0


def test_a_state_dict_has_whole_steps_while_other_threads_take_them():
    weights = parameters(4, 250_000)
    sgd, calls = faltung.optim.SGD(weights, lr=1, momentum=1), []
    with repeating(lambda: calls.append(sgd.step())), repeating(lambda: calls.append(sgd.step())):
        for _ in range(30):
            states = list(sgd.state_dict()["state"].values())
            (steps,) = {own["step"] for own in states}
            assert all(own["momentum_buffer"].shape == (250_000,) for own in states)
            assert is_even(faltung.tensor(steps), *(own["momentum_buffer"] for own in states))
    assert sgd.state_dict()["state"][0]["step"] == len(calls) and is_even(*weights)


@posix
def test_ctrl_c_leaves_whole_steps():
    weights = parameters(8, 250_000)
    sgd = faltung.optim.SGD(weights, lr=1)
    sgd.step()

    def interrupt(delay):
        time.sleep(delay)
        os.kill(os.getpid(), signal.SIGINT)

    # A job in the background starts with the signal ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        for attempt in range(10):
            with pytest.raises(KeyboardInterrupt):
                threading.Thread(target=interrupt, args=[0.02 + attempt / 1000]).start()
                while True:
                    sgd.step()
            steps = [faltung.tensor(-own["step"]) for own in sgd.state_dict()["state"].values()]
            assert is_even(*weights, *steps)
    finally:
        signal.signal(signal.SIGINT, before)


EXHAUST = """
import resource, faltung
y = faltung.ones(4, requires_grad=True)
{before}
size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (size + (16 << 20), resource.RLIM_INFINITY))
try:
    while True:
        {work}
except MemoryError:
    del y
    print(faltung.ones(4).sum().item())
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it limits the address space")
@pytest.mark.parametrize(
    ("before", "work"),
    [
        ("", "y = y * y"),
        ("y = y * 1", "y += y * 0"),
        ("x = faltung.ones(4)", "y = (y, x + 1)"),
        ("x = y", "y = (y, x.detach())"),
        ("", "y = (y, faltung.tensor([1.0]))"),
        ("for _ in range(100_000): y = -y", "y.sum().backward()"),
    ],
)
def test_a_lack_of_memory_for_small_things_is_a_memory_error(before, work):
    script = EXHAUST.format(before=before, work=work)
    assert subprocess.check_output([sys.executable, "-c", script], timeout=300).strip() == b"4.0"
