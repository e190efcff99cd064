"""The code in the docs runs, their links lead somewhere, and the API reference is current."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = {page.name: page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))}


def code_of(name):
    return "\n".join(re.findall(r"```python\n(.*?)```", PAGES[name].read_text(), re.DOTALL))


@pytest.mark.parametrize("name", [name for name in PAGES if code_of(name)])
def test_the_code_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(code_of(name), {})


def test_links_lead_to_files():
    for page in PAGES.values():
        for target in re.findall(r"\]\(([\w./-]+)(?:#[\w-]+)?\)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


def test_the_api_reference_is_current():
    written = runpy.run_path(str(ROOT / "docs/write_api.py"))["page"]()
    assert PAGES["api.md"].read_text() == written, "run docs/write_api.py"
