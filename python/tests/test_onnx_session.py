"""`faltung.onnx` has ONNX Runtime's interface."""

import copy
import inspect
import json
import queue
import subprocess
import sys
import threading
import weakref
from collections import UserDict
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import faltung
import faltung.onnx

LIBRARIES = faltung.onnx, onnxruntime
TYPES = "bool int8 uint8 int16 uint16 int32 uint32 int64 float16 float double".split()
# Small outputs are copied, and large ones give their memory away.
SIZES = [6, 60_000]


def parse(graph):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {graph}')


def session(graph, library=faltung.onnx, **settings):
    options = library.SessionOptions()
    for name, value in settings.items():
        setattr(options, name, value)
    return library.InferenceSession(parse(graph).SerializeToString(), options)


def identity(element_type):
    return f"same ({element_type}[] x) => ({element_type}[] y) {{ y = Identity(x) }}"


def dtype_of(element_type):
    return np.dtype({"float": "float32"}.get(element_type, element_type))


AFFINE = """affine (float[batch, ?, 2] x, int64 shift) => (float[batch, ?, 2] y, bool[batch, ?, 2] sign)
    <float[2] scale = {2, -3}, float zero = {0}> {
    scaled = Mul(x, scale)
    offset = Cast<to = 1>(shift)
    y = Add(scaled, offset)
    sign = Greater(y, zero)
}"""
FEED = {"x": np.arange(6, dtype="float32").reshape(1, 3, 2), "shift": np.array(4)}


def assert_same(ours, theirs):
    assert type(ours) is list and len(ours) == len(theirs)
    for own, other in zip(ours, theirs):
        assert type(own) is np.ndarray
        assert_array_equal(own, other, strict=True)


def test_a_model_comes_from_a_path_or_from_bytes(tmp_path):
    path = tmp_path / "modèle.onnx"
    onnx.save(parse(AFFINE), path)
    expected = onnxruntime.InferenceSession(path).run(None, FEED)
    for source in (path, str(path), path.read_bytes(), bytearray(path.read_bytes())):
        assert_same(faltung.onnx.InferenceSession(path_or_bytes=source).run(None, FEED), expected)


@pytest.mark.parametrize("names", [None, [], ["sign"], ("sign", "y"), ["y", "y"]])
def test_outputs_are_chosen_by_name(names):
    feed = UserDict(FEED, unused=None)
    assert_same(*(session(AFFINE, own).run(names, input_feed=feed) for own in LIBRARIES))


@pytest.mark.parametrize("graph", [AFFINE, *map(identity, [*TYPES, "bfloat16"])])
def test_inputs_and_outputs_are_described_alike(graph):
    def describe(library):
        opened = session(graph, library)
        groups = opened.get_inputs(), opened.get_outputs(), opened.get_overridable_initializers()
        return [[(own.name, own.type, own.shape, str(own)) for own in group] for group in groups]

    assert describe(faltung.onnx) == describe(onnxruntime)


def test_a_shape_may_be_edited_and_its_names_fixed():
    for library in LIBRARIES:
        options = library.SessionOptions()
        options.add_free_dimension_override_by_name("batch", 1)
        opened = library.InferenceSession(parse(AFFINE).SerializeToString(), options)
        opened.get_inputs()[0].shape[1] = 5
        assert opened.get_inputs()[0].shape == opened.get_outputs()[0].shape == [1, None, 2]


def test_metadata_and_providers_are_alike():
    model = parse(AFFINE)
    model.producer_name, model.domain, model.model_version = "maker", "org.example", 3
    model.doc_string, model.graph.doc_string = "about the model", "about the graph"
    onnx.helper.set_model_props(model, {"character": "a\nß", "stride": "32"})
    fields = [name for name in dir(onnxruntime.ModelMetadata) if not name.startswith("_")]

    def describe(library):
        providers = [("CPUExecutionProvider", {"arena_extend_strategy": "kSameAsRequested"})]
        opened = library.InferenceSession(model.SerializeToString(), providers=providers)
        opened.set_providers(["CPUExecutionProvider"])
        metadata = {name: getattr(opened.get_modelmeta(), name) for name in fields}
        return metadata, opened.get_providers(), opened.get_provider_options(), library.get_device()

    assert describe(faltung.onnx) == describe(onnxruntime)


