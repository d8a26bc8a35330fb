"""Imports run one way, and only generating loads torch."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import maskahead

ROOT = Path(__file__).parent.parent
LAYERS = ["grammars", "overlap", "decoding", "integrations"]  # each may import those before it


def imported_modules(path):
    package = ["maskahead", *path.relative_to(ROOT).parts[:-1]]
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) - node.level + 1] if node.level else []
            module = base + (node.module.split(".") if node.module else [])
            yield from ([*module, alias.name] for alias in node.names)


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_run_one_way(layer):
    allowed = [*LAYERS[: LAYERS.index(layer) + 1], "__version__"]
    paths = list((ROOT / layer).rglob("*.py"))
    assert paths
    for path in paths:
        for module in imported_modules(path):
            assert module[0] not in LAYERS, f"{path} imports {module} as if it were installed"
            if module[0] == "maskahead":
                assert module[1:2] and module[1] in allowed, f"{path} imports {'.'.join(module)}"


PROGRAM = """
import dataclasses, sys
import numpy as np
import maskahead as ma
from maskahead.integrations.cli import app

@dataclasses.dataclass
class Point:
    x: int

vocabulary = ma.Vocabulary([bytes([byte]) for byte in range(256)], size=257, stop_tokens=[256])
for grammar in (ma.json_schema(Point), ma.regex("a+"), ma.lark('start: "a"'), ma.gbnf('root ::= "a"')):
    assert grammar.matches(grammar.sample())
    matcher = ma.compile(grammar, vocabulary).matcher()
    matcher.fill_mask(np.zeros((1, 9), np.int32))
    assert matcher.accept(grammar.sample().encode()[0])
app(["check", '{"type": "integer"}', "1"], standalone_mode=False)
print(sorted({"torch", "transformers", "xgrammar"} & sys.modules.keys()))
"""


def test_grammars_matchers_and_check_load_no_model_library():
    run = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True)
    assert run.stdout.splitlines()[-2:] == ["The text fits.", "[]"], run.stderr


def test_every_public_name_loads():
    assert [name for name in maskahead.__all__ if not hasattr(maskahead, name)] == []
