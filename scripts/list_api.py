#!/usr/bin/env python3
"""List the public interface in api/. It reads the installed Python package, and what `cargo doc`,
`cargo build` and `npm run build` have made."""

import argparse
import difflib
import enum
import html
import importlib
import inspect
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Generic

ROOT = Path(__file__).resolve().parents[1]
CRATES = ["faltung", "faltung_core", "faltung_graph", "faltung_models", "faltung_mpi"]
CRATES += ["faltung_conformance"]
MODULES = ["", ".autograd", ".fft", ".nn", ".nn.functional", ".nn.grad", ".optim", ".torch"]
MODULES += [".nn.utils", ".onnx", ".utils", ".utils.checkpoint", ".utils.data", ".jit"]
MODULES += [".nn.init", ".nn.utils.parametrizations", ".nn.utils.parametrize", ".nn.utils.rnn"]
MODULES += [".optim.lr_scheduler"]
# Users do not call these, so their signatures are not promised.
UNCALLED = ["faltung.jit.Final", "faltung.jit.TracedModel"]


def squeezed(text: str) -> str:
    return re.sub(r"(?<=\() |,? (?=\))", "", " ".join(text.split()))


def rust() -> Iterator[str]:
    def plain(code: str) -> str:
        code = re.sub(r"<summary.*?</summary>", "", code).replace("<div", " <div")
        return squeezed(html.unescape(re.sub(r"<[^>]*>", "", code.replace("</div>", " "))))

    folder = ROOT / "target/doc"
    for crate in CRATES:
        pages = re.findall(
            r'<li><a href="([^"]*)"', (folder / crate / "all.html").read_text("utf-8")
        )
        # The 16-bit floats are those of the crate `half`.
        for page in sorted(page for page in pages if re.search(r"(?<!f16)\.html$", page)):
            text = (
                (folder / crate / page).read_text("utf-8").split('id="blanket-implementations"')[0]
            )
            name = "::".join([crate, *re.sub(r"\w+\.(\w+)\.html", r"\1", page).split("/")])
            if 'class="rust item-decl"' in text:
                declaration = text.split('class="rust item-decl">')[1].split("</pre>")[0]
                yield f"{name}: " + re.sub(r"// \w+ methods? ", "", plain(declaration))
            own = text.split('id="trait-implementations"')[0].partition('id="implementations"')[2]
            items = re.findall(r'<h4 class="code-header">(.*?)</h4>', own, re.S)
            items += re.findall(r'<h3 class="code-header">(.*?)</h3>', text, re.S)
            # The value of a constant is not promised.
            lines = {re.sub(r"^(pub const \w+: .*?) = .*", r"\1", plain(item)) for item in items}
            # Compilers differ in these traits, on which no program relies.
            noise = re.compile(r"\b(Freeze|\w*Unpin|\w*UnwindSafe|StructuralPartialEq) for")
            yield from (f"{name}: {line}" for line in sorted(lines) if not noise.search(line))


def python() -> Iterator[str]:
    def describe(name: str, value: object) -> str:
        try:
            signature = inspect.signature(value)  # type: ignore[arg-type]
        except (TypeError, ValueError):
            return name
        parameters = [own.replace(annotation=own.empty) for own in signature.parameters.values()]
        return f"{name}{inspect.Signature(parameters)}"

    def inherits_builtin(kind: type, member: str) -> bool:
        owner = next((own for own in kind.__mro__ if member in vars(own)), kind)
        return owner in (dict, int, list, str, tuple)

    def members(name: str, value: object) -> Iterator[str]:
        is_enum = isinstance(value, enum.EnumMeta)
        yield name if is_enum or name in UNCALLED else describe(name, value)
        if isinstance(value, enum.EnumMeta):
            yield from (f"{name}.{member}" for member in sorted(value.__members__))
        elif isinstance(value, SimpleNamespace):
            for member, own in sorted(vars(value).items()):
                yield from members(f"{name}.{member}", own)
        elif isinstance(value, type):
            for member in sorted(set(dir(value)) - set(dir(Generic))):
                own = getattr(value, member)
                # What all layers inherit is listed once.
                if value is not base and own is getattr(base, member, ...):
                    continue
                # These belong to Python, and not to faltung.
                if member == "__post_init__" or inherits_builtin(value, member):
                    continue
                if not member.startswith("_") or (member.endswith("__") and callable(own)):
                    yield describe(f"{name}.{member}", own)

    base = importlib.import_module("faltung.nn").Module
    for suffix in MODULES:
        module = importlib.import_module(f"faltung{suffix}")
        public = [name for name in vars(module) if not name.startswith("_")]
        for name in sorted(getattr(module, "__all__", public)):
            yield from members(f"{module.__name__}.{name}", getattr(module, name))


def javascript() -> Iterator[str]:
    folder = ROOT / "js/dist"
    for path in sorted(folder.rglob("*.d.ts")):
        if path.name not in ("engine.d.ts", "instance.d.ts", "lifetime.d.ts", "options.d.ts"):
            text = re.sub(
                r"/\*\*.*?\*/|^import .*?;", "", path.read_text("utf-8"), flags=re.S | re.M
            )
            # A line for each statement, and for each member of a class or an interface.
            start = r"\n(?=export|declare|interface|    (?:\w+[(<]|get |set |readonly ))"
            for item in filter(None, map(squeezed, re.split(start, text))):
                if not item.startswith("export { _"):
                    yield f"{path.relative_to(folder).as_posix()[:-5]}: {item}"


def command() -> Iterator[str]:
    for name in ("train", "classify", "eval", "export", "inspect", "run", "bench"):
        text = subprocess.check_output([ROOT / "target/debug/faltung", name, "-h"], text=True)
        yield from re.findall(r"Usage: (.*)", text)
        options = re.findall(r"^ +((?:-\w, )?--\S+(?: <\S+)?)", text, re.M)
        yield from (f"faltung {name} {option}" for option in sorted(options))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="only fail if they are out of date")
    check = parser.parse_args().check
    for listing in (rust, python, javascript, command):
        path, lines = ROOT / f"api/{listing.__name__}.txt", [f"{line}\n" for line in listing()]
        if not check:
            path.write_text("".join(lines), "utf-8")
        elif changes := "".join(
            difflib.unified_diff(path.read_text("utf-8").splitlines(True), lines)
        ):
            sys.exit(f"{changes}{path} differs. If nothing was taken away, run {sys.argv[0]}")


if __name__ == "__main__":
    main()
