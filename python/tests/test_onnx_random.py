"""Random graphs give ONNX Runtime's results, with and without the passes, and as trainable models.

`PROPTEST_CASES` asks for another number of them.
"""

import itertools
import os

import numpy as np
import onnx.parser
import pytest
from random_graphs import Graph, reference

import faltung.onnx


@pytest.mark.parametrize("seed", range(int(os.environ.get("PROPTEST_CASES", 300))))
def test_a_random_graph_agrees(seed):
    graph = Graph(seed)
    model, feed = graph.model(graph.outputs), {"x": graph.x}
    file, plain = model.SerializeToString(), faltung.onnx.SessionOptions()
    plain.graph_optimization_level = faltung.onnx.GraphOptimizationLevel.ORT_DISABLE_ALL
    optimised, tracked = faltung.onnx.InferenceSession(file), faltung.onnx.load(file)(graph.x)
    tracked = tracked if isinstance(tracked, tuple) else [tracked]
    runs = {
        "plain": faltung.onnx.InferenceSession(file, plain).run(None, feed),
        "optimised": optimised.run(None, feed),
        "optimised, again": optimised.run(None, feed),
        "trainable": [result.detach().numpy() for result in tracked],
    }
    expected = reference(model).run(None, feed)
    for name, results in runs.items():
        for result, wanted in zip(results, expected, strict=True):
            assert result.shape == wanted.shape, name
            is_close = np.abs(result - wanted).max() <= 1e-4 * max(np.abs(wanted).max(), 1)
            assert is_close, f"{name}: {onnx.printer.to_text(model.graph).split('{', 1)[1]}"


@pytest.mark.parametrize("rounding", ["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"])
@pytest.mark.parametrize("transform", ["asymmetric", "half_pixel", "align_corners"])
def test_resizing_picks_the_same_nearest_pixels(rounding, transform):
    model = onnx.parser.parse_model(f"""<ir_version: 9, opset_import: ["": 19]>
        resize (float[n] x, int64[1] size) => (float[m] y) {{
            y = Resize <nearest_mode = "{rounding}", coordinate_transformation_mode = "{transform}">
                (x, , , size)
        }}""")
    ours, theirs = faltung.onnx.InferenceSession(model.SerializeToString()), reference(model)
    for old, new in itertools.product([*range(1, 30), 224, 333], repeat=2):
        feed = {"x": np.arange(old, dtype="float32"), "size": np.array([new])}
        assert (ours.run(None, feed)[0] == theirs.run(None, feed)[0]).all(), (old, new)
