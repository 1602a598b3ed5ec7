"""Random ONNX graphs of the layers and the spellings that real files have."""

import random

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper


def reference(model):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def port(name, element=TensorProto.FLOAT):
    return helper.make_tensor_value_info(name, element, None)


class Graph:
    """All its values are `[batch, channel, ..]`. ONNX Runtime tells their shapes as it grows."""

    def __init__(self, seed):
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.pick = lambda *options: self.random.choice(options)
        self.nodes, self.constants, self.names = [], [], 0
        self.rank = self.pick(1, 2, 2, 2, 3)
        sizes = self.each(*range(3, [0, 40, 18, 8][self.rank]))
        self.x = self.noise(self.pick(1, 1, 2), self.pick(1, 3, 4, 8, 16, 24), *sizes)
        self.shapes = {"x": self.x.shape}
        while len(self.shapes) < 12:
            self.grow()
        self.outputs = sorted({self.pick(*self.shapes), list(self.shapes)[-1]} - {"x"})

    def model(self, outputs):
        given = helper.make_tensor_value_info("x", TensorProto.FLOAT, [None] * self.x.ndim)
        outputs = list(map(port, outputs))
        graph = helper.make_graph(self.nodes, "random", [given], outputs, self.constants)
        return helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 20)])

    def grow(self):
        count, names = len(self.nodes), list(self.shapes)
        x = names[-1] if self.random.random() < 0.8 else self.pick(*names)
        y = self.pick(*LAYERS)(self, x, self.shapes[x])
        try:
            [value] = reference(self.model([y])).run(None, {"x": self.x})
        except Exception:
            value = np.empty(0)
        if 0 < value.size < 30_000 and 1e-3 < abs(value).max() < 1e3:
            self.shapes[y] = value.shape
        else:
            del self.nodes[count:]

    def name(self):
        self.names += 1
        return f"v{self.names}"

    def value(self, given):
        if isinstance(given, str):
            return given
        array = np.asarray(given)
        array = array.astype("float32") if array.dtype.kind == "f" else array
        self.constants.append(numpy_helper.from_array(array, self.name()))
        return self.constants[-1].name

    def __call__(self, operator, *inputs, **attributes):
        inputs = list(map(self.value, inputs))
        if operator in ("Add", "Mul"):
            self.random.shuffle(inputs)
        self.nodes.append(helper.make_node(operator, inputs, [self.name()], **attributes))
        return self.nodes[-1].output[0]

    def noise(self, *shape):
        return self.numbers.standard_normal(shape, "float32")

    def each(self, *options, times=1):
        return [self.pick(*options) for _ in range(times * self.rank)]

    def block(self, inputs, build):
        outer, self.nodes = self.nodes, []
        outputs = build()
        nodes, self.nodes = self.nodes, outer
        return helper.make_graph(nodes, self.name(), inputs, outputs)


