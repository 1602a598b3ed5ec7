"""Builds faltung's program for a part of a graph."""

from typing import Any

import torch
from torch import Tensor, fx
from torch.utils.dlpack import to_dlpack  # type: ignore[attr-defined]

from ... import _native
from . import facts
from .facts import value
from .lower import Call, Item, Lowering


def _kind(tensor: Tensor) -> tuple[int, Any]:
    return tensor.ndim, facts.DTYPES[tensor.dtype]


def _order(node: fx.Node) -> list[int]:
    return facts.order(value(node)) if isinstance(value(node), Tensor) else []


def build(
    nodes: dict[fx.Node, Lowering],
    inputs: list[fx.Node],
    constants: dict[fx.Node, Tensor],
    outputs: list[fx.Node],
) -> _native._Program:
    """A program from `inputs` to `outputs`, and then to the new values of all running statistics."""
    builder = _native._Builder()
    slots: dict[fx.Node, list[Any]] = {}
    for node in inputs:
        slots[node] = [builder.input(_kind(value(node)) if facts.tensors(node) else None)]
    for node, tensor in constants.items():
        slots[node] = [builder.constant(to_dlpack(tensor))]

    def call(node: fx.Node, own: Call, results: list[tuple[int, Any]]) -> list[Any]:
        arguments = [argument(node, item) for item in own.arguments.values()]
        return builder.call(own.function, arguments, results, node.name)

    def argument(node: fx.Node, own: Any) -> Any:
        if isinstance(own, list):
            return [argument(node, item) for item in own]
        if isinstance(own, Call):
            return call(node, own, [(own.rank or 0, facts.DTYPES[value(node).dtype])])[0]
        if isinstance(own, Item):
            return slots[own.node][own.index]
        return slots[own][0] if isinstance(own, fx.Node) else own

    results, orders = [], [_order(node) for node in outputs]
    for node, lowering in nodes.items():
        if not isinstance(lowering.result, Call):
            slots[node] = [argument(node, lowering.result)]
            continue
        own = [*facts.tensors(node), *map(value, lowering.updates)]
        slots[node] = call(node, lowering.result, [_kind(tensor) for tensor in own])
        if lowering.updates:
            results += slots[node][1:]
            orders += map(_order, lowering.updates)
    results[:0] = [slots[node][0] for node in outputs]
    return builder.finish(results, ([*map(_order, inputs)], orders), torch.get_num_threads())
