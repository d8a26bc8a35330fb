"""Prints the public surface as JSON: each name, and for what can be called, its parameters.

It runs in a process of its own, where the engines that are not installed are stood in for.
"""

import dataclasses
import inspect
import json
import sys
from importlib import import_module
from unittest.mock import MagicMock

import typer

import maskahead as ma
from tests.decoding import tiny

ENGINES = ["llama_cpp", "mlx", "mlx.core", "mlx_lm", "mlx_lm.tokenizer_utils", "pyarrow", "ray", "ray.data"]
ELSEWHERE = {
    "grammars.cfg": ["looks_like_gbnf", "overlapping_terminals"],
    "integrations.llama_cpp": ["LogitsProcessor"],
    "integrations.mlx_lm": ["LogitsProcessor"],
    "integrations.ray": ["generate"],
    "integrations.sglang": ["register"],
    "integrations.tensorrt_llm": ["LogitsProcessor"],
    "integrations.transformers": ["LogitsProcessor"],
    "integrations.vllm": ["register"],
}
OPERATORS = {"__call__", "__add__", "__radd__", "__or__", "__ror__", "__len__", "__enter__", "__exit__"}


def parameters(function):
    """Each as its name, its kind, and its default: None if it has none, "..." if that is not plain data."""

    def default(value):
        if value is inspect.Parameter.empty:
            return None
        return repr(value) if isinstance(value, str | int | float | tuple | None) else "..."

    listed = inspect.signature(function).parameters.values()
    return [[each.name, each.kind.name, default(each.default)] for each in listed if each.name != "self"]


def members(name, holder):
    kind = holder if isinstance(holder, type) else type(holder)
    fields = [field.name for field in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
    inherited = dir(BaseException) if issubclass(kind, BaseException) else ()
    for member in sorted({*dir(holder), *fields} - {*inherited}):
        if member in OPERATORS or not member.startswith("_"):
            value = getattr(holder, member, None)
            is_ours = inspect.isfunction(value) or inspect.ismethod(value)
            yield f"{name}.{member}", parameters(value) if is_ours else None


def names():
    sys.modules.update({name: MagicMock() for name in ENGINES})
    found = {name: getattr(ma, name) for name in ma.__all__}
    for module, listed in ELSEWHERE.items():
        found |= {f"{module}.{name}": getattr(import_module(f"maskahead.{module}"), name) for name in listed}
    made_for_users = (ma.Grammar, ma.Matcher, ma.CompiledGrammar)
    for name, value in found.items():
        has_own = inspect.isfunction(value) or inspect.isfunction(value.__init__)
        yield name, parameters(value) if has_own and value not in made_for_users else None
        if isinstance(value, type):
            yield from members(name, value)


def returned():
    """What users are handed, by classes that have no public name."""
    with ma.Generator(tiny.model(), tiny.tokenizer()) as llm:

        @ma.structured(llm)
        def ask(question) -> bool:
            """{question}"""

        (result,) = llm.generate([[5]], bool, logprobs=0)
        matcher = ma.compile(bool, llm.vocabulary).matcher()
        samples = {
            "Generator()": llm,
            "Vocabulary()": llm.vocabulary,
            "Matcher()": matcher,
            "GrammarError()": ma.GrammarError("cause"),
            "GenerationError()": ma.GenerationError(result),
            "Result.statistics": result.statistics,
            "Result.logprobs[0]": result.logprobs[0],
            "Generator.stream()[0]": next(llm.stream([5], bool)),
            "Generator.classify()[0]": llm.classify([[5]], ["a", "b"])[0],
            "Generator.statistics()": llm.statistics(),
            "Generator.statistics().time_between_tokens": llm.statistics().time_between_tokens,
            "Grammar.mismatch()": ma.regex("a").mismatch("b"),
            "MaskPool.submit()": ma.MaskPool(0).submit([matcher], llm.vocabulary.new_mask()),
            "run_job()": ma.run_job(llm, [], output=sys.stderr.buffer),
            "structured()()": ask,
        }
        for name, sample in samples.items():
            yield from members(name, sample)
    yield "json_schema().schema", None if hasattr(ma.json_schema(int), "schema") else []
    yield "tools().definitions", None if hasattr(ma.tools([parameters]), "definitions") else []


def flags():
    command = typer.main.get_command(import_module("maskahead.integrations.cli").app)
    for name, each in command.commands.items():
        for option in each.params:
            for flag in (*option.opts, *option.secondary_opts):
                yield f"maskahead {name} {flag}", None


if __name__ == "__main__":
    surface = dict([*returned(), *names(), *flags()])
    lines = (f"{json.dumps(name)}: {json.dumps(value)}" for name, value in sorted(surface.items()))
    print("{\n" + ",\n".join(lines) + "\n}")
