import re
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
SNIPPETS = {
    f"{page.name}-{number}": code
    for page in PAGES
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.S))
}


def test_there_are_snippets():
    assert "torch.md-1" in SNIPPETS


@pytest.mark.parametrize("name", SNIPPETS)
def test_a_snippet_runs(name, tmp_path, monkeypatch):
    shutil.copy(ROOT / "docs/model.onnx", tmp_path)
    monkeypatch.chdir(tmp_path)
    exec(SNIPPETS[name], {})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [
                re.sub(r"[^\w -]", "", own).lower().replace(" ", "-") for own in headings
            ]


def test_each_page_with_rust_programs_is_compiled():
    sources = ["docs/programs.rs", "crates/faltung-mpi/src/lib.rs", "examples/device/src/lib.rs"]
    included = "".join((ROOT / source).read_text("utf-8") for source in sources)
    for page in PAGES:
        assert "```rust" not in page.read_text("utf-8") or f'{page.name}")' in included, page.name