def test_options_enums_and_argument_names_are_alike():
    for name in ("GraphOptimizationLevel", "ExecutionMode", "ExecutionOrder"):
        members = (getattr(library, name).__members__ for library in LIBRARIES)
        ours, theirs = ({key: int(value) for key, value in own.items()} for own in members)
        assert ours == theirs
    for name in ("SessionOptions", "RunOptions"):
        ours, theirs = (getattr(library, name)() for library in LIBRARIES)
        for field, value in inspect.getmembers(theirs, lambda value: not callable(value)):
            if not field.startswith("_"):
                assert getattr(ours, field) == getattr(value, "value", value)
        with pytest.raises(AttributeError):
            ours.intra_op_threads = 1
    assert set(faltung.onnx.__all__) - set(dir(onnxruntime)) == {"Model", "load"}
    for name in ("InferenceSession", "IOBinding", "OrtValue"):
        ours, theirs = (getattr(library, name) for library in LIBRARIES)
        for method in (own for own in vars(ours) if not own.startswith("_")):
            own, other = (
                list(inspect.signature(getattr(c, method)).parameters) for c in (ours, theirs)
            )
            assert own == other[: len(own)]


@pytest.mark.parametrize("size", [0, *SIZES])
@pytest.mark.parametrize("element_type", TYPES)
def test_each_type_passes_through(element_type, size, rng):
    dtype = dtype_of(element_type)
    x = rng.integers(0, 2, (2, size // 2)) if dtype.kind in "bf" else None
    if x is None:
        x = rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, (2, size // 2), dtype, True)
    x, opened = x.astype(dtype), session(identity(element_type))
    for value in (x, x.tolist(), faltung.from_numpy(x), x.astype(dtype.newbyteorder())):
        (y,) = opened.run(None, {"x": value})
        assert_same([y], [x])
        assert y.flags.writeable and y.flags.c_contiguous and not np.shares_memory(x, y)


def test_bfloat16_is_that_of_ml_dtypes(monkeypatch):
    x, opened = np.array([[1.5, -3e30]], ml_dtypes.bfloat16), session(identity("bfloat16"))
    for value in (x, x.astype("float32").tolist()):
        assert_same(opened.run(None, {"x": value}), [x])
    monkeypatch.setitem(sys.modules, "ml_dtypes", None)
    with pytest.raises(TypeError, match="the output 'y' is bfloat16, .* ml_dtypes"):
        opened.run(None, {"x": x})


def test_any_array_is_an_input(rng):
    x = rng.standard_normal((4, 6), "float32")
    packed = np.zeros(5, [("flag", "u1"), ("value", "f4")])
    packed["value"] = x[0, :5]
    misaligned = np.frombuffer(b"\0" + x.tobytes(), "float32", offset=1)
    views = [x.T, x[::-1, 1::2], np.broadcast_to(x[0], (3, 6)), packed["value"], misaligned]
    opened = session("negate (float[] x) => (float[] y) { y = Neg(x) }")
    for view in [*views, x.view(np.recarray), x[0, 0], x[0, 0, ...]]:
        before = np.array(view)
        assert_same(opened.run(None, {"x": view}), [-before])
        assert_array_equal(view, before)


def test_lists_numbers_and_tensors_are_inputs():
    expected = session(AFFINE, onnxruntime).run(None, FEED)
    tracked = faltung.tensor(FEED["x"], requires_grad=True)
    for x in ([[[0, 1], [2, 3], [4, 5]]], list(FEED["x"].astype("float64")), tracked):
        for shift in (4, np.int64(4), faltung.tensor(4)):
            assert_same(session(AFFINE).run(None, {"x": x, "shift": shift}), expected)


@pytest.mark.parametrize("size", SIZES)
def test_outputs_share_memory_with_nothing(size):
    model = parse("""aliases (float[2, n] x) => (float[] same, float[] turned, float[] once,
        float[] twice, float[] flat, float[] weight, float[] repeated) <int64[1] all = {-1}> {
        same = Identity(x)
        turned = Transpose(x)
        once = Neg(x)
        twice = Identity(once)
        flat = Reshape(once, all)
        weight = Identity(w)
        shape = Shape(x)
        total = ReduceMax(x)
        repeated = Expand(total, shape)
    }""")
    x = np.arange(size, dtype="float32").reshape(2, -1)
    model.graph.initializer.append(onnx.numpy_helper.from_array(x + 1, "w"))
    ours, theirs = (own.InferenceSession(model.SerializeToString()) for own in LIBRARIES)
    names = [own.name for own in ours.get_outputs()] + ["once"]
    expected = theirs.run(names, {"x": x})
    for value in (x, faltung.tensor(x)) * 2:
        outputs = ours.run(names, {"x": value})
        assert_same(outputs, expected)
        for index, output in enumerate(outputs):
            assert output.flags.c_contiguous
            assert not any(np.shares_memory(output, own) for own in [x, *outputs[:index]])
            output[...] = -7


def test_a_run_keeps_no_input():
    x = np.ones(SIZES[1], "float32")
    opened, reference = session(identity("float")), weakref.ref(x)
    (y,) = opened.run(None, {"x": x})
    del x
    assert reference() is None and y.all()


@pytest.mark.parametrize(
    ("error", "message", "names", "change"),
    [
        (TypeError, r"'x' must be tensor\(float\).* is float64", None, {"x": np.ones((1, 3, 2))}),
        (TypeError, r"'shift' must be tensor\(int64\).* is int32", None, {"shift": np.int32(1)}),
        (TypeError, "x.*(f64|double)", None, {"x": faltung.ones(1, 3, 2).double()}),
        (TypeError, "'x' must be an array, .* but it is a str", None, {"x": "one"}),
        (ValueError, r"'x' is not a tensor\(float\)", None, {"x": [[[1, 2], [3]]]}),
        (ValueError, r"'shift' is not a tensor\(int64\)", None, {"shift": 2**70}),
        (ValueError, r"x.*batch, \?, 2.*1, 3, 5", None, {"x": np.ones((1, 3, 5), "float32")}),
        (ValueError, "shift", None, {"shift": None}),
        (ValueError, 'no input "z", only .*"x", "shift"', None, {"z": 1}),
        (ValueError, 'no output "z", only .*"y", "sign"', ["z"], {}),
    ],
)
def test_a_wrong_call_is_explained(error, message, names, change):
    with pytest.raises(error, match=message):
        session(AFFINE).run(names, FEED | change)


def test_a_wrong_session_is_explained(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent.onnx"):
        faltung.onnx.InferenceSession(tmp_path / "absent.onnx")
    with pytest.raises(ValueError, match="ONNX"):
        faltung.onnx.InferenceSession(b"no model")
    with pytest.raises(TypeError, match="a path or bytes, but got a ModelProto"):
        faltung.onnx.InferenceSession(parse(AFFINE))
    with pytest.raises(TypeError, match="SessionOptions, not onnxruntime"):
        faltung.onnx.InferenceSession(b"", onnxruntime.SessionOptions())
    with pytest.raises(TypeError, match="intra_op_num_threads"):
        session(AFFINE, intra_op_num_threads="2")
    with pytest.raises(TypeError, match="input_feed must map names to arrays, but it is a list"):
        session(AFFINE).run(None, [FEED["x"]])
    with pytest.raises(TypeError, match=r"output_names must be a list, such as \['y'\]"):
        session(AFFINE).run("y", FEED)
    with pytest.raises(ValueError, match="First.*Second"):
        session("g (float x) => (float z) { y = First(x) z = Second(y) }")


def test_no_option_that_matters_is_ignored_in_silence(tmp_path):
    with pytest.warns(UserWarning, match="does not write .*fast.onnx"):
        session(AFFINE, optimized_model_filepath=str(tmp_path / "fast.onnx"))
    with pytest.warns(UserWarning, match="no profile is written"):
        assert session(AFFINE, enable_profiling=True).end_profiling() == ""
    with pytest.warns(UserWarning, match="no CUDAExecutionProvider"):
        faltung.onnx.InferenceSession(
            parse(AFFINE).SerializeToString(), None, ["CUDAExecutionProvider"]
        )
    options = faltung.onnx.SessionOptions()
    for refused in (
        lambda: options.add_initializer("scale", None),
        lambda: options.add_external_initializers(["scale"], [None]),
        lambda: options.register_custom_ops_library("libcustom.so"),
    ):
        with pytest.raises(NotImplementedError):
            refused()
    stop = faltung.onnx.RunOptions()
    stop.terminate = True
    with pytest.raises(RuntimeError, match="terminate"):
        session(AFFINE).run(None, FEED, stop)


@pytest.mark.filterwarnings("error")
def test_options_without_meaning_are_accepted():
    options = faltung.onnx.SessionOptions()
    options.inter_op_num_threads, options.enable_cpu_mem_arena = 4, False
    options.execution_mode = faltung.onnx.ExecutionMode.ORT_PARALLEL
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    source = parse(AFFINE).SerializeToString()
    opened = faltung.onnx.InferenceSession(source, copy.deepcopy(options), disabled_optimizers=[])
    entry = opened.get_session_options().get_session_config_entry("session.intra_op.allow_spinning")
    assert entry == "0"
    assert_same(opened.run(None, FEED), session(AFFINE, onnxruntime).run(None, FEED))


def test_the_lowest_level_turns_fusion_off(tmp_path):
    graph = """g (float[1, 1, 4] x) => (float[1, 1, 4] z) <float[1, 1, 1] w = {2}, float[1] c = {1}> {
        y = Conv(x, w)
        z = BatchNormalization(y, c, c, c, c)
    }"""

    def steps(level):
        opened = session(graph, graph_optimization_level=level)
        with faltung.Profiler() as profiler:
            (z,) = opened.run(None, {"x": [[[1, 2, 3, 4]]]})
        assert_allclose(z, [[[2, 4, 6, 8]]], 1e-4)
        profiler.save_trace(tmp_path / "trace.json")
        trace = json.loads((tmp_path / "trace.json").read_text())
        return len(trace["traceEvents"] if isinstance(trace, dict) else trace)

    levels = faltung.onnx.GraphOptimizationLevel
    assert steps(levels.ORT_DISABLE_ALL) > steps(levels.ORT_ENABLE_BASIC)


def test_the_seed_fixes_random_operators():
    opened = session("g () => (float[8] y) { y = RandomNormal<shape = [8]>() }")

    def draw(seed):
        faltung.onnx.set_seed(seed)
        return opened.run(None, {})[0].tolist()

    assert draw(1) == draw(1) != draw(2)


def test_bindings_work_alike():
    def run(library):
        opened, x = session(AFFINE, library), FEED["x"].copy()
        y, binding = np.zeros_like(x), opened.io_binding()
        binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
        binding.bind_cpu_input("shift", FEED["shift"])
        binding.bind_output("sign")
        binding.bind_output("y", "cpu", 0, onnx.TensorProto.FLOAT, y.shape, y.ctypes.data)
        opened.run_with_iobinding(binding)
        results = [*binding.copy_outputs_to_cpu(), y.copy()]

        value = library.OrtValue.ortvalue_from_shape_and_type([1, 3, 2], np.float32)
        binding.bind_ortvalue_input("x", value)
        value.update_inplace(-x)
        opened.run_with_iobinding(binding)
        results += [own.numpy().copy() for own in binding.get_outputs()]

        feed = {"x": value, "shift": library.OrtValue.ortvalue_from_numpy(FEED["shift"])}
        (last,) = opened.run_with_ort_values(["y"], feed)
        assert (last.shape(), last.data_type()) == ([1, 3, 2], "tensor(float)")
        return [*results, y, last.numpy().copy(), *opened.run(None, feed)]

    assert_same(run(faltung.onnx), run(onnxruntime))


def test_a_wrong_binding_is_explained():
    opened = session(identity("float"))
    binding = opened.io_binding()
    binding.bind_cpu_input("x", np.ones(1, "float32"))
    with pytest.raises(ValueError, match="no output is bound"):
        opened.run_with_iobinding(binding)
    with pytest.raises(ValueError, match="must be 'cpu', but it is 'cuda'"):
        binding.bind_output("y", "cuda")
    binding.bind_ortvalue_output("y", faltung.onnx.OrtValue.ortvalue_from_shape_and_type([3], 1))
    with pytest.raises(ValueError, match=r"'y' is float32 \[3\], but the data is float32 \[1\]"):
        opened.run_with_iobinding(binding)


def test_an_asynchronous_run_calls_back():
    opened, calls = session(AFFINE), queue.Queue()
    opened.run_async(None, FEED, lambda *arguments: calls.put(arguments), "first")
    outputs, *rest = calls.get(timeout=60)
    assert_same(outputs, opened.run(None, FEED))
    assert rest == ["first", ""]
    opened.run_async(["z"], FEED, lambda *arguments: calls.put(arguments), "second")
    assert 'no output "z"' in calls.get(timeout=60)[2]


SQUARE = "square (float[n, n] x) => (float[n, n] y) { y = MatMul(x, x) }"


def test_threads_share_a_session(rng):
    opened = session(SQUARE, intra_op_num_threads=1)
    inputs = [rng.standard_normal((size, size), "float32") for size in range(1, 200, 3)]
    with ThreadPoolExecutor(4) as pool:
        for x, (y,) in zip(inputs, pool.map(lambda x: opened.run(None, {"x": x}), inputs)):
            assert_allclose(y, x @ x, atol=1e-3)


@pytest.mark.parametrize("action", ["load", "run"])
def test_the_gil_is_released(action):
    """With a huge switch interval, the other thread runs only if this one lets go of the GIL."""
    source, feed = parse(SQUARE).SerializeToString(), {"x": np.ones((256, 256), "float32")}
    opened, go, seen = faltung.onnx.InferenceSession(source), threading.Event(), []
    call = {
        "load": lambda: faltung.onnx.InferenceSession(source),
        "run": lambda: opened.run(None, feed),
    }[action]
    other, interval = (
        threading.Thread(target=lambda: seen.append(go.wait())),
        sys.getswitchinterval(),
    )
    sys.setswitchinterval(1000)
    try:
        other.start()
        go.set()
        assert any(call() and seen for _ in range(20_000))
    finally:
        sys.setswitchinterval(interval)
        other.join()


def in_a_new_process(program, tmp_path):
    onnx.save(parse(SQUARE), tmp_path / "square.onnx")
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)


@pytest.mark.skipif(sys.platform != "linux", reason="it counts threads in /proc")
def test_each_session_has_its_thread_limit(tmp_path):
    program = """
import os, time, numpy, faltung, faltung.onnx as onnxruntime

def names():
    return [open(f"/proc/self/task/{task}/comm").read() for task in os.listdir("/proc/self/task")]

def workers(limit):
    before = names()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = limit
    session = onnxruntime.InferenceSession("square.onnx", options)
    options.intra_op_num_threads = 2
    session.run(None, {"x": numpy.ones((768, 768), "float32")})
    # A new thread has the main thread's name until it first runs, which may be after the work.
    deadline = time.monotonic() + 60
    while names().count(before[0]) > before.count(before[0]) and time.monotonic() < deadline:
        time.sleep(0.01)
    return names().count("faltung\\n")

faltung.set_num_threads(3)
counts = [workers(1), workers(0), workers(5)]
assert counts == [0, 2, 4] and faltung.get_num_threads() == 3, counts
"""
    in_a_new_process(program, tmp_path)


def test_it_is_imported_on_demand_and_needs_only_numpy(tmp_path):
    program = """
import sys
sys.modules.update(dict.fromkeys(["onnx", "onnxruntime", "google", "ml_dtypes", "torch"]))
import faltung
assert "faltung.onnx" not in sys.modules
assert faltung.onnx.InferenceSession("square.onnx").run(None, {"x": [[3]]})[0].tolist() == [[9]]
"""
    in_a_new_process(program, tmp_path)
