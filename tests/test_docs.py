import re
import runpy
from pathlib import Path

import pytest

import aadmc as am

ROOT = Path(__file__).parent.parent
PAGES = [
    page for page in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))) if "```python" in page.read_text()
]
# The optax loop prints a model, and the tests of strips run it.
EXAMPLES = sorted(path for path in (ROOT / "examples").glob("*.py") if path.stem != "optax_loop")


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_code_on_a_page_runs(page):
    names = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)), names)
    assert any(isinstance(value, am.Risk) for value in names.values())


@pytest.mark.slow
@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.name)
def test_an_example_prints_its_greeks(example, capsys):
    runpy.run_path(str(example), run_name="__main__")
    assert "fused back end" in capsys.readouterr().out


def test_links_lead_to_files():
    for page in (ROOT / "README.md", *(ROOT / "docs").glob("*.md")):
        for link in re.findall(r"\]\(([^)#:]+)[)#]", page.read_text()):
            assert (page.parent / link).exists(), (page.name, link)
