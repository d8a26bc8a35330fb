"""Every Python block of the README and the manual runs, top to bottom in one namespace for each page.

A block that needs an engine or a GPU has `<!-- not run: reason -->` on the line before it.
"""

import functools
import re
import runpy
import sys
import types
from pathlib import Path

import pytest
import transformers

import maskahead as ma

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^(<!-- not run[^\n]*-->\n+)?```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)


@pytest.fixture(scope="module")
def models_load_once():
    load = transformers.AutoModelForCausalLM.from_pretrained
    loaded = {}

    @functools.wraps(load)
    def load_once(name, **options):
        key = (name, repr(options))
        if key not in loaded:
            loaded[key] = load(name, **options)
        return loaded[key]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(transformers.AutoModelForCausalLM, "from_pretrained", load_once)
        yield


def close_generators(names):
    for value in names.values():
        if isinstance(value, ma.Generator):
            value.close()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page_runs(page, models_load_once, tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    module = types.ModuleType("page")  # a real module, where dataclasses and Pydantic can look names up
    monkeypatch.setitem(sys.modules, "page", module)
    text = page.read_text(encoding="utf-8")
    request.addfinalizer(lambda: close_generators(vars(module)))
    for block in BLOCK.finditer(text):
        padding = "\n" * text.count("\n", 0, block.start(2))  # so that a traceback has the page's lines
        if not block[1]:
            exec(compile(padding + block[2], str(page), "exec"), vars(module))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!\w+:)([^)#\s]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


EXAMPLES = {
    "classify.py": "%",
    "extract.py": "Address(city=",
    "long_text.py": "Kenji Watanabe [/0/visitor",
    "receipt.py": "Receipt(shop='Maple Bakery', total=Decimal('12.45'))",
    "sql.py": "('desk', 250)",
    "think_then_answer.py": "Answer: Verdict(",
    "tool_call.py": "gives 42",
}


@pytest.mark.parametrize(("script", "expected"), EXAMPLES.items(), ids=EXAMPLES)
def test_example_runs(script, expected, models_load_once, capsys):
    close_generators(runpy.run_path(str(ROOT / "examples" / script), run_name="__main__"))
    printed = capsys.readouterr().out
    assert expected in printed
    assert "GenerationError" not in printed


def test_the_reference_has_every_public_name():
    page = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    assert [name for name in ma.__all__ if not re.search(rf"`{name}\b", page)] == []
