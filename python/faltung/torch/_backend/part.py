"""A part of a graph at run time."""

import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, fx
from torch._C import _from_dlpack, _to_dlpack

from ... import _native
from .._report import Record
from .._state import has_memory, needs_own_operators
from . import facts
from .lower import Lowering
from .program import build

# What faltung raises for operands that it does not take.
_REFUSALS = (IndexError, TypeError, ValueError)


class Part:
    """Runs in faltung, and for what faltung cannot do has the same nodes as a PyTorch module."""

    # Counts the updates of running statistics, which the versions of those tensors do not show.
    updates_so_far = 0

    def __init__(
        self,
        nodes: dict[fx.Node, Lowering],
        outputs: list[fx.Node],
        frozen: set[fx.Node],
        record: Record,
    ) -> None:
        self.nodes, self.outputs, self.record = nodes, outputs, record
        updates = [own for lowering in nodes.values() for own in lowering.updates]
        if updates or any(facts.value(node).requires_grad for node in outputs):
            frozen = set()
        operands = dict.fromkeys(own for node in nodes for own in _operands(node))
        # The frozen inputs come last.
        self.inputs = sorted((own for own in operands if own not in nodes), key=frozen.__contains__)
        self.variables = sum(node not in frozen for node in self.inputs)
        self.updated = [self.inputs.index(node) for node in updates]
        self.in_pytorch = self._as_module()
        # By the identities of the frozen inputs: their versions, a program, and references to them.
        self.programs: dict[tuple[int, ...], tuple[list[int], _native._Program, Any]] = {}
        self.has_failed = False
        record.add_part(facts.name(node) for node in nodes)

    def _as_module(self) -> fx.GraphModule:
        graph = fx.Graph()
        copies = {node: graph.placeholder(node.name) for node in self.inputs}

        def copy(node: fx.Node) -> fx.Node:
            return copies[node] if node in copies else graph.node_copy(node, copy)

        for node in self.nodes:
            copies[node] = copy(node)
        graph.output(tuple(copies[node] for node in self.outputs))
        return fx.GraphModule(torch.nn.Module(), graph)

    def function(self) -> Callable[..., Any]:
        """What the graph calls."""

        def faltung_part(*inputs: Any) -> Any:
            if self.has_failed or needs_own_operators():
                return self.in_pytorch(*inputs)
            try:
                if torch.is_grad_enabled() and any(map(_requires_grad, inputs[: self.variables])):
                    return FaltungPart.apply(self, *inputs)  # type: ignore[no-untyped-call]
                return self.run(inputs, ())[0]
            except _REFUSALS as error:
                # If the operands are at fault, PyTorch raises the error that the caller expects.
                reason = str(error)
            outputs = self.in_pytorch(*inputs)
            self.has_failed = True
            self.record.failures.append(reason)
            return outputs

        return faltung_part

    def _program(self, weights: Sequence[Tensor]) -> _native._Program:
        """The program for these frozen inputs. Modules of one class share a graph, but not those."""
        key, versions = tuple(map(id, weights)), [weight._version for weight in weights]
        if weights:
            versions.append(Part.updates_so_far)
        known = self.programs.get(key)
        if known is None or known[0] != versions:
            variables, frozen = self.inputs[: self.variables], self.inputs[self.variables :]
            program = build(self.nodes, variables, dict(zip(frozen, weights)), self.outputs)
            programs = self.programs
            watches = [weakref.ref(weight, lambda _: programs.pop(key, None)) for weight in weights]
            known = programs[key] = versions, program, watches
        return known[1]

    def run(self, inputs: Sequence[Any], tracked: Sequence[bool]) -> tuple[Any, _native._Tape]:
        """The outputs, and what gives the gradients of the `tracked` inputs."""
        program = self._program(inputs[self.variables :])
        variables = [_lend(own) for own in inputs[: self.variables]]
        capsules, tape = program.run(variables, tracked, torch.get_num_threads())
        results, count = [*map(_from_dlpack, capsules)], len(self.outputs)
        if self.updated:
            # As in PyTorch's kernel, the update does not count as a change of a saved tensor.
            torch._foreach_copy_([inputs[index].data for index in self.updated], results[count:])
            Part.updates_so_far += 1
        return tuple(results[:count]), tape

    def gradients_in_pytorch(
        self, inputs: list[Any], needed: Sequence[bool], upstream: Sequence[Tensor | None]
    ) -> Sequence[Tensor | None]:
        """Runs the part again in PyTorch, whose gradients can be differentiated or batched."""
        is_recording = torch.is_grad_enabled()
        with torch.enable_grad():  # type: ignore[no-untyped-call]
            # An input may have been computed from another. Views keep their gradients apart.
            own = [x.view_as(x) if is_needed else x for x, is_needed in zip(inputs, needed)]
            for index in self.updated:
                own[index] = own[index].clone()
            pairs = zip(self.in_pytorch(*own), upstream)
        outputs, grads = zip(
            *((y, grad) for y, grad in pairs if grad is not None and y.requires_grad)
        )
        wanted = [x for x, is_needed in zip(own, needed) if is_needed]
        return torch.autograd.grad(
            outputs, wanted, grads, allow_unused=True, create_graph=is_recording
        )


