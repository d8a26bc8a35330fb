"""The C++ folders include each other one way, and only the bindings know Python."""

import re
from graphlib import TopologicalSorter
from pathlib import Path

CSRC = Path(__file__).parents[2] / "csrc"
LAYERS = [
    "support",
    "terminals",
    "vocab",
    "structure",
    "runtime",
    "bindings",
]  # each may include those before it
SOURCES = {path.relative_to(CSRC).as_posix(): path.read_text() for path in CSRC.rglob("*.?pp")}
INCLUDES = {name: re.findall(r'#include "(.*)"', text) for name, text in SOURCES.items()}


def layer(name):
    return LAYERS.index(re.split("[/.]", name)[0])


def test_includes_run_one_way():
    assert {layer(name) for name in SOURCES} == set(range(len(LAYERS)))
    upward = [(name, each) for name, own in INCLUDES.items() for each in own if layer(each) > layer(name)]
    assert not upward
    TopologicalSorter(INCLUDES).prepare()  # raises on a cycle


def test_only_the_bindings_know_python():
    knowing = [name for name, text in SOURCES.items() if re.search("#include <(nanobind|Python)", text)]
    assert {LAYERS[layer(name)] for name in knowing} == {"bindings"}
