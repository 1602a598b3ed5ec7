"""The functions of ONNX Runtime's module that applications call."""

from .. import _native

CPU = "CPUExecutionProvider"


def get_available_providers() -> list[str]:
    """The one provider that sessions run on."""
    return [CPU]


def get_all_providers() -> list[str]:
    """The same as `get_available_providers`."""
    return [CPU]


def get_device() -> str:
    """The kind of device that sessions run on."""
    return "CPU"


def get_version_string() -> str:
    """The release of ONNX Runtime whose interface this follows, which applications test for."""
    return "1.32.0"


def get_build_info() -> str:
    """faltung's own version."""
    return f"faltung {_native.__version__}"


def set_seed(seed: int) -> None:
    """Seeds the random operators of the runs on this thread, as `faltung.manual_seed` does."""
    _native.manual_seed(seed)


def set_default_logger_severity(severity: int) -> None:
    """Has no effect: faltung writes no log, and its warnings go through `warnings`."""


def set_default_logger_verbosity(verbosity: int) -> None:
    """Has no effect: faltung writes no log."""


def disable_telemetry_events() -> None:
    """Has no effect: faltung has no telemetry."""


def enable_telemetry_events() -> None:
    """Has no effect: faltung has no telemetry."""


def preload_dlls(
    cuda: bool = True, cudnn: bool = True, msvc: bool = True, directory: str | None = None
) -> None:
    """Has no effect: faltung needs none of these libraries."""
