"""Rewrites that keep a graph's meaning, and let more of it run in one part.

Most free a node from a tensor of which it needs only the shape. PyTorch can then run the node before
the part that computes the tensor, instead of ending that part.
"""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import SymBool, SymFloat, SymInt, Tensor, fx
from torch.nn import functional as F
from torch.utils._sympy.printers import PythonPrinter

from . import facts
from .batch_norm import cumulative_batch_norm
from .facts import value

_DROPOUTS = (F.dropout, F.dropout1d, F.dropout2d, F.dropout3d)
_FACTORIES = {"new_empty": torch.empty, "new_zeros": torch.zeros, "new_ones": torch.ones}
# The method that does the same when it is given the shape of the result.
_BY_SHAPE = {"expand_as": "expand", "view_as": "view", "reshape_as": "reshape", "unflatten": "view"}


def evaluate(function: str, *symbols: int) -> Any:
    """Computes a size from the graph's symbolic inputs."""
    return _compiled(function)(*symbols)


_compiled = functools.cache(lambda function: eval(function, {"math": math, "torch": torch}))


def dropout_mask(kind: int, p: float, shape: list[int], order: list[int], dtype: Any) -> Tensor:
    """What a dropout multiplies by. It draws the same random numbers as on a tensor of this order."""
    ones = torch.empty_permuted(shape, order, dtype=dtype, device="cpu").fill_(1)
    return _DROPOUTS[kind](ones, p, True, True)


def reciprocal(count: Tensor) -> float:
    return 1 / count.item()


PURE_FUNCTIONS = (evaluate, dropout_mask, reciprocal)


class _Unknown(Exception):
    """A size does not follow from the graph's inputs."""


class _Rewriter:
    def __init__(self, graph: fx.Graph) -> None:
        self.graph = graph
        inputs = ((value(node), node) for node in graph.find_nodes(op="placeholder"))
        self.symbols = {own.node.expr: node for own, node in inputs if isinstance(own, SymInt)}

    def add(self, like: fx.Node, result: Any, target: Any, *args: Any, **kwargs: Any) -> fx.Node:
        op = "call_method" if isinstance(target, str) else "call_function"
        node = self.graph.create_node(op, target, args, kwargs)
        node.meta = {**like.meta, "example_value": result}
        return node

    def number(self, like: fx.Node, number: Any) -> Any:
        """A constant, or a node that computes `number` from the symbolic inputs alone."""
        if not isinstance(number, SymInt | SymFloat | SymBool):
            return number
        expression = number.node.expr
        if not expression.free_symbols:
            return number.node.pytype(expression)
        if expression in self.symbols:
            return self.symbols[expression]
        symbols = sorted(expression.free_symbols, key=str)
        if not isinstance(number, SymInt) or not self.symbols.keys() >= set(symbols):
            raise _Unknown
        function = f"lambda {', '.join(map(str, symbols))}: {PythonPrinter().doprint(expression)}"
        return self.add(like, number, evaluate, function, *map(self.symbols.get, symbols))

    def shape(self, node: fx.Node, sizes: Any) -> list[Any]:
        return [self.number(node, size) for size in sizes]

    def replacement(self, node: fx.Node) -> Any:
        own, name = value(node), facts.name(node)
        if isinstance(own, SymInt | SymFloat | SymBool):
            return self.number(node, own)
        if isinstance(own, torch.Size):
            return self.add(node, own, torch.Size, self.shape(node, own))
        if not isinstance(own, Tensor) or facts.obstacle(own):
            return node
        if node.op == "call_method" and name in _FACTORIES and "requires_grad" not in node.kwargs:
            options = {"dtype": own.dtype, "device": own.device}
            return self.add(node, own, _FACTORIES[name], self.shape(node, own.shape), **options)
        if node.op == "call_method" and name in _BY_SHAPE:
            return self.add(node, own, _BY_SHAPE[name], node.args[0], self.shape(node, own.shape))
        if node.target is cumulative_batch_norm:
            *tensors, count, eps = node.args
            momentum = self.add(node, 1.0, reciprocal, count)
            return self.add(node, own, F.batch_norm, *tensors, True, momentum, eps)
        if node.target in _DROPOUTS:
            return self.dropout(node, *node.args, **node.kwargs)
        return node

    def dropout(
        self, node: fx.Node, input: Any, p: Any = 0.5, training: Any = True, inplace: Any = False
    ) -> fx.Node:
        x = value(input)
        if training is False or (training is True and p == 0):
            return input  # type: ignore[no-any-return]
        if training is not True or x.dtype not in facts.FLOATS:
            return node
        with x.fake_mode:
            example = torch.empty_like(x)
        kind, shape = _DROPOUTS.index(node.target), self.shape(node, x.shape)
        mask = self.add(node, example, dropout_mask, kind, p, shape, facts.order(example), x.dtype)
        return self.add(node, value(node), operator.imul if inplace else operator.mul, input, mask)


def _replace(node: fx.Node, new: Any, where: Callable[[fx.Node], bool] = lambda _: True) -> None:
    for user in list(filter(where, node.users)):
        user.args, user.kwargs = fx.map_arg(
            (user.args, user.kwargs), lambda own: new if own is node else own
        )


def prepare(graph: fx.Graph) -> None:
    rewriter = _Rewriter(graph)
    for node in [node for node in graph.nodes if node.op in ("call_function", "call_method")]:
        try:
            with graph.inserting_before(node):
                new = rewriter.replacement(node)
        except _Unknown:
            continue
        if new is not node:
            _replace(node, new)
            graph.erase_node(node)
    # An operation in place returns its target, so later nodes may as well read its result.
    seen = set()
    for node in graph.nodes:
        seen.add(node)
        target = node.args[0] if node.args and node.op != "output" else None
        is_in_place = node.target in facts.IN_PLACE_OPERATORS or facts.name(node).endswith("_")
        is_in_place |= node.kwargs.get("inplace") is True
        if is_in_place and isinstance(target, fx.Node) and value(target) is value(node) is not None:
            _replace(target, node, lambda user: user not in seen)
