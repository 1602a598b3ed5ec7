import os
import pickle
import subprocess
import sys

import pytest

import faltung
import faltung.nn.functional as F


def test_a_step_stays_on_the_device():
    x, w = faltung.randn(2, 3, 8, 8), faltung.randn(4, 3, 3, 3)
    weights = [w.clone().requires_grad_(), w.to("gpu").requires_grad_()]
    for w in weights:
        with faltung.Profiler() as profiler:
            F.conv2d(x.to(w.device), w).relu().mean().backward()
            faltung.optim.SGD([w], lr=0.5).step()
        assert profiler.fallbacks() == profiler.reads() == {}
    assert (weights[0] - weights[1].cpu()).abs().max() < 1e-5


def test_tensors_keep_their_device():
    x = faltung.arange(6.0, device="gpu").reshape(2, 3)
    x[0, [0, 2]] = 9.0
    for y in x[x > 4], pickle.loads(pickle.dumps(x)).flatten()[[0, 2, 5]]:
        assert (y.device, y.tolist()) == ("gpu", [9, 9, 5])


def test_fallbacks_are_named():
    x = faltung.ones(2).double().to("gpu")
    with faltung.Profiler() as profiler:
        x.exp()
    assert profiler.fallbacks() == {"exp": 1} and "fell back to the CPU: exp (1)" in str(profiler)


def test_errors_name_the_cause():
    x = faltung.ones(2, device="gpu")
    with pytest.raises(ValueError, match="on gpu, but another is on cpu"):
        x + faltung.ones(2)
    with pytest.raises(ValueError, match='no device is called "cuda"; there are cpu, gpu'):
        x.to("cuda")
    x.index_select(0, faltung.tensor([0, 7], device="gpu"))
    with pytest.raises(IndexError, match="index 7"):
        faltung.synchronize("gpu")


@pytest.mark.skipif(sys.platform != "linux", reason="it hides Vulkan's drivers")
def test_no_adapter():
    command = [sys.executable, "-c", "import faltung; faltung.ones(1).to('gpu')"]
    hidden = {**os.environ, "VK_ICD_FILENAMES": os.devnull, "VK_DRIVER_FILES": os.devnull}
    assert b"no GPU was found" in subprocess.run(command, env=hidden, capture_output=True).stderr
