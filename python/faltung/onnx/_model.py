"""An ONNX file as a network to train."""

import os
from collections.abc import Iterator, Mapping
from typing import Any

from .. import _native
from .._modes import no_grad
from .._native import Tensor
from .._trace import bind
from ._convert import Source, to_source, to_tensor


class Model:
    """A network whose parameters are the weights of an ONNX file, under the file's names.

    It computes what the file says, in training too: a batch norm that was exported for inference
    keeps its statistics.
    """

    def __init__(self, path_or_bytes: Source) -> None:
        self._graph = _native._Graph(to_source("load", path_or_bytes), True, True)
        self._types = {name: element_type for name, element_type, _ in self._graph.inputs()}
        self._parameters = {name: own.requires_grad_() for name, own in self._graph.parameters()}

    def __call__(self, /, *inputs: Any, **named_inputs: Any) -> Any:
        """The output as a tensor, or a tuple of them if the file has several.

        The inputs are tensors, arrays or lists, in the file's order or by name.
        """
        given = bind(list(self._types), inputs, named_inputs)
        feed = {name: to_tensor(name, self._types[name], value) for name, value in given.items()}
        outputs = self._graph.run(feed, list(self._parameters.values()))
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def parameters(self) -> Iterator[Tensor]:
        """The weights, for an optimizer. `requires_grad_(False)` freezes one."""
        return iter(self._parameters.values())

    def named_parameters(self) -> Iterator[tuple[str, Tensor]]:
        """The weights with their names."""
        return iter(self._parameters.items())

    def state_dict(self) -> dict[str, Tensor]:
        """A copy of the weights."""
        return self._graph.state_dict(self._parameters)

    def load_state_dict(self, state_dict: Mapping[str, Tensor]) -> None:
        """Copies these values in. If a name or a shape does not fit, nothing is changed."""
        self._graph.load_state_dict(dict(state_dict))
        with no_grad():
            for name, value in self._graph.parameters():
                self._parameters[name].copy_(value)

    def save_onnx(self, path: str | os.PathLike[str]) -> None:
        """Writes the graph that was loaded, with the present weights."""
        self._graph.save(self._parameters, path)


def load(path_or_bytes: Source) -> Model:
    """Loads an ONNX file to fine-tune it. For inference, an `InferenceSession` is faster."""
    return Model(path_or_bytes)