def _operands(node: fx.Node) -> list[fx.Node]:
    """The nodes that a node reads, with a shape taken apart into its sizes."""
    shapes = (
        own.all_input_nodes if own.target is torch.Size else [own] for own in node.all_input_nodes
    )
    return [own for items in shapes for own in items]


def _requires_grad(value: Any) -> bool:
    return isinstance(value, Tensor) and value.requires_grad


def _lend(value: Any) -> Any:
    return _to_dlpack(value) if isinstance(value, Tensor) else value


class FaltungPart(torch.autograd.Function):
    """One node of PyTorch's autograd graph, whose backward pass is faltung's."""

    @staticmethod
    def forward(ctx: Any, part: Part, *inputs: Any) -> Any:
        outputs, tape = part.run(inputs, ctx.needs_input_grad[1 : 1 + part.variables])
        ctx.part, ctx.tape = part, tape
        # PyTorch checks that the saved inputs stay unchanged. The program may change the others, and
        # only a second derivative needs them.
        reads = [*tape.reads, *[False] * (len(inputs) - part.variables)]
        ctx.is_saved = [is_read and isinstance(x, Tensor) for x, is_read in zip(inputs, reads)]
        ctx.save_for_backward(*(x for x, is_saved in zip(inputs, ctx.is_saved) if is_saved))
        ctx.others = [(x, _version(x)) for x, is_saved in zip(inputs, ctx.is_saved) if not is_saved]
        ctx.mark_non_differentiable(*(y for y, own in zip(outputs, tape.is_tracked) if not own))
        ctx.set_materialize_grads(False)
        return outputs

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor | None) -> Any:
        saved, needed = ctx.saved_tensors, ctx.needs_input_grad[1:]
        if ctx.tape is None:
            raise RuntimeError("Trying to backward through the graph a second time")
        retains = torch._C._autograd._get_current_graph_task_keep_graph()
        grads: Any
        if all(grad is None for grad in upstream):
            grads = ()
        elif torch.is_grad_enabled() or not all(y is None or has_memory(y) for y in upstream):
            grads = ctx.part.gradients_in_pytorch(_inputs(ctx, saved), needed, upstream)
        else:
            lent = [_lend(grad) for grad in upstream]
            capsules = ctx.tape.backward(lent, retains, torch.get_num_threads())
            grads = [None if own is None else _from_dlpack(own) for own in capsules]
        if not retains:
            ctx.tape = ctx.others = None
        grads = iter(grads)
        return None, *(next(grads, None) if is_needed else None for is_needed in needed)


def _version(value: Any) -> int | None:
    return value._version if isinstance(value, Tensor) and not value.is_inference() else None


def _inputs(ctx: Any, saved: Sequence[Tensor]) -> list[Any]:
    if any(_version(value) != version for value, version in ctx.others):
        raise RuntimeError(
            "faltung: a second derivative needs the inputs of the compiled function, but one of "
            "them has been modified by an inplace operation"
        )
    sources = iter(value for value, _ in ctx.others), iter(saved)
    return [next(sources[is_saved]) for is_saved in ctx.is_saved]