def conv(g, x, shape):
    groups = g.pick(1, 1, 1, shape[1], 2 - shape[1] % 2)
    inputs, outputs = shape[1] // groups, g.pick(1, 2) if groups > 2 else g.pick(1, 3, 8, 16)
    kernel = g.pick(g.each(1), g.each(3), g.each(1, 2, 3, 5))
    options = {"group": groups, "strides": g.each(1, 1, 1, 2, 3)}
    options |= g.pick(
        {"pads": [size // 2 for size in kernel] * 2, "strides": g.each(1)},
        {"pads": g.each(0, 1, 2, times=2), "dilations": g.each(1, 1, 2)},
        {"auto_pad": g.pick("SAME_UPPER", "SAME_LOWER", "VALID")},
    )
    scale, bias = (inputs * np.prod(kernel)) ** -0.5, g.pick([], [g.noise(groups * outputs)])
    if g.pick(True, True, False):
        return g("Conv", x, g.noise(groups * outputs, inputs, *kernel) * scale, *bias, **options)
    if "pads" in options:
        options["output_padding"] = [g.pick(0, step - 1) for step in options["strides"]]
    else:
        kernel = np.maximum(kernel, options["strides"])
    return g("ConvTranspose", x, g.noise(shape[1], outputs, *kernel) * scale, *bias, **options)


def linear(g, x, shape):
    order = [0, *range(2, len(shape)), 1]
    y = g("MatMul", g("Transpose", x, perm=order), g.noise(shape[1], size := g.pick(4, 16)) / 3)
    y = g.pick(lambda: g("Add", y, g.noise(size)), lambda: g("Mul", y, g.noise(size)), lambda: y)()
    y = g.pick(activation, layer_norm, lambda g, y, _: y)(g, y, (*shape[:-1], size))
    return g("Transpose", y, perm=np.argsort(order).tolist())


def layer_norm(g, x, shape):
    scale, bias, axes = g.noise(shape[-1]), g.noise(shape[-1]), [g.pick(-1, len(shape) - 1)]
    if g.pick(True, False):
        return g("LayerNormalization", x, scale, bias, epsilon=1e-2)
    centred = g("Sub", x, g("ReduceMean", x, axes))
    square = g.pick(lambda: g("Pow", centred, 2.0), lambda: g("Mul", centred, centred))()
    deviation = g("Sqrt", g("Add", g("ReduceMean", square, axes), 1e-2))
    return g("Add", g("Mul", g("Div", centred, deviation), scale), bias)


def norm(g, x, shape):
    scale, bias, mean, root = g.noise(4, shape[1])
    if g.pick(True, False, False):
        return g("InstanceNormalization", x, scale, bias, epsilon=1e-2)
    return g("BatchNormalization", x, scale, bias, mean, root**2 + 0.5)


def affine(g, x, shape):
    channels = (shape[1], *g.each(1))
    constant = 1 + abs(g.noise(*g.pick((), (1,), channels, (1, *channels), shape[-1:])))
    operator = g.pick("Add", "Add", "Mul", "Mul", "Sub", "Div")
    return g("Sub", constant, x) if g.random.random() < 0.1 else g(operator, x, constant)


def activation(g, x, shape):
    # Now and then a constant is off, and the nodes are not the activation that they resemble.
    def near(number):
        return number * g.pick(1.0, 1.0, 1.0, 1.0, 1.05)

    def erf():
        return g("Add", g("Erf", g("Div", x, near(2**0.5))), near(1.0))

    def ramp():
        return g("Clip", g("Add", x, near(3.0)), 0.0, near(6.0))

    def tanh():
        cubic = g("Add", x, g("Mul", g("Pow", x, 3.0), near(0.044715)))
        return g("Add", g("Tanh", g("Mul", cubic, 0.7978845608)), 1.0)

    spellings = [
        lambda: g(g.pick("Relu", "Sigmoid", "Tanh", "HardSwish", "Gelu", "HardSigmoid"), x),
        lambda: g(g.pick("Relu", "Elu", "Softplus", "Mish", "Abs", "Neg"), x),
        lambda: g("LeakyRelu", x, alpha=g.pick(0.1, -0.5, 2.0)),
        lambda: g("PRelu", x, g.noise(shape[1], *g.each(1))),
        lambda: g("Clip", x, g.pick(0.0, -1.0), g.pick(6.0, 1.0, "")),
        lambda: g(g.pick("Max", "Min"), x, 0.0),
        lambda: g("Mul", x, g("Sigmoid", x)),
        lambda: g("Mul", x, g("HardSigmoid", x, alpha=near(1 / 6))),
        lambda: g("Mul", g("Mul", x, erf()), near(0.5)),
        lambda: g("Mul", g("Mul", x, 0.5), g.pick(erf, tanh)()),
        lambda: g("Mul", x, g("Mul", g.pick(erf, tanh)(), 0.5)),
        lambda: g("Div", g("Mul", x, ramp()), near(6.0)),
        lambda: g("Mul", x, g("Mul", ramp(), 1 / 6)),
    ]
    return g.pick(*spellings)()


def combine(g, x, shape):
    alike = [name for name, own in g.shapes.items() if own == shape]
    beside = [name for name, own in g.shapes.items() if own[2:] == shape[2:]]
    if g.pick(True, False):
        return g("Concat", *g.random.sample([x, g.pick(*beside), g.pick(*beside)], 2), axis=1)
    return g(g.pick("Add", "Add", "Mul", "Sub", "Max"), x, g.pick(*alike))


def excite(g, x, shape):
    axes = list(range(2, len(shape)))
    y = g.pick(lambda: g("GlobalAveragePool", x), lambda: g("ReduceMean", x, axes))()
    y = g("Conv", y, g.noise(shape[1], shape[1], *g.each(1)), g.noise(shape[1]))
    return g(g.pick("Mul", "Mul", "Add"), x, g(g.pick("Sigmoid", "HardSigmoid"), y))


def pad(g, x, shape):
    amounts = [0, 0, *g.each(0, 1, 2, -1), 0, g.pick(0, 0, 0, 1), *g.each(0, 1, 2)]
    mode = g.pick("constant", "constant", "constant", "edge")
    return g("Pad", x, amounts, g.pick("", 0.0, 0.5), mode=mode)


def pool(g, x, shape):
    options = {"kernel_shape": g.each(2, 3), "strides": g.each(1, 2)}
    options |= g.pick({"pads": g.each(0, 1, times=2)}, {"auto_pad": "SAME_UPPER"})
    if any(size < 3 for size in shape[2:]):
        return g("GlobalMaxPool", x)
    if "pads" in options:
        options["ceil_mode"] = g.pick(0, 1)
    if g.pick(True, False):
        return g("MaxPool", x, **options)
    return g("AveragePool", x, count_include_pad=g.pick(0, 1), **options)


def resize(g, x, shape):
    transforms = "half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel"
    options = {
        "mode": g.pick("nearest", "nearest", "linear", "cubic"),
        "nearest_mode": g.pick("floor", "floor", "round_prefer_floor", "round_prefer_ceil", "ceil"),
        "coordinate_transformation_mode": g.pick(*transforms),
    }
    scales = [1.0, 1.0, *g.pick(g.each(2.0), g.each(0.5, 0.7, 1.0, 1.5, 3.0))]
    sizes = [*shape[:2], *g.each(*range(2, 14))]
    return g("Resize", x, "", *g.pick([scales], ["", sizes]), **options)


def rearrange(g, x, shape):
    def through_shape():
        rows = g("Concat", g("Slice", g("Shape", x), [0], [2]), [-1], axis=0)
        return g("Reshape", g("Softmax", g("Reshape", x, rows), axis=g.pick(1, 2)), g("Shape", x))

    start, end, step = g.pick((1, 2**63 - 1, 1), (0, -1, 2), (-1, -(2**63), -1), (-2, 0, -2))
    return g.pick(
        through_shape,
        lambda: g("Slice", x, [start], [end], [g.pick(1, -1)], [step]),
        lambda: g("Gather", x, [-1, 0, 0], axis=g.pick(1, 2)),
        lambda: g("Transpose", x, perm=[0, *g.random.sample(range(1, len(shape)), g.rank + 1)]),
    )()


def control(g, x, shape):
    def branch():
        return g.block([], lambda: [port(activation(g, affine(g, x, shape), shape))])

    if g.pick(True, False):
        holds = g.pick(lambda: g("Greater", g("ReduceMax", x), 2.0), lambda: g.pick(True, False))()
        return g("If", holds, then_branch=branch(), else_branch=branch())
    count, goes_on, state = g.name(), g.name(), g.name()
    inputs = [port(count, TensorProto.INT64), port(goes_on, TensorProto.BOOL), port(state)]

    def step():
        return [port(g("Identity", goes_on), TensorProto.BOOL), port(g("Add", g("Tanh", state), x))]

    return g("Loop", g.pick(0, 1, 3), True, x, body=g.block(inputs, step))


LAYERS = [conv] * 5 + [activation] * 4 + [affine, combine] * 3 + [norm] * 2
LAYERS += [linear, layer_norm, excite, pad, pool, resize, rearrange, control]
