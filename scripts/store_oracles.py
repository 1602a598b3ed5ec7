#!/usr/bin/env python3
"""Store results of DyNet and Paddle for the tests, which then need neither.

pip install dynet38 paddlepaddle
"""

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import dynet
import numpy as np
import paddle
from numpy.typing import NDArray

DESTINATION = Path(__file__).resolve().parents[1] / "python/tests/stored_results.json"
Array = NDArray[Any]
rng = np.random.default_rng(0)


def draw(*shape: int) -> Array:
    return rng.standard_normal(shape).round(3)


def case(
    operation: str, arguments: list[Any], result: Array, upstream: Array, gradients: list[Array]
) -> dict[str, Any]:
    def plain(x: Any) -> Any:
        return (
            x
            if isinstance(x, int)
            else (x.astype(float).round(6) if x.dtype.kind == "f" else x).tolist()
        )

    return {
        "operation": operation,
        "arguments": [plain(x) for x in arguments],
        "result": plain(result),
        "upstream": plain(upstream),
        "gradients": [plain(x) for x in gradients],
    }


def by_dynet(
    operation: str, function: Callable[..., Any], shape: tuple[int, ...], *arguments: Any
) -> dict[str, Any]:
    """The first argument and the result of `shape` have a batch, whose samples DyNet takes in turn."""
    dynet.renew_cg()
    model, upstream = dynet.ParameterCollection(), draw(len(arguments[0]), *shape)
    samples = [model.parameters_from_numpy(sample) for sample in arguments[0]]
    rest = [x if isinstance(x, int) else model.parameters_from_numpy(x) for x in arguments[1:]]
    outputs = [dynet.reshape(function(sample, *rest), shape) for sample in samples]
    weighted = (dynet.cmult(y, dynet.inputTensor(g)) for y, g in zip(outputs, upstream))
    dynet.esum([dynet.sum_elems(term) for term in weighted]).backward()
    gradients = [np.stack([sample.grad_as_array() for sample in samples])]
    gradients += [x.grad_as_array() for x in rest if not isinstance(x, int)]
    result = np.stack([y.npvalue().reshape(shape) for y in outputs])
    return case(operation, list(arguments), result, upstream, gradients)


def by_paddle(ids: Array, table: Array, start: int) -> dict[str, Any]:
    """Paddle's gradient on the CPU starts from uninitialised memory, so its lookup is transposed."""

    def look_up(rows: Array) -> Array:
        found = paddle._C_ops.c_embedding(paddle.to_tensor(rows), paddle.to_tensor(ids), start, -1)
        return np.asarray(found.numpy())

    upstream = draw(*ids.shape, table.shape[1])
    gradient = np.tensordot(
        look_up(np.eye(len(table))), upstream, (range(ids.ndim), range(ids.ndim))
    )
    return case("embedding_shard", [ids, table, start], look_up(table), upstream, [gradient])


def filters_last(x: Any, filters: Any) -> Any:
    return dynet.filter1d_narrow(x, dynet.transpose(filters, [1, 2, 0]))


def cases() -> Iterator[dict[str, Any]]:
    yield by_dynet("filter1d_narrow", filters_last, (3, 5), draw(2, 4, 7), draw(3, 4, 3))
    yield by_dynet("filter1d_narrow", dynet.filter1d_narrow, (1, 4), draw(2, 3, 5), draw(3, 2))
    for n in (2, 3):
        yield by_dynet("fold_rows", dynet.fold_rows, (6 // n, 3), draw(2, 6, 3), n)
        yield by_dynet("kmh_ngram", dynet.kmh_ngram, (3, 7 - n), draw(2, 3, 6), n)
        yield by_dynet("kmax_pool", dynet.kmax_pooling, (3, n), draw(2, 3, 7), n)
    for length in (2, 3, 6, 7, 16):
        yield by_dynet("circular_conv", dynet.circ_conv, (length,), draw(2, length), draw(length))
        yield by_dynet("circular_corr", dynet.circ_corr, (length,), draw(2, length), draw(length))
    for start in (0, 3, 20):
        yield by_paddle(rng.integers(0, 10, (3, 5)), draw(4, 2), start)


if __name__ == "__main__":
    DESTINATION.write_text("[\n" + ",\n".join(map(json.dumps, cases())) + "\n]\n")
