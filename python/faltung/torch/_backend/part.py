"""A part of a graph at run time."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, fx
from torch._C import _from_dlpack, _to_dlpack

from ... import _native
from .._report import Record
from .._state import has_memory, needs_own_operators
from . import facts
from .build import build
from .lower import Lowering
from .programs import Programs, forget

# What faltung raises for operands that it does not take.
_REFUSALS = (IndexError, TypeError, ValueError)


class Part:
    """Runs in faltung, and for what faltung cannot do has the same nodes as a PyTorch module."""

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
        self.programs = Programs(self._build)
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
                    return FaltungPart.apply(self, *inputs)
                return self.run(inputs, ())[0]
            except _REFUSALS as error:
                # If the operands are at fault, PyTorch raises the error that the caller expects.
                reason = str(error)
            outputs = self.in_pytorch(*inputs)
            self.has_failed = True
            self.record.failures.append(reason)
            return outputs

        return faltung_part

    def _build(self, weights: Sequence[Tensor]) -> _native._Program:
        variables, frozen = self.inputs[: self.variables], self.inputs[self.variables :]
        return build(self.nodes, variables, dict(zip(frozen, weights)), self.outputs)

    def compute(self, inputs: Sequence[Any], tracked: Sequence[bool]) -> tuple[Any, _native._Tape]:
        """The capsules of all results, and what gives the gradients of the `tracked` inputs."""
        program, variables = self.programs.get(inputs[self.variables :]), inputs[: self.variables]
        if tracked:
            # The tape may outlive the `data` of an input. A detached tensor keeps that memory.
            variables = [x.detach() if isinstance(x, Tensor) else x for x in variables]
        return program.run([*map(_lend, variables)], tracked, torch.get_num_threads())

    def run(self, inputs: Sequence[Any], tracked: Sequence[bool]) -> tuple[Any, _native._Tape]:
        """The outputs and the tape. It updates the running statistics."""
        capsules, tape = self.compute(inputs, tracked)
        results, count = [*map(_from_dlpack, capsules)], len(self.outputs)
        if self.updated:
            running = [inputs[index] for index in self.updated]
            # As in PyTorch's kernel, the update does not count as a change of a saved tensor.
            torch._foreach_copy_([own.data for own in running], results[count:])
            forget(running)
        return tuple(results[:count]), tape

    def gradients_in_pytorch(
        self, inputs: list[Any], needed: Sequence[bool], upstream: Sequence[Tensor | None]
    ) -> Sequence[Tensor | None]:
        """Runs the part again in PyTorch, whose gradients can be differentiated or batched."""
        is_recording = torch.is_grad_enabled()
        with torch.enable_grad():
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
        ctx.mark_non_differentiable(*(y for y, own in zip(outputs, tape.is_tracked) if not own))
        ctx.set_materialize_grads(False)
        ctx.part, ctx.tape, reads = part, tape, tape.reads
        if torch._C._autograd._top_saved_tensors_default_hooks(False) is not None:
            # Checkpointing or offloading wants the activations gone, and sees only what is saved here.
            ctx.tape, reads = None, [True] * part.variables
        # PyTorch checks that the saved inputs stay unchanged. The program may change the others,
        # which are only needed to run the part again.
        reads += [False] * (len(inputs) - part.variables)
        ctx.is_saved = [is_read and isinstance(x, Tensor) for x, is_read in zip(inputs, reads)]
        saved = [x for x, is_saved in zip(inputs, ctx.is_saved) if is_saved]
        ctx.save_for_backward(*saved)
        ctx.addresses = [x.data_ptr() for x in saved]
        ctx.others = [(x, _version(x)) for x, is_saved in zip(inputs, ctx.is_saved) if not is_saved]
        return outputs

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor | None) -> Any:
        saved, part, needed = ctx.saved_tensors, ctx.part, ctx.needs_input_grad[1:]
        if ctx.others is None:
            raise RuntimeError("Trying to backward through the graph a second time")
        retains = torch._C._autograd._get_current_graph_task_keep_graph()
        grads: Any
        if all(grad is None for grad in upstream):
            grads = ()
        elif torch.is_grad_enabled() or not all(y is None or has_memory(y) for y in upstream):
            grads = part.gradients_in_pytorch(_inputs(ctx, saved), needed, upstream)
        else:
            tape = ctx.tape
            # The tape reads the saved inputs where they lay in the forward pass.
            if tape is None or ctx.addresses != [x.data_ptr() for x in saved]:
                _, tape = part.compute(_inputs(ctx, saved), needed[: part.variables])
            capsules = tape.backward([*map(_lend, upstream)], retains, torch.get_num_threads())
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
            "faltung: this backward pass needs the inputs of the compiled function, but one of "
            "them has been modified by an inplace operation"
        )
    sources = iter(value for value, _ in ctx.others), iter(saved)
    return [next(sources[is_saved]) for is_saved in ctx.is_saved]
