"""The session, and its descriptions of a model."""

import operator
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from .. import _native
from ._binding import IOBinding, OrtValue
from ._convert import Source, to_array, to_source, to_tensor
from ._environment import CPU
from ._options import GraphOptimizationLevel, RunOptions, SessionOptions

_Providers = Sequence[str | tuple[str, Mapping[Any, Any]]]


@dataclass(frozen=True)
class NodeArg:
    """An input or an output, as the file declares it.

    A dimension is a size, a name or `None`. The shape is also empty if the rank is open.
    """

    name: str
    type: str
    shape: list[int | str | None]

    def __hash__(self) -> int:
        return hash(self.name)


@dataclass(frozen=True)
class ModelMetadata:
    """What a file says about itself."""

    producer_name: str
    graph_name: str
    graph_description: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]


class InferenceSession:
    """A model to run, from the path or the bytes of an ONNX file. Threads may share it.

    It runs on the CPU, and warns of other `providers`. Of the keywords, which tune ONNX Runtime,
    none has an effect.
    """

    def __init__(
        self,
        path_or_bytes: Source,
        sess_options: SessionOptions | None = None,
        providers: _Providers | None = None,
        provider_options: Sequence[Mapping[Any, Any]] | None = None,
        **kwargs: Any,
    ) -> None:
        source = to_source("InferenceSession", path_or_bytes)
        options = SessionOptions() if sess_options is None else sess_options
        if not isinstance(options, SessionOptions):
            kind = f"{type(options).__module__}.{type(options).__name__}"
            raise TypeError(
                f"InferenceSession: sess_options must be faltung.onnx.SessionOptions, not {kind}"
            )
        try:
            threads = max(operator.index(options.intra_op_num_threads), 0)
        except TypeError as error:
            raise TypeError(f"InferenceSession: intra_op_num_threads: {error}") from None
        optimize = options.graph_optimization_level != GraphOptimizationLevel.ORT_DISABLE_ALL
        for message in [*options._unwritten_files(), *_missing(providers)]:
            warnings.warn(message, stacklevel=2)
        self._graph = _native._Graph(source, False, optimize)
        self._run = _native._Session(self._graph, threads, to_tensor, to_array).run
        self._sess_options = options
        self._model_path = source if isinstance(source, str) else None
        self._inputs = _described(self._graph.inputs(), options._sizes)
        self._outputs = _described(self._graph.outputs(), options._sizes)

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[NDArray[Any]]:
        """The outputs with these names, or all of them, as new arrays.

        An input is an array of the model's type, a faltung tensor, or a number or nested lists.
        """
        if run_options is not None and run_options.terminate:
            raise RuntimeError("run: the terminate flag of the run options is set")
        if type(output_names) is str:
            raise TypeError(f"run: output_names must be a list, such as [{output_names!r}]")
        if type(input_feed) is not dict:
            input_feed = _as_dict(input_feed)
        return self._run(output_names, input_feed)

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[NDArray[Any]], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Runs on a new thread, which then calls `callback(outputs, user_data, error_message)`."""
        feed = _as_dict(input_feed)

        def work() -> None:
            try:
                outputs, message = self.run(output_names, feed, run_options), ""
            except Exception as error:
                outputs, message = [], str(error)
            callback(outputs, user_data, message)

        threading.Thread(target=work).start()

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        """`run`, with each output as an `OrtValue`."""
        return list(map(OrtValue, self.run(output_names, input_dict_ort_values, run_options)))

    def io_binding(self) -> IOBinding:
        """An empty binding for `run_with_iobinding`."""
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        """Runs on the bound inputs, and leaves the results in the binding."""
        if not iobinding._targets:
            raise ValueError("run_with_iobinding: no output is bound")
        iobinding._store(self.run(list(iobinding._targets), iobinding._inputs, run_options))

    def get_inputs(self) -> list[NodeArg]:
        """The inputs that a run needs."""
        return _copies(self._inputs)

    def get_outputs(self) -> list[NodeArg]:
        """The outputs, in the order in which a run gives them."""
        return _copies(self._outputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        """None: all initializers are constants, also those that the file lists as inputs."""
        return []

    def get_modelmeta(self) -> ModelMetadata:
        """What the file says about itself."""
        return ModelMetadata(**self._graph.metadata())

    def get_session_options(self) -> SessionOptions:
        """The options that the session was made with."""
        return self._sess_options

    def get_providers(self) -> list[str]:
        """The one provider, that of the CPU."""
        return [CPU]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        """The options of each provider: none."""
        return {CPU: {}}

    def set_providers(
        self,
        providers: _Providers | None = None,
        provider_options: Sequence[Mapping[Any, Any]] | None = None,
    ) -> None:
        """Warns of providers other than the CPU's, on which the session stays."""
        for message in _missing(providers):
            warnings.warn(message, stacklevel=2)

    def enable_fallback(self) -> None:
        """Has no effect: there is one provider."""

    def disable_fallback(self) -> None:
        """Has no effect: there is one provider."""

    def end_profiling(self) -> str:
        """The path of the profile, which is empty since none is written."""
        return ""


def _described(ports: "list[_native._Port]", sizes: Mapping[Any, int]) -> list[NodeArg]:
    return [
        NodeArg(name, f"tensor({element_type})", [sizes.get(dim, dim) for dim in shape or []])
        for name, element_type, shape in ports
    ]


def _copies(ports: list[NodeArg]) -> list[NodeArg]:
    """Programs fill in the open sizes of a shape that they were given."""
    return [NodeArg(port.name, port.type, port.shape.copy()) for port in ports]


def _as_dict(feed: Mapping[str, Any]) -> dict[str, Any]:
    if not hasattr(feed, "keys"):
        kind = type(feed).__name__
        raise TypeError(f"run: input_feed must map names to arrays, but it is a {kind}")
    return dict(feed)


def _missing(providers: _Providers | None) -> list[str]:
    """A warning for each provider that faltung lacks."""
    given = [providers] if isinstance(providers, str) else providers or []
    names = [provider if isinstance(provider, str) else provider[0] for provider in given]
    return [f"faltung has no {name}, and runs on the {CPU}" for name in names if name != CPU]
