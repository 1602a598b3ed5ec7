"""The back end of `torch.compile(model, backend="faltung")`.

It gets Dynamo's graph of PyTorch calls. `prepare` loosens that graph's dependencies, `lower` turns a
node into faltung's operations, `partition` gathers such nodes into parts, and a `Part` runs as one
`autograd.Function`. All other nodes stay as they are, and PyTorch runs them.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.utils.checkpoint
from torch import fx
from torch._higher_order_ops.wrap import tag_activation_checkpoint

if torch.__version__ < "2.10":
    raise ImportError(
        f'torch.compile(backend="faltung") needs PyTorch 2.10 or later, but this is {torch.__version__}'
    )

from .. import _report
from . import batch_norm
from .partition import partition
from .prepare import prepare


class Backend:
    """Dynamo finds this through the package's entry point."""

    __name__ = "faltung"

    def __call__(
        self,
        module: fx.GraphModule,
        inputs: Sequence[Any],
        *,
        mode: str | None = None,
        options: dict[str, Any] | None = None,
    ) -> Callable[..., Any]:
        """Any `mode` gives the same: there is nothing to tune at compile time."""
        options = dict(options or {})
        is_freezing = options.pop("freezing", False)
        if options:
            raise ValueError(f'faltung has only the option "freezing", but got {sorted(options)}')
        placeholders = module.graph.find_nodes(op="placeholder")
        weights = {node.target for node, value in zip(placeholders, inputs) if _is_weight(value)}
        record = _report.add(getattr(module, "compile_subgraph_reason", None))
        return _compile(module, weights if is_freezing else set(), record)

    def reset(self) -> None:
        """`torch.compiler.reset` calls this."""
        _report.clear()


def _compile(
    module: fx.GraphModule, frozen: set[str], record: _report.Record
) -> Callable[..., Any]:
    graph = fx.Graph()
    graph.output(graph.graph_copy(module.graph, {}))
    for node in graph.find_nodes(op="call_function", target=tag_activation_checkpoint):
        body = _compile(getattr(module, node.args[0].target), set(), record)
        node.target, node.args, node.kwargs = _checkpointed(body), node.args[1:], {}
    prepare(graph)
    constants = {node for node in graph.find_nodes(op="placeholder") if node.target in frozen}
    return fx.GraphModule(module, partition(graph, constants, record)).forward


def _checkpointed(body: Callable[..., Any]) -> Callable[..., Any]:
    """Dynamo's own operator leaves it to the back end to repeat the random numbers."""

    def checkpoint(*inputs: Any) -> Any:
        # As arguments, buffers that the body changes would count as saved tensors.
        return torch.utils.checkpoint.checkpoint(lambda: body(*inputs), use_reentrant=False)

    return checkpoint


def _is_weight(value: Any) -> bool:
    """Whether Dynamo took a graph's input from a parameter or a buffer."""
    if not isinstance(value, torch.Tensor) or value.is_inference():
        return False
    return isinstance(value, torch.nn.Parameter) or hasattr(value, "_dynamo_static_input_type")


backend = Backend()
batch_norm.make_traceable()
