"""Imports run one way, private names stay in their package, and only generating loads torch."""

import ast
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest

import maskahead

ROOT = Path(__file__).parent.parent

# The parts of a package, lowest first. A part may import those before it, and none after it.
# Parts that are not listed (or do not exist) are held only to the rule on cycles.
LAYERS = {
    "": "grammars overlap decoding integrations",
    "grammars": "_core pickling errors limits cache turns json_input json_scan ir vocab runtime export"
    " language grammar text regex types schema cfg tags xgrammar compile",
    "decoding": "results sampling options thinking labels pictures chats chat_template prompts procedures"
    " awaiting compiling engine models answers generator remote tasks",
}
FRONT_ENDS = [f"grammars.{name}" for name in ("regex", "cfg", "types", "schema", "tags")]
# What is slow to load, or is not always installed. Only these may be imported inside a function.
HEAVY = {"torch", "transformers", "tokenizers", "xgrammar", "pydantic", "pydantic_core", "lark"}
HEAVY |= {"interegular", "referencing", "regex", "rich", "typer", "triton", "pyarrow", "PIL", "dateparser"}
HEAVY |= {"llama_cpp", "mlx", "mlx_lm", "openai", "ray", "sglang", "tensorrt_llm", "vllm", "fcntl"}
# Other libraries' private names that happen to be ours too.
OTHERS_NAMES = {("grammars.vocab", "_model"), ("integrations", "_model"), ("integrations.vllm", "_grammar")}

TREES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): (
        path,
        ast.parse(path.read_bytes()),
    )
    for layer in LAYERS[""].split()
    for path in sorted((ROOT / layer).rglob("*.py"))
}


def package_of(module):
    return ".".join(TREES[module][0].relative_to(ROOT).parts[:-1])


@cache
def imports(module):
    """Each as whether it is ours, the module, the name taken from it, and whether it is inside a function."""
    tree, package, found = TREES[module][1], package_of(module).split("."), []
    functions = [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)]
    inside = {node for function in functions for node in ast.walk(function)}
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            found += [(False, alias.name, "", node in inside) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) - node.level + 1] if node.level else []
            source = ".".join([*base, *filter(None, [node.module])])
            for alias in node.names:
                whole = f"{source}.{alias.name}"
                is_module = node.level and (whole in TREES or whole == "grammars._core")
                if whole.strip(".") != "__version__":
                    found.append(
                        (
                            node.level > 0,
                            *((whole, "") if is_module else (source, alias.name)),
                            node in inside,
                        )
                    )
    return found


@cache
def uses(module):
    return {target for is_ours, target, _, _ in imports(module) if is_ours and target in TREES}


def reachable(module, step):
    seen = list(step(module))
    for each in seen:
        seen += step(each).difference(seen)
    return set(seen)


def is_within(module, package):
    return not package or f"{module}.".startswith(f"{package}.")


def test_our_modules_are_imported_by_relative_names():
    ours = ["maskahead", *LAYERS[""].split()]
    absolute = [
        (module, target) for module in TREES for is_ours, target, _, _ in imports(module) if not is_ours
    ]
    assert [(module, target) for module, target in absolute if target.split(".")[0] in ours] == []


@pytest.mark.parametrize("package", LAYERS)
def test_imports_run_one_way(package):
    ranks = {f"{package}.{part}".strip("."): rank for rank, part in enumerate(LAYERS[package].split())}

    def rank(module):
        return next((rank for part, rank in ranks.items() if is_within(module, part)), None)

    edges = [(module, target) for module in TREES if rank(module) is not None for target in uses(module)]
    assert edges
    assert [(module, target) for module, target in edges if (rank(target) or 0) > rank(module)] == []


def test_every_part_of_grammars_has_its_layer():
    parts = {module.split(".")[1] for module in TREES if module.startswith("grammars.")}
    assert parts <= set(LAYERS["grammars"].split())


def test_a_front_end_is_entered_by_its_entry():
    for front_end in FRONT_ENDS:
        outside = [module for module in TREES if not is_within(module, front_end)]
        assert [
            (each, used) for each in outside for used in uses(each) if used.startswith(f"{front_end}.")
        ] == []


def test_cycles_are_small_and_inside_a_front_end():
    reached = {module: reachable(module, uses) for module in TREES}
    cycles = {tuple(sorted(other for other in reached[each] if each in reached[other])) for each in TREES} - {
        ()
    }
    allowed = {
        cycle
        for cycle in cycles
        for front_end in FRONT_ENDS
        if all(is_within(each, front_end) for each in cycle)
    }
    assert [cycle for cycle in cycles if cycle not in allowed or len(cycle) > 3] == []


def test_an_import_inside_a_function_keeps_something_heavy_lazy():
    def eager(module):
        return {
            target for is_ours, target, _, lazy in imports(module) if is_ours and target in TREES and not lazy
        }

    def is_heavy(is_ours, target):
        if not is_ours:
            return target.split(".")[0] in HEAVY
        loaded = [each for module in (target, *reachable(target, eager)) for each in imports(module)]
        return any(is_heavy(False, name) for ours, name, _, lazy in loaded if not ours and not lazy)

    lazy = [
        (module, is_ours, target) for module in TREES for is_ours, target, _, lazy in imports(module) if lazy
    ]
    assert lazy
    assert {(module, target) for module, is_ours, target in lazy if not is_heavy(is_ours, target)} == set()


def is_private(name):
    return (
        name.startswith("_") and not name.endswith("__") and name not in ("_replace", "_fields")
    )  # a named tuple's


def test_private_names_stay_in_their_package():
    defined, used = {}, set()
    for module, (_, tree) in TREES.items():
        package = package_of(module)
        for node in ast.walk(tree):
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
                defined.setdefault(node.name, set()).add(package)
            elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                defined.setdefault(node.id, set()).add(package)
            elif isinstance(node, ast.Attribute) and is_private(node.attr):
                if isinstance(node.ctx, ast.Store) and getattr(node.value, "id", None) == "self":
                    defined.setdefault(node.attr, set()).add(package)
                elif (package, node.attr) not in OTHERS_NAMES:
                    used.add((module, node.attr))
    # A name that we define nowhere is another library's.
    faults = [
        (module, name)
        for module, name in used
        if package_of(module) not in defined.get(name, {package_of(module)})
    ]
    for module in TREES:
        taken = [
            (target, name) for is_ours, target, name, _ in imports(module) if is_ours and is_private(name)
        ]
        faults += [(module, name) for target, name in taken if package_of(target) != package_of(module)]
    assert sorted(faults) == []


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
