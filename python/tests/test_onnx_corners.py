"""Cases that the standard's tests lack, and that files from exporters rely on."""

import numpy as np
import onnx.parser
import pytest
from random_graphs import reference

import faltung.onnx


def model(graph, opset=18, ir_version=8):
    header = f'<ir_version: {ir_version}, opset_import: ["": {opset}]> corner '
    return onnx.parser.parse_model(header + graph)


CASES = {
    "a slice backwards to the largest integer": """(float[5] x) => (float[n] y)
        <int64[1] back = {-1}, int64[1] end = {9223372036854775807}, int64[1] axis = {0}>
        { y = Slice(x, back, end, axis, back) }""",
    "a pooling window larger than its input": """(float[1, 2, 2, 6] x) => (float[1, 2, h, w] y) {
        a = AveragePool <kernel_shape = [3, 2], strides = [3, 2]> (x)
        y = MaxPool <kernel_shape = [2, 2], strides = [2, 1]> (a) }""",
    "views of a large constant": """(float[1] x) => (float y)
        <float[1] one = {1}, int64[3] size = {12, 2048, 2048}, int64[1] axis = {0}> {
        a = Expand(one, size) b = Unsqueeze(a, axis) c = Squeeze(b, axis) d = Transpose(c)
        e = ReduceMax(d) f = Mul(e, x) y = ReduceSum <keepdims = 0> (f) }""",
    "an iteration number that is a vector": """(float[1] x) => (int64[n, 1] y) <int64 count = {2}> {
        y = Loop <body = step (int64[1] i, bool[1] c) => (bool[1] d, int64[1] j) {
            d = Identity(c) j = Identity(i) }> (count, "") }""",
    "integers beyond the precision of floats": """(float[1] x) => (int64[1] y, int32[1] z)
        <int64[1] base = {123456789}, float power = {1}, int32[2] sides = {50000, 50000}>
        { y = Pow(base, power) z = ReduceL2(sides) }""",
    "a hard sigmoid of quarters": """(float[4] x) => (float[4] y) {
        y = HardSigmoid <alpha = 0.25, beta = 0.0> (x) }""",
    "a sum that is there to round": """(float[9] x) => (float[9] y)
        <float slope = {0.9}, float large = {12582912}> {
        a = Mul(x, slope) b = Add(a, large) c = Sub(b, large) d = Neg(x) e = Mul(d, slope)
        f = Add(e, large) g = Sub(f, large) h = Max(d, g) y = Add(c, h) }""",
    "the sign of NaN": """(float[3] x) => (float[3] y) { a = Log(x) y = Sign(a) }""",
}


@pytest.mark.parametrize("name", CASES)
def test_a_corner_agrees(name):
    file = model(CASES[name])
    theirs = reference(file)
    shape = theirs.get_inputs()[0].shape
    feed = {"x": np.arange(np.prod(shape), dtype="float32").reshape(shape) - 1}
    ours = faltung.onnx.InferenceSession(file.SerializeToString()).run(None, feed)
    for own, other in zip(ours, theirs.run(None, feed), strict=True):
        np.testing.assert_array_equal(own, other, strict=True)


def test_weights_are_trained_and_masks_and_statistics_are_not(tmp_path):
    file = model("""(float[n, 2, 2] x) => (float[n, 2, 1] y)
        <float[2, 2] mask = {0, -1e9, 0, 0}, float[2] ones = {1, 1}, float[2] zeros = {0, 0},
         double[2] spread = {1, 2}, float[2, 1] weight = {1, 2}, float[1] bias = {3}, float half = {0.5}> {
        a = Add(x, mask)
        b = Softmax(a)
        c = BatchNormalization(b, ones, zeros, zeros, ones)
        variance = Cast <to = 1> (spread)
        d = BatchNormalization(c, ones, zeros, zeros, variance)
        unit = Constant <value = float[2] {1, 1}> ()
        e = InstanceNormalization(d, unit, zeros)
        f = MatMul(e, weight)
        g = Add(f, bias)
        y = Mul(g, half) }""")
    net = faltung.onnx.load(file.SerializeToString())
    assert dict(net.named_parameters()).keys() == {"ones", "zeros", "weight", "bias"}
    net.save_onnx(tmp_path / "saved.onnx")
    onnx.checker.check_model(tmp_path / "saved.onnx", full_check=True)


def test_a_file_of_an_old_version_stays_valid_when_its_weights_are_untied(tmp_path):
    graph = (
        """(float[2] x, float[2] w = {1, 2}) => (float[2] y) { v = Identity(w) y = Mul(x, v) }"""
    )
    faltung.onnx.load(model(graph, 8, 3).SerializeToString()).save_onnx(tmp_path / "old.onnx")
    onnx.checker.check_model(tmp_path / "old.onnx")
