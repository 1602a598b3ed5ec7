"""Records a forward pass as a graph, to run it with every fusion and to save it as ONNX."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

from . import _native
from ._native import Tensor

_tracing = ContextVar("tracing", default=False)


class TracedModel:
    """A model for inference, which only `trace` makes. It holds a copy of the weights from then."""

    def __init__(self, graph: _native._Graph, pack: Callable[[list[Tensor]], Any]) -> None:
        self._graph, self._pack = graph, pack
        self._inputs = [name for name, _, _ in graph.inputs()]

    def __call__(self, /, *inputs: Tensor, **named_inputs: Tensor) -> Any:
        """What the traced function gives for these inputs, which come in order or by name."""
        return self._pack(self._graph.run(bind(self._inputs, inputs, named_inputs), []))

    def __repr__(self) -> str:
        def describe(ports: list[Any]) -> str:
            return ", ".join(f"{name}: {kind} {shape}" for name, kind, shape in ports)

        return f"TracedModel({describe(self._graph.inputs())} -> {describe(self._graph.outputs())})"

    def save_onnx(self, path: str | os.PathLike[str]) -> None:
        """Writes one ONNX file with the graph and its weights."""
        self._graph.save({}, path)


def bind(names: list[str], inputs: Sequence[Any], named: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments of a model's call by the `names` of its inputs."""
    if len(inputs) > len(names):
        raise TypeError(f"run: the model's inputs are {names}, but it got {len(inputs)}")
    given = dict(zip(names, inputs))
    for name in named:
        if name in given:
            raise TypeError(f"run: the input {name!r} is given twice")
        if name not in names:
            raise TypeError(f"run: the model has no input {name!r}, only {names}")
    return given | dict(named)


def trace(
    func: Callable[..., Any],
    example_inputs: Tensor | Sequence[Tensor],
    *,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    fixed_inputs: Sequence[str] = (),
    properties: Mapping[str, str] | None = None,
) -> TracedModel:
    """Records what a module or a function does to inputs like the examples.

    `func` takes tensors, and gives a tensor, or tuples, lists and dicts of them. The first
    dimension of each input is the batch, which may later have any size, unless the input is among
    the `fixed_inputs`. All other sizes are fixed. One input is called "input", and several
    "input_0", "input_1" and so on. So are the outputs. `properties` go into the ONNX file's metadata.

    To find the sizes that follow the batch size, `func` is called three times: on the examples,
    and on two other numbers of their samples, at most five. Code that would act differently only
    at other batch sizes goes unseen.

    It is an error if `func` reads a value that depends on its inputs (as `item` and `if x > 0` do),
    uses a layer in training mode or random numbers, or calls an operation that it cannot export.
    """
    examples: list[Any] = (
        list(example_inputs) if isinstance(example_inputs, tuple | list) else [example_inputs]
    )
    for example in examples:
        if not isinstance(example, Tensor):
            kind = f"{type(example).__module__}.{type(example).__name__}"
            raise TypeError(f"trace: an example must be a faltung.Tensor, not a {kind}")
    forms: list[Any] = []

    def forward(inputs: list[Tensor]) -> list[Tensor]:
        outputs: list[Tensor] = []

        def place(tensor: Any) -> int:
            if not isinstance(tensor, Tensor):
                raise TypeError(f"trace: the outputs must be tensors, but one is {tensor!r}")
            outputs.append(tensor)
            return len(outputs) - 1

        forms.append(_map_leaves(place, func(*inputs)))
        return outputs

    inputs, outputs = (None if own is None else _names(own) for own in (input_names, output_names))
    fixed, texts = _names(fixed_inputs), dict(properties or {})
    token = _tracing.set(True)
    try:
        graph = _native._Graph.trace(forward, examples, inputs, outputs, fixed, texts)
    finally:
        _tracing.reset(token)
    return TracedModel(graph, lambda outputs: _map_leaves(outputs.__getitem__, forms[0]))


def is_tracing() -> bool:
    """Whether `trace` is running the calling code."""
    return _tracing.get()


def _names(names: Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _map_leaves(change: Callable[[Any], Any], tree: Any) -> Any:
    """The same tuples, lists and dicts, with `change` applied to all else but `None`."""
    if isinstance(tree, Mapping):
        return {key: _map_leaves(change, value) for key, value in tree.items()}
    if isinstance(tree, tuple | list):
        items = [_map_leaves(change, item) for item in tree]
        if isinstance(tree, list):
            return items
        return getattr(tree, "_make", tuple)(items)
    return None if tree is None else change(tree)
