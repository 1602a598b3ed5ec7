"""Gathers the nodes that faltung runs into parts, and replaces each part by one call.

It goes once through the graph with one part open. A part starts at a convolution or a matrix
product, and takes each later node that has a lowering and reads one of its values. A node for
PyTorch moves in front of the open part if that cannot change a result, and otherwise ends the part.
"""

import operator
import re
from collections import defaultdict
from typing import Any

import torch
from torch import fx
from torch.nn import functional as F

from .._report import Record
from . import facts
from .facts import storages, value
from .lower import VIEWS, Lowering, Refusal, is_known, lower
from .part import Part
from .prepare import PURE_FUNCTIONS

# After one of these, the example value of a tensor no longer describes it at earlier nodes.
_CHANGES_OF_METADATA = {
    *"as_strided_ detach_ requires_grad_ resize_ resize_as_ set_ setattr squeeze_".split(),
    *"swapaxes_ swapdims_ t_ transpose_ unsqueeze_ _set_data".split(),
}


# These give nothing, and set no mode.
_CHECKS = ("_assert", "_assert_scalar", "_check", "_log_api_usage_once")
# These may give a view of an operand, and never write to it.
_ALIASING = {*VIEWS, "contiguous", "float", "getitem", "to", "type_as", "view"}
_MODULES = ("torch", "torch._C._nn", "torch.nn.functional", "_operator")
# PyTorch's functions that write to an operand, though their names and their results do not show it.
_STATEFUL = re.compile("batch_norm|instance_norm|embedding|rrelu|fake_quant")


def partition(graph: fx.Graph, frozen: set[fx.Node], record: Record) -> fx.Graph:
    """The graph with its parts replaced. `frozen` has the inputs that may be taken as constants."""
    changes = (
        n for n in graph.nodes if n.op != "placeholder" and facts.name(n) in _CHANGES_OF_METADATA
    )
    unreliable = storages(*(own for node in changes for own in node.all_input_nodes))
    partitioner = _Partitioner(frozen, unreliable, record)
    for node in graph.nodes:
        partitioner.visit(node)
    return partitioner.graph


def _may_write(node: fx.Node) -> bool:
    """Whether a node for PyTorch might change an operand. One that is not known might."""
    name, target = facts.name(node), node.target
    if name in _ALIASING or target in PURE_FUNCTIONS:
        return False
    if name.endswith("_") or storages(node) & storages(*node.all_input_nodes):
        return True
    if target is F.batch_norm and (*node.args, None)[1] is None:
        return node.kwargs.get("running_mean") is not None
    if target is F.embedding:
        return (*node.args, *[None] * 4)[3] is not None or "max_norm" in node.kwargs
    is_pytorchs = node.op == "call_method" or getattr(target, "__module__", None) in _MODULES
    return not (is_pytorchs or is_known(node)) or _STATEFUL.search(name) is not None


