"""The settings of a session and of a run."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, NoReturn


class GraphOptimizationLevel(IntEnum):
    """`ORT_DISABLE_ALL` turns folding and fusion off. The other levels are all the same."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    """Has no effect: nodes run one after another, each on all the threads."""

    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    """Has no effect."""

    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


@dataclass(slots=True, eq=False)
class SessionOptions:
    """A session reads these once, when it is made.

    It honours `intra_op_num_threads` (0 is faltung's own limit) and `graph_optimization_level`,
    and warns of a setting that asks for a file. The other fields have no effect.
    """

    intra_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    optimized_model_filepath: str = ""
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    inter_op_num_threads: int = 0
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    logid: str = ""
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    _entries: dict[str, str] = field(default_factory=dict, init=False, repr=False)
    _sizes: dict[str, int] = field(default_factory=dict, init=False, repr=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        """Stores a setting. They tune ONNX Runtime, and have no effect here."""
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        """A setting that was added."""
        return _entry(self._entries, key)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        """Makes a session report this size for the dimensions of this name. Any size still runs."""
        self._sizes[name] = size

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        """Has no effect: nothing is planned for particular sizes."""

    def add_initializer(self, name: str, value: Any) -> NoReturn:
        """Raises `NotImplementedError`."""
        raise NotImplementedError(f"add_initializer: {_OWN_WEIGHTS}")

    def add_external_initializers(self, names: Sequence[str], values: Sequence[Any]) -> NoReturn:
        """Raises `NotImplementedError`."""
        raise NotImplementedError(f"add_external_initializers: {_OWN_WEIGHTS}")

    def register_custom_ops_library(self, path: str) -> NoReturn:
        """Raises `NotImplementedError`."""
        raise NotImplementedError(
            f"register_custom_ops_library: faltung cannot run the operators of {path}"
        )

    def _unwritten_files(self) -> list[str]:
        """A warning for each setting with which ONNX Runtime would write a file."""
        messages = []
        if self.optimized_model_filepath:
            path = self.optimized_model_filepath
            messages.append(f"optimized_model_filepath: faltung does not write {path}")
        if self.enable_profiling:
            messages.append("enable_profiling: no profile is written; use faltung.Profiler")
        if self._entries.get("ep.context_enable") == "1":
            messages.append("ep.context_enable: faltung writes no compiled model")
        return messages


@dataclass(slots=True, eq=False)
class RunOptions:
    """With `terminate` set, no run starts, but one under way ends as usual. The rest is unused."""

    terminate: bool = False
    only_execute_path_to_fetches: bool = False
    logid: str = ""
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    _entries: dict[str, str] = field(default_factory=dict, init=False, repr=False)

    def add_run_config_entry(self, key: str, value: str) -> None:
        """Stores a setting. They tune ONNX Runtime, and have no effect here."""
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        """A setting that was added."""
        return _entry(self._entries, key)


_OWN_WEIGHTS = (
    "a session uses only the file's weights; to change them, use faltung.onnx.load, "
    "load_state_dict and save_onnx"
)


def _entry(entries: dict[str, str], key: str) -> str:
    if key not in entries:
        raise RuntimeError(f"the options have no entry {key!r}")
    return entries[key]
