"""A program written against a release still runs, and what it stored still opens."""

import json
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import maskahead as ma
from tests.release import stored

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/surface.json"))
POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")

each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)


def breaks(released, present):
    """How a call that suited the released parameters could fail or change under the present ones."""
    now = {name: (place, kind, default) for place, (name, kind, default) in enumerate(present)}
    for place, (name, kind, default) in enumerate(released):
        if kind.startswith("VAR_"):
            if kind not in [each[1] for each in present]:
                yield f"*{name} is gone"
        elif name not in now:
            yield f"{name} is gone"
        elif kind in POSITIONAL and now[name][:2] not in [(place, kind), (place, POSITIONAL[1])]:
            yield f"{name} has moved"
        elif default is not None and now[name][2] != default:
            yield f"the default of {name} has changed"
    for name, kind, default in present:
        if default is None and not kind.startswith("VAR_") and name not in [each[0] for each in released]:
            yield f"{name} is new and required"


@each_release
def test_public_names_and_signatures_are_kept(release):
    command = [sys.executable, "-m", "tests.release.surface"]
    run = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    released, present = json.loads((release / "surface.json").read_text()), json.loads(run.stdout)
    assert sorted(released.keys() - present.keys()) == []
    found = {name: list(breaks(listed, present[name] or [])) for name, listed in released.items() if listed}
    assert {name: faults for name, faults in found.items() if faults} == {}


@each_release
@pytest.mark.parametrize("name", stored.GRAMMARS)
def test_a_pickled_grammar_loads(release, name):
    _, fitting, value, misfit = stored.GRAMMARS[name]
    grammar = pickle.loads((release / "grammars" / f"{name.replace(' ', '-')}.pickle").read_bytes())
    assert grammar.matches(fitting) and not grammar.matches(misfit)
    assert grammar.parse(fitting) == value


@pytest.fixture(scope="module")
def llm():
    with stored.generator() as generator:
        yield generator


@each_release
@pytest.mark.parametrize("name", stored.JOBS)
def test_a_job_file_resumes_whole_and_only_for_its_prompts(release, name, llm, tmp_path):
    path = Path(shutil.copy(release / "jobs" / f"{name}.jsonl", tmp_path))
    lines = sorted(map(json.loads, path.read_bytes().splitlines()), key=lambda row: row["index"])
    assert ma.read_job(path) == lines
    with pytest.raises(ValueError, match="another prompt"):
        stored.run_job(llm, name, path, ["other", *stored.PROMPTS[1:]])
    assert stored.run_job(llm, name, path).resumed == len(lines) == len(stored.PROMPTS)
    assert ma.read_job(path) == lines


@each_release
def test_a_decorators_job_file_resumes_whole_and_only_for_its_inputs(release, llm, tmp_path):
    path = Path(shutil.copy(release / "jobs" / "decorator.jsonl", tmp_path))
    values = [stored.Parcel.model_validate_json(row["text"]) for row in ma.read_job(path)]
    with pytest.raises(ValueError, match="another prompt"):
        stored.run_batch(llm, path, stored.NOTES[::-1])
    llm.statistics(reset=True)
    assert stored.run_batch(llm, path) == values
    assert llm.statistics().requests == 0


def test_a_job_from_before_a_class_level_json_schema_extra_was_enforced_resumes(llm, tmp_path, monkeypatch):
    class Parcel(stored.Parcel, json_schema_extra={"required": ["grams"]}):
        """What was sent."""

    path = Path(shutil.copy(Path(__file__).parent / "a1118a6" / "jobs" / "decorator.jsonl", tmp_path))
    monkeypatch.setattr(stored, "Parcel", Parcel)
    texts = [row["text"] for row in ma.read_job(path)]
    assert not all(map(ma.json_schema(Parcel).matches, texts))
    assert stored.run_batch(llm, path) == list(map(Parcel.model_validate_json, texts))