class _Partitioner:
    def __init__(self, frozen: set[fx.Node], unreliable: set[int], record: Record) -> None:
        self.unreliable, self.record = unreliable, record
        self.graph = fx.Graph()
        # The node of the new graph for each node that is in no open part.
        self.copies: dict[fx.Node, Any] = {}
        self.seen: set[fx.Node] = set()
        # The frozen inputs, and what faltung computes from them alone.
        self.frozen, self.constants = frozen, set(frozen)
        # The nodes so far whose tensors lie in each storage.
        self.aliases: dict[int, list[fx.Node]] = defaultdict(list)
        self.part: dict[fx.Node, Lowering] = {}
        # The regions that the open part reads, and the storages that it updates.
        self.read: set[Any] = set()
        self.updated: set[int] = set()

    def visit(self, node: fx.Node) -> None:
        self.seen.add(node)
        try:
            if self.unreliable and storages(node, *node.all_input_nodes) & self.unreliable:
                raise Refusal(
                    "the graph changes the shape or the flags of one of its tensors in place"
                )
            self.take(node, lower(node))
        except Refusal as refusal:
            if not self.can_precede_part(node):
                self.close()
            self.leave(node, str(refusal))
        for storage in storages(node):
            self.aliases[storage].append(node)

    def regions(self, nodes: list[fx.Node]) -> set[Any]:
        """Like `storages`, but inputs of one dtype count as one. No guard keeps them from overlapping."""
        regions: set[Any] = set()
        for storage in storages(*nodes):
            first = self.aliases[storage][0]
            is_input = first.op in ("placeholder", "get_attr")
            regions.add(facts.tensors(first)[0].dtype if is_input else storage)
        return regions

    def can_precede_part(self, node: fx.Node) -> bool:
        inputs = node.all_input_nodes
        if node.op in ("placeholder", "get_attr") or not self.part:
            return True
        # A node without a value sets a mode, such as that of gradients, or has some other effect.
        has_effect = value(node) is None and facts.name(node) not in _CHECKS
        if has_effect or any(own in self.part for own in inputs):
            return False
        is_opaque = not all(facts.is_plain(x) for own in inputs for x in facts.tensors(own))
        if is_opaque or storages(*inputs) & self.updated:
            return False
        return not (_may_write(node) and self.regions(inputs) & self.read)

    def take(self, node: fx.Node, lowering: Lowering) -> None:
        """Adds a node to the open part, or raises a `Refusal`."""
        inputs = node.all_input_nodes
        if storages(*inputs) & self.updated:
            self.close()
        is_constant = bool(inputs) and all(own in self.constants for own in inputs)
        is_constant &= not any(tensor.requires_grad for tensor in facts.tensors(node))
        if not (lowering.is_product or is_constant or any(own in self.part for own in inputs)):
            raise Refusal("it follows no convolution or matrix product")
        if any(own in self.part for own in lowering.updates):
            raise Refusal("it updates statistics that the graph computes")
        if any(
            own not in self.part and isinstance(value(own), tuple | list) and facts.tensors(own)
            for own in inputs
        ):
            raise Refusal("it reads one of several results from PyTorch")
        if lowering.is_in_place and not self.is_unobserved(node):
            raise Refusal("it changes a tensor in place that is used elsewhere")
        self.part[node] = lowering
        self.read |= self.regions([own for own in inputs if own not in self.part])
        self.updated |= storages(*lowering.updates)
        if is_constant:
            self.constants.add(node)

    def is_unobserved(self, node: fx.Node) -> bool:
        """Whether only the node's own result shows that it works in place."""
        aliases = [alias for storage in storages(node) for alias in self.aliases[storage]]
        return bool(aliases) and all(
            alias in self.part and self.seen.issuperset(alias.users) for alias in aliases
        )

    def leave(self, node: fx.Node, reason: str) -> None:
        self.copies[node] = self.graph.node_copy(node, self.copies.__getitem__)
        self.constants -= {node} - self.frozen
        if node.op.startswith("call") and facts.tensors(node):
            self.record.in_pytorch[facts.name(node), reason] += 1

    def close(self) -> None:
        part = self.part
        self.part, self.read, self.updated = {}, set(), set()
        if not any(lowering.is_product for lowering in part.values()):
            for node in part:
                self.leave(node, "it follows no convolution or matrix product")
            return
        # A part gives fresh tensors. PyTorch makes the views that are needed after it, so that they
        # share memory as the program expects.
        outputs, views = [], set[fx.Node]()
        for node, lowering in reversed(part.items()):
            if any(user not in part or user in views for user in node.users):
                is_view = storages(node) & storages(*node.all_input_nodes)
                if not lowering.is_in_place and (
                    is_view or not isinstance(value(node), torch.Tensor)
                ):
                    views.add(node)
                else:
                    outputs.append(node)
        runner = Part(part, outputs, self.frozen, self.record)
        call = self.graph.call_function(
            runner.function(), tuple(map(self.copies.get, runner.inputs))
        )
        for index, node in enumerate(outputs):
            self.copies[node] = self.graph.call_function(operator.getitem, (call, index))
        for node in filter(views.__contains__, part):
            self.copies[node] = self.graph.node_copy(node, self.copies.__getitem__)
        self.constants -= part.keys()
