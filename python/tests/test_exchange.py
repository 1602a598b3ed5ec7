"""Memory and files that are shared with other libraries."""

import copy
import gc
import pickle
import weakref

import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.torch
import torch

import faltung
import faltung.nn.functional as F

DTYPES = ["bool", "uint8", "int32", "int64", "float16", "bfloat16", "float32", "float64"]


def block():
    return np.arange(24.0).reshape(2, 3, 4)


class Producer:
    """Offers an array through DLPack alone."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


IMPORTS = [faltung.from_numpy, lambda array: faltung.from_dlpack(Producer(array))]


@pytest.mark.parametrize("convert", IMPORTS)
@pytest.mark.parametrize(
    "form",
    [
        lambda a: a.T,
        lambda a: a[::-1, 1:, ::-2],
        lambda a: a[1, 2, 3, ...],
        lambda a: np.broadcast_to(a[:, :1], (2, 5, 4)),
    ],
)
def test_arrays_cross_without_a_copy(convert, form):
    base = block()
    tensor = convert(form(base))
    base += 1
    assert np.shares_memory(tensor.numpy(), base)
    np.testing.assert_array_equal((tensor * 2).numpy(), form(base) * 2)
    np.testing.assert_array_equal(np.from_dlpack(tensor), form(base))
    assert torch.from_dlpack(tensor).tolist() == form(base).tolist()


def test_other_arrays_are_copied():
    misaligned = np.frombuffer(b"x" + block().tobytes(), offset=1)[::-1]
    records = np.array([(1, 2.5), (3, 4.5)], "u1, f8")
    for array in (misaligned, records["f1"], block().astype(">f4"), block()[:0]):
        tensor = faltung.from_numpy(array)
        np.testing.assert_array_equal((tensor + 0).numpy(), array)
        assert tensor.numpy().flags.aligned
    assert faltung.from_dlpack(Producer(misaligned)).tolist() == misaligned.tolist()


@pytest.mark.parametrize("convert", [*IMPORTS, faltung.tensor])
@pytest.mark.parametrize("dtype", ["int8", "int16", "uint16", "uint32", "uint64"])
def test_other_integers_are_widened(convert, dtype):
    limits = np.iinfo(dtype)
    base = np.array([[limits.min, 1, 2], [3, 4, min(limits.max, 2**63 - 1)]], dtype)
    for array in (base, base.T, base[::-1, ::2], base[1, 2, ...], base[:0]):
        tensor = convert(array)
        assert tensor.dtype is (faltung.int32 if limits.bits < 32 else faltung.int64)
        assert (tuple(tensor.shape), tensor.tolist()) == (array.shape, array.tolist())
    with pytest.raises(ValueError, match="values that int64 cannot hold"):
        convert(np.array([1, 2**63], "uint64"))


@pytest.mark.parametrize("dtype", [None, *DTYPES])
def test_tensor_converts_as_pytorch_does(dtype):
    def convert(lib, data):
        return lib.tensor(data, dtype=dtype and getattr(lib, dtype))

    numbers = [True, [True, False], [True, 2], [[1.5], [0]], [], [[]], range(3), [255], [256]]
    numbers += [[2**31], [2**63 - 1], [-(2**63)], [2**53 + 1, 0.5], [0.1], [np.inf], [np.nan]]
    numbers += [[2**63], [-1, 2**63], [2**70], [2**70, 0.5], ["1"], [None], [[1], [2, 3]]]
    arrays = [np.array([-3, 300], "int16"), np.array([True]), np.uint16(7), np.array([2.5])]
    for data in numbers + arrays:
        try:
            want = convert(torch, data)
        except (RuntimeError, OverflowError, TypeError, ValueError):
            if dtype != "bool":
                with pytest.raises((TypeError, ValueError)):
                    convert(faltung, data)
        else:
            assert repr(convert(faltung, data).tolist()) == repr(want.tolist()), data
    assert faltung.tensor(np.array([2**63], "uint64"), faltung.float32).tolist() == [2.0**63]


@pytest.mark.parametrize("dtype", DTYPES)
def test_each_dtype_crosses_to_pytorch_and_back(dtype):
    own = torch.arange(6).reshape(2, 3).to(getattr(torch, dtype)).T
    tensor = faltung.from_dlpack(own)
    back = torch.from_dlpack(tensor)
    assert tensor.dtype is getattr(faltung, dtype) and tensor.tolist() == own.tolist()
    assert (back.data_ptr(), back.stride(), back.dtype) == (own.data_ptr(), own.stride(), own.dtype)


def test_jax_and_bare_capsules():
    assert jnp.from_dlpack(faltung.from_dlpack(jnp.arange(3.0)) + 1).tolist() == [1, 2, 3]
    capsule = faltung.ones(2).__dlpack__()
    assert faltung.from_dlpack(capsule).tolist() == [1, 1]
    with pytest.raises(ValueError, match="already consumed"):
        faltung.from_dlpack(capsule)


@pytest.mark.parametrize("convert", IMPORTS)
@pytest.mark.parametrize("export", [np.asarray, torch.from_dlpack, lambda x: x.__dlpack__()])
def test_memory_lives_as_long_as_its_last_user(convert, export):
    array = np.ones(4)
    watch, last = weakref.ref(array), export(convert(array)[1:])
    del array
    gc.collect()
    assert watch() is not None
    del last
    faltung.is_grad_enabled()
    assert watch() is None


def test_read_only_memory_is_never_written(tmp_path):
    np.save(tmp_path / "a.npy", block() - 5)
    array = np.load(tmp_path / "a.npy", mmap_mode="r")
    assert F.relu(faltung.from_numpy(array), inplace=True).min().item() == 0
    assert faltung.from_numpy(array).add_(5).min().item() == 0
    torch.from_dlpack(faltung.from_numpy(array).__dlpack__()).zero_()
    assert array.min() == -5


def test_what_pytorch_would_copy_does_not_follow_the_array():
    array, leaf = np.ones(3), faltung.zeros(3, dtype=faltung.float64, requires_grad=True)
    shared = faltung.from_numpy(array)
    leaf.backward(shared)
    copies = [shared.flip(0), shared.repeat(1), faltung.tensor(array), leaf.grad]
    array += 1
    assert [x.tolist() for x in copies] == [[1, 1, 1]] * 4


def test_shared_weights_are_packed_afresh():
    x, array = faltung.ones(1, 16, 8, 8), np.ones((16, 16, 3, 3), "float32")
    borrowed, own = faltung.from_numpy(array), faltung.ones(16, 16, 3, 3)

    def totals():
        return [round(F.conv2d(x, weight).mean().item() / 144) for weight in (borrowed, own)]

    assert totals() == [1, 1]
    lent = torch.from_dlpack(own)
    for value in (2, 3):
        array[:], lent[:] = value, value
        assert totals() == [value, value]
    del lent
    assert totals() == [3, 3]


def test_in_place_reaches_the_arrays_that_share_the_memory():
    array, source, y = np.ones(4, "float32"), torch.ones(2), faltung.ones(2)
    x, shown, lent = faltung.from_numpy(array[1:]), y.numpy()[:1], torch.from_dlpack(y)
    for tensor in (x, y, faltung.from_dlpack(source)):
        tensor.add_(1)
    assert [own.tolist() for own in (array, source, shown, lent)] == [
        [1, 2, 2, 2],
        [2, 2],
        [2],
        [2, 2],
    ]


@pytest.mark.parametrize(
    ("error", "message", "action"),
    [
        (TypeError, "a list has no __dlpack__", lambda: faltung.from_dlpack([1])),
        (TypeError, "holds complex64", lambda: faltung.from_dlpack(torch.ones(1).cfloat())),
        (BufferError, "use detach", lambda: np.from_dlpack(faltung.ones(1, requires_grad=True))),
        (ValueError, "read-only", lambda: faltung.ones(1).numpy().fill(0)),
        (ValueError, "avoid copy", lambda: np.array(faltung.ones(1), "int8", copy=False)),
        (BufferError, "only a copy", lambda: faltung.ones(2).flip(0).__dlpack__(copy=False)),
        (FileNotFoundError, "missing.safetensors", lambda: faltung.load("missing.safetensors")),
    ],
)
def test_errors(error, message, action):
    with pytest.raises(error, match=message):
        action()


@pytest.mark.parametrize("dtype", DTYPES)
def test_files_and_pickles(tmp_path, dtype):
    own = torch.arange(6).reshape(2, 3).to(getattr(torch, dtype))
    safetensors.torch.save_file({"größe": own}, tmp_path / "theirs.safetensors")
    tensor = faltung.load(tmp_path / "theirs.safetensors")["größe"].T
    for twin in (pickle.loads(pickle.dumps(tensor)), copy.deepcopy(tensor)):
        faltung.save({"t": twin}, tmp_path / "ours.safetensors")
        torch.testing.assert_close(
            safetensors.torch.load_file(tmp_path / "ours.safetensors"), {"t": own.T}
        )


def test_a_lazily_negated_tensor_loads_with_its_sign(tmp_path):
    torch.save({"x": torch.ones(2)._neg_view(), "y": torch.ones(1)}, tmp_path / "x.pt")
    assert [own.tolist() for own in faltung.load(tmp_path / "x.pt").values()] == [[-1, -1], [1]]
