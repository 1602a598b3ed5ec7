#!/usr/bin/env python3
"""Write the type stubs of the table's operations, from the installed package."""

import argparse
import importlib
import subprocess
import sys
import textwrap
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from faltung import _methods, _native

PACKAGE = Path(__file__).resolve().parents[1] / "python/faltung"
MARKER = "# The rest is written by scripts/write_stubs.py.\n"


def declarations(namespace: Mapping[str, Any], indent: str = "") -> Iterator[str]:
    for name, function in sorted(namespace.items()):
        if not hasattr(function, "_annotated") or isinstance(function, type):
            continue
        note = "  # type: ignore[override]" if name in ("__eq__", "__ne__") else ""
        doc = f"\n{indent}    ".join(textwrap.wrap(function.__doc__, 85))
        yield f'{indent}def {name}{function._annotated}:{note}\n{indent}    """{doc}"""\n'


def python_methods() -> Iterator[str]:
    """The methods that are Python functions, each under the name that its module knows it by."""
    for name, function in sorted(_methods.methods().items()):
        if name.startswith("__"):
            yield f"    def {name}(self, other: Tensor | builtins.float, /) -> Tensor: ...\n"
        elif "<locals>" in function.__qualname__:
            yield f"    def {name}(self, *args: Any, **kwargs: Any) -> Tensor: ...\n"
        else:
            yield f"    {name} = {function.__module__.removeprefix('faltung.')}.{function.__name__}\n"


def rewritten(path: Path, lines: list[str]) -> str:
    text = path.read_text().partition(MARKER)[0] + MARKER + "".join(lines)
    formatter = [sys.executable, "-m", "ruff", "format", "--stdin-filename", str(path)]
    return subprocess.check_output(formatter, input=text, text=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="only fail if they are out of date")
    check = parser.parse_args().check
    methods = declarations(vars(_native.Tensor), indent="    ")
    exports = f"__all__ = {sorted(_native.__all__)}\n"
    stubs = {
        PACKAGE / "_native.pyi": [
            *python_methods(),
            *methods,
            *declarations(vars(_native)),
            exports,
        ]
    }
    for module, functions in _native._modules.items():
        exposed = vars(importlib.import_module(f"faltung.{module}"))
        native = {name: own for name, own in functions.items() if exposed[name] is own}
        stubs[PACKAGE / f"{module.replace('.', '/')}.pyi"] = list(declarations(native))
    for path, lines in stubs.items():
        text = rewritten(path, lines)
        if not check:
            path.write_text(text)
        elif text != path.read_text():
            sys.exit(f"{path} is out of date; run {sys.argv[0]}")


if __name__ == "__main__":
    main()
