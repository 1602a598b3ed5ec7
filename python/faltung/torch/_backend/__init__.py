"""The back end of `torch.compile(model, backend="faltung")`.

It gets Dynamo's graph of PyTorch calls. `prepare` loosens that graph's dependencies, `lower` turns a
node into faltung's operations, `partition` gathers such nodes into parts, and a `Part` runs as one
`autograd.Function`. All other nodes stay as they are, and PyTorch runs them.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx

if torch.__version__ < (2, 10):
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
        graph = fx.Graph()
        graph.output(graph.graph_copy(module.graph, {}))
        placeholders = graph.find_nodes(op="placeholder")
        weights = {node for node, value in zip(placeholders, inputs) if _is_weight(value)}
        record = _report.add(getattr(module, "compile_subgraph_reason", None))
        prepare(graph)
        graph = partition(graph, weights if is_freezing else set(), record)
        return fx.GraphModule(module, graph).forward

    def reset(self) -> None:
        """`torch.compiler.reset` calls this."""
        _report.clear()


def _is_weight(value: Any) -> bool:
    """Whether Dynamo took a graph's input from a parameter or a buffer."""
    if not isinstance(value, torch.Tensor) or value.is_inference():
        return False
    return isinstance(value, torch.nn.Parameter) or hasattr(value, "_dynamo_static_input_type")


backend = Backend()
batch_norm.make_traceable()
