"""The node tests of the ONNX standard. Each one passes, or is refused and listed as such."""

import re
import warnings
from pathlib import Path

import numpy as np
import onnx.parser
import pytest
from onnx import TensorProto, numpy_helper
from onnx.backend.test.case.node import collect_testcases
from onnx.reference import ReferenceEvaluator

import faltung.onnx

REFUSED = set(Path(__file__).with_name("onnx_refused.txt").read_text().split())
PLAIN = "BOOL UINT8 INT8 UINT16 INT16 UINT32 INT32 UINT64 INT64 FLOAT16 BFLOAT16 FLOAT DOUBLE"
PLAIN_TYPES = {getattr(TensorProto, name) for name in PLAIN.split()}


def is_plain(case):
    ports = [*case.model.graph.input, *case.model.graph.output]
    return all(port.type.tensor_type.elem_type in PLAIN_TYPES for port in ports)


with warnings.catch_warnings(action="ignore"):
    ALL = {case.name.removeprefix("test_"): case for case in collect_testcases(None)}
CASES = {name: case for name, case in ALL.items() if is_plain(case)}


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.asarray(value)


def by_the_reference(case, feed):
    return ReferenceEvaluator(case.model).run(None, feed)


def exact_inverse_dft(case, feed):
    signal = np.fft.ifft(feed["x"].astype("float64") @ [1, 1j], axis=1)
    return [np.stack([signal.real, signal.imag], -1).astype("float32")]


# The stored results of these are not what their graphs give, which the test confirms. Two hold
# rounding noise where the transform is 0. The others were made with log1p, but their graphs take
# the logarithm of a sum that rounds to 1.
RECOMPUTED = dict.fromkeys(["test_dft_inverse", "test_dft_inverse_opset19"], exact_inverse_dft) | {
    f"test_{name}": by_the_reference
    for name in CASES
    if re.fullmatch("logsoftmax_small_log_probability_float(32|64)_.*_expanded(_ver18)?", name)
}
# Their results are random, so only the shapes and types can agree.
RANDOM = re.compile("test_(bernoulli.*|training_dropout(_default)?(_mask)?)")


def run(case, level):
    options = faltung.onnx.SessionOptions()
    options.graph_optimization_level = level
    session = faltung.onnx.InferenceSession(case.model.SerializeToString(), options)
    for inputs, expected in case.data_sets:
        feed = {port.name: as_array(value) for port, value in zip(case.model.graph.input, inputs)}
        expected = list(map(as_array, expected))
        if case.name in RECOMPUTED:
            stored, expected = expected, RECOMPUTED[case.name](case, feed)
            with pytest.raises(AssertionError):
                check(case, expected[0], stored[0])
        yield from zip(session.run(None, feed), expected, strict=True)


def check(case, result, expected):
    assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
    if RANDOM.fullmatch(case.name):
        return None
    if result.dtype.kind in "biu":
        return np.testing.assert_array_equal(result, expected)
    # As in onnx's own runner, bfloat16 may be off by two units in the last place.
    rtol = max(case.rtol, 2**-6) if result.dtype.name == "bfloat16" else case.rtol
    np.testing.assert_allclose(
        result.astype("float64"), expected.astype("float64"), rtol, case.atol
    )


@pytest.mark.parametrize("name", CASES)
def test_a_node_test_passes_or_is_refused(name):
    case, levels = CASES[name], faltung.onnx.GraphOptimizationLevel
    if name in REFUSED:
        with pytest.raises(ValueError, match="^load: "):
            list(run(case, levels.ORT_ENABLE_ALL))
        return
    for level in (levels.ORT_ENABLE_ALL, levels.ORT_DISABLE_ALL):
        for result, expected in run(case, level):
            check(case, result, expected)


def test_few_are_refused():
    assert CASES.keys() >= REFUSED
    assert len(REFUSED) < 0.06 * len(CASES)


def test_random_operators_draw_from_their_distributions():
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 22]>
        draws (float[n] p) => (float[n] coins, float[n] kept, float[n] normal, float[n] uniform) {
            coins = Bernoulli(p)
            ratio = Constant <value_float = 0.75> ()
            training = Constant <value = bool {1}> ()
            kept = Dropout(p, ratio, training)
            normal = RandomNormal <shape = [40000], mean = 3.0, scale = 2.0> ()
            uniform = RandomUniformLike <low = -1.0, high = 5.0> (p)
        }""")
    session = faltung.onnx.InferenceSession(model.SerializeToString())
    feed = {"p": np.full(40000, 0.25, "float32")}
    first, second = session.run(None, feed), session.run(None, feed)
    moments = [(0.25, 0.433), (0.25, 0.433), (3, 2), (2, 1.732)]
    for one, other, wanted in zip(first, second, moments, strict=True):
        np.testing.assert_allclose([one.mean(), one.std()], wanted, rtol=0.05)
        assert (one != other).any()


def test_the_manual_lists_the_operators_that_load():
    manual = (Path(__file__).parents[2] / "docs/onnx.md").read_text()
    listed = set(re.findall(r"`([A-Z]\w+)`", manual.split("## Operators")[1].split("\n#")[0]))
    known = set()
    for name in {schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain}:
        graph = onnx.helper.make_graph([onnx.helper.make_node(name, [], [])], "lone", [], [])
        with pytest.raises(ValueError) as refusal:
            faltung.onnx.InferenceSession(onnx.helper.make_model(graph).SerializeToString())
        known |= set() if "lacks these operators" in str(refusal.value) else {name}
    assert listed == known
