"""Every Python example in the README and the manual runs, page by page, from top to bottom."""

import re
from pathlib import Path

import jax
import pytest
from support import some_slow

ROOT = Path(__file__).resolve().parents[1]
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if EXAMPLE.search(page.read_text(encoding="utf-8"))
]
# The notebooks make most of the same calls.
LONG = [ROOT / "docs/bayes.md", ROOT / "docs/selection.md"]


@pytest.mark.parametrize("page", some_slow(PAGES, LONG), ids=lambda page: page.name)
def test_the_examples_on_a_page_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, namespace = page.read_text(encoding="utf-8"), {"__name__": "example"}
    with jax.enable_x64(page.name != "README.md"):  # The README runs as JAX does out of the box.
        for example in EXAMPLE.finditer(text):
            # Blank lines in front make a traceback point at the page's own line.
            source = "\n" * text.count("\n", 0, example.start(1)) + example[1]
            exec(compile(source, page, "exec"), namespace)
