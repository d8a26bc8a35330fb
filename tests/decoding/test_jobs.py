"""Wherever a job is killed, the rerun leaves each row in the file exactly once."""

import itertools
import json
import os
import subprocess
import sys
from contextlib import closing
from typing import Annotated

import pandas as pd
import pydantic
import pytest

import maskahead as ma
from maskahead.decoding.tasks.jobs import files, running
from maskahead.decoding.tasks.jobs.files import JobError
from maskahead.decoding.tasks.jobs.running import JobSummary
from tests.decoding import tiny

pytestmark = pytest.mark.filterwarnings("error::maskahead.GenerationWarning")

PROMPTS = [f"prompt {number}" for number in range(5)]
WORD = "[a-z\u2028]{1,4}"


@pytest.fixture(scope="module")
def llm():
    with ma.Generator(tiny.model(), tiny.tokenizer()) as llm:
        yield llm


@pytest.fixture
def submitted(llm, monkeypatch):
    prompts, submit = [], llm.submit
    monkeypatch.setattr(
        llm,
        "submit",
        lambda prompt, *rest, **options: prompts.append(prompt) or submit(prompt, *rest, **options),
    )
    return prompts


def test_results_are_those_of_generate(llm):
    finished = dict(ma.as_finished(llm, iter(PROMPTS), ma.regex(WORD)))
    assert [finished[index] for index in range(5)] == llm.generate(PROMPTS, ma.regex(WORD))


def test_endless_prompts_are_read_lazily_and_stopping_frees_the_rows(llm, submitted, monkeypatch):
    monkeypatch.setattr(running, "_WINDOW", 4)
    with closing(ma.as_finished(llm, map(str, itertools.count()), max_tokens=5)) as results:
        assert len(list(itertools.islice(results, 6))) == 6
    assert len(submitted) <= 10
    assert tiny.settled(llm).held_pages == 0


def test_resuming_from_any_cut(llm, submitted, tmp_path):
    path = tmp_path / "out.jsonl"
    assert ma.run_job(llm, PROMPTS, ma.regex(WORD), output=path) == JobSummary(5, 0, 0)
    whole, rows = path.read_bytes(), ma.read_job(path)
    assert len(whole.decode().splitlines()) == 5
    first_end = whole.index(b"\n")
    for cut in (0, 3, 30, first_end, first_end + 1, first_end + 2, len(whole) - 1, len(whole)):
        path.write_bytes(whole[:cut])
        kept = [json.loads(line)["index"] for line in whole[:cut].split(b"\n") if line.endswith(b"}}")]
        submitted.clear()
        assert ma.run_job(llm, PROMPTS, ma.regex(WORD), output=path).resumed == len(kept)
        assert submitted == [prompt for index, prompt in enumerate(PROMPTS) if index not in kept]
        assert ma.read_job(path) == rows


def test_failed_rows_are_recorded_and_more_prompts_may_be_added(llm, tmp_path):
    path = tmp_path / "out.jsonl"
    prompts = ["fine", "too long " * 300, 3.5]
    assert ma.run_job(llm, prompts, bool, output=path, ids=["a", "b", "\ud800"]).failed == 2
    assert ma.run_job(llm, [*prompts, "new"], bool, output=path) == JobSummary(4, 3, 2)
    rows = ma.read_job(path)
    assert [row.get("id") for row in rows] == ["a", "b", "\ud800", None]
    assert [type(row["value"]) is bool for row in rows] == [True, False, False, True]
    assert "context" in rows[1]["error"]


@pytest.mark.parametrize(
    "content",
    [
        b"my notes",
        b'{"prompt": "a"}\n',
        b'{"index": 0, "key": "x"}\n{"ind',
        b'{"index": [0, 1], "columns": ["a"], "data": [[1], [2]]}',
        b'{"index": {"0": 5, "1": 6}, "value": {"0"',
        b'{"index": 0, "value": 17}',
        b'{"index": 0, "value": 17}\r{"index": 1, "value": 18}\r',
        '{"index": 0, "value": 17}\n'.encode("utf-16-le"),
        bytes(64) + b"a disk image",
    ],
)
def test_another_file_is_left_alone(llm, content, tmp_path):
    path = tmp_path / "out.jsonl"
    path.write_bytes(content)
    with pytest.raises(JobError, match="line 1"):
        ma.run_job(llm, PROMPTS, bool, output=path)
    assert path.read_bytes() == content


def test_two_runs_cannot_share_a_file(llm, tmp_path):
    with files.opened(tmp_path / "out.jsonl"), pytest.raises(JobError, match="another run"):
        ma.run_job(llm, PROMPTS, bool, output=tmp_path / "out.jsonl")


def test_answers_that_another_grammar_gave_are_not_taken_over(llm, tmp_path):
    path = tmp_path / "out.jsonl"
    ma.run_job(llm, PROMPTS, ma.gbnf('root ::= "a" | "b"'), output=path)
    with pytest.raises(JobError, match="line 1"):
        ma.run_job(llm, PROMPTS, ma.gbnf('root ::= "c" | "d"'), output=path)


@pytest.mark.parametrize(
    "grammar",
    [ma.text(until="</think>", max_tokens=6) + ma.choice(["a", "b"]), ma.gbnf('root ::= "a" <[1]> !<[5]>')],
)
def test_a_job_whose_grammar_counts_or_names_tokens_resumes(llm, grammar, tmp_path):
    for resumed in (0, 5):
        summary = ma.run_job(llm, PROMPTS, grammar, output=tmp_path / "out.jsonl", temperature=1.0, seed=0)
        assert summary == JobSummary(5, resumed, 0)


def test_rows_cut_off_by_the_generators_end_are_done_again(llm, tmp_path, monkeypatch):
    path = tmp_path / "out.jsonl"
    closing_llm = ma.Generator(tiny.model(), tiny.tokenizer())
    submit = closing_llm.submit

    def submit_and_close(*arguments, **options):
        future = submit(*arguments, **options, min_tokens=200)
        closing_llm.close()
        return future

    monkeypatch.setattr(closing_llm, "submit", submit_and_close)
    with closing_llm, pytest.raises(RuntimeError, match="closed"):
        ma.run_job(closing_llm, PROMPTS[:1], output=path)
    assert ma.run_job(llm, PROMPTS[:1], bool, output=path) == JobSummary(1, 0, 0)


@pytest.mark.parametrize(
    ("damage", "num_kept"),
    [
        (lambda lines: b"".join(lines) + bytes(4096), 5),
        (lambda lines: b"".join(lines)[:-9] + bytes(3), 4),
        (lambda lines: b"".join(lines)[:-1] + bytes(300), 5),
        (lambda lines: bytes(512), 0),
        (lambda lines: lines[0] + lines[1][:20] + bytes(512) + lines[2][30:] + b"".join(lines[3:]), 3),
        (lambda lines: lines[0] + bytes(512) + b"".join(lines[2:]), 4),
        (lambda lines: b"".join([*lines[:2], *lines[1:], lines[0]]), 5),
        (lambda lines: b"\xef\xbb\xbf" + b"".join(lines).replace(b"\n", b"\r\n\r\n"), 5),
    ],
    ids=["zeros", "torn, zeros", "no newline, zeros", "only zeros", "hole", "lost line", "twice", "Notepad"],
)
def test_a_damaged_file_resumes_to_one_line_a_row(llm, tmp_path, damage, num_kept):
    path = tmp_path / "out.jsonl"
    ma.run_job(llm, PROMPTS, ma.regex(WORD), output=path)
    rows, lines = ma.read_job(path), [line + b"\n" for line in path.read_bytes().split(b"\n")[:-1]]
    path.write_bytes(damage(lines))
    path.chmod(0o640)
    assert len(ma.read_job(path)) == num_kept
    assert ma.run_job(llm, PROMPTS, ma.regex(WORD), output=path) == JobSummary(5, num_kept, 0)
    assert ma.read_job(path) == rows and len(list(map(json.loads, path.read_bytes().splitlines()))) == 5
    assert os.listdir(tmp_path) == ["out.jsonl"] and path.stat().st_mode & 0o777 == 0o640


def test_failed_rows_are_tried_again_when_a_setting_changes_or_on_request(llm, submitted, tmp_path):
    path, grammar = tmp_path / "out.jsonl", ma.regex("[@#]{9}|[$%&]")
    options = {"output": path, "temperature": 9.0, "seed": 1}
    failed = ma.run_job(llm, PROMPTS * 2, grammar, max_tokens=4, **options).failed
    assert 0 < failed < 10
    for retry_failed in (False, True):
        submitted.clear()
        summary = ma.run_job(llm, PROMPTS * 2, grammar, max_tokens=4, retry_failed=retry_failed, **options)
        assert (summary.failed, len(submitted)) == (failed, failed * retry_failed)
    with pytest.warns(ma.GenerationWarning, match=f"max_tokens was 4 and is now 1024 .{10 - failed} of them"):
        assert ma.run_job(llm, PROMPTS * 2, grammar, **options) == JobSummary(10, 10 - failed, 0)
    assert len(path.read_bytes().splitlines()) == 10


def test_a_failed_row_is_tried_again_with_a_mended_prompt_or_validator(llm, tmp_path):
    class Picky(pydantic.BaseModel):
        ok: bool

        @pydantic.model_validator(mode="after")
        def refuse(self):
            assert not is_strict
            return self

    @ma.structured(llm, describe=False)
    def picky(text) -> Picky: ...

    path, is_strict = tmp_path / "out.jsonl", True
    for _ in range(2):
        refused, too_long = picky.batch(["a", "long " * 300], output=path)
        assert isinstance(refused.result.error, pydantic.ValidationError)
        assert type(too_long.result.error).__name__ == "PromptTooLongError"
    is_strict = False
    assert [type(value) for value in picky.batch(["a", "short"], output=path)] == [Picky, Picky]


@pytest.mark.parametrize(
    "error", [TypeError("no"), KeyError("k"), ma.MatcherError("far"), pd.errors.MergeError("m")]
)
def test_a_stored_error_keeps_its_kind(llm, tmp_path, error):
    def prompt(text):
        raise error

    @ma.structured(llm, prompt=prompt)
    def ask(text) -> bool: ...

    (stored,) = ask.batch(["a"], output=tmp_path / "out.jsonl")
    restored = stored.result.error
    assert (type(restored).__name__, str(restored)) == (type(error).__name__, str(error))
    assert isinstance(restored, ValueError if isinstance(error, pd.errors.MergeError) else type(error))


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"temperature": 0.5}, "temperature was 0.0 and is now 0.5"),
        ({"stop": "x"}, "stop was"),
        ({"constraint": ma.regex("[a-z]+")}, "the constraint has changed"),
        ({"ids": range(5)}, "no ids"),
    ],
)
def test_good_rows_from_other_settings_are_kept_with_a_warning(llm, tmp_path, change, named):
    options = {"constraint": ma.regex("[a-z]"), "output": tmp_path / "out.jsonl"}
    ma.run_job(llm, PROMPTS, **options)
    with pytest.warns(ma.GenerationWarning, match=named):
        assert ma.run_job(llm, PROMPTS, **{**options, **change}) == JobSummary(5, 5, 0)


def test_a_models_folder_is_known_by_its_weights_however_it_is_spelled(tmp_path, monkeypatch):
    def run(name):
        with ma.Generator(name) as llm:

            @ma.structured(llm)
            def ask(text) -> bool: ...

            ask.batch(["a"], output="out.jsonl")
            return llm.statistics().requests

    monkeypatch.chdir(tmp_path)
    model = tiny.model()
    model.save_pretrained("m")
    tiny.tokenizer().save_pretrained("m")
    assert [run(name) for name in ("m", "m/", tmp_path / "m")] == [1, 0, 0]
    model.lm_head.weight.data[7, 7] += 1
    model.save_pretrained("m")
    with pytest.warns(ma.GenerationWarning, match="weights"):
        assert run("m") == 0


def test_ids_go_by_position_and_other_ids_are_refused(llm, tmp_path):
    table = pd.DataFrame({"id": [10, 11, 12], "prompt": ["c", "a", "b"]}).sort_values("prompt")
    path = tmp_path / "out.jsonl"
    ma.run_job(llm, table.prompt, bool, output=path, ids=table.id)
    assert [row["id"] for row in ma.read_job(path)] == [11, 12, 10]
    assert ma.run_job(llm, ["a", "b", "c"], bool, output=path, ids=[11, 12, 10]).resumed == 3
    with pytest.raises(JobError, match="for the id 12, and its id is now 13"):
        ma.run_job(llm, table.prompt, bool, output=path, ids=[11, 13, 10])
    with pytest.raises(TypeError, match="column of prompts"):
        ma.run_job(llm, table, bool, output=path)


KEYS = """
import dataclasses, hashlib, sys
sys.modules["tests.decoding.tiny"] = sys  # unused here, and slow to import
from maskahead.decoding.tasks.templates import Template
from tests.release.stored import GRAMMARS
words = {"alpha", "beta", "gamma", "delta", frozenset("xyz")}
Bag = dataclasses.make_dataclass("Bag", ["words"])
print(Template("{a}", ["a"]).fill({"a": [words, {"k": words}, Bag(words)]}))
del GRAMMARS["tools"], GRAMMARS["definitions"]  # they import torch, and are made of the rest
print([hashlib.md5(make().program()).hexdigest() for make, *_ in GRAMMARS.values()])
"""


def test_what_a_job_is_known_by_is_the_same_in_every_process():
    command = [sys.executable, "-c", KEYS]
    runs = [subprocess.check_output(command, env={**os.environ, "PYTHONHASHSEED": seed}) for seed in "12"]
    assert runs[0] == runs[1] and b'"alpha", "beta", "delta"' in runs[0]


def test_a_job_resumes_though_its_prompts_describe_the_schema_in_a_newer_wording(llm, tmp_path):
    grammar = ma.json_schema({"$ref": "#it", "$defs": {"it": {"$anchor": "it", "type": "null"}}})
    first, today = ([f"{grammar.describe(version)}\nWhich?"] for version in (1, None))
    assert first != today
    ma.run_job(llm, first, grammar, output=tmp_path / "job.jsonl")
    assert ma.run_job(llm, today, grammar, output=tmp_path / "job.jsonl").resumed == 1


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"source": "second"}, "although another text is now their source [^;]*$"),
        ({"quoted": False}, "constraint has changed .1 of them.; quoted was True and is now False [^;]*$"),
        ({"min_confidence": 0.1}, "min_confidence was 0.0 and is now 0.1"),
        ({"think": 4}, "think was 0 and is now 4"),
        ({"chunk_tokens": 99}, "chunk_tokens was None and is now 99"),
    ],
)
def test_a_job_notices_the_options_for_right_answers(llm, submitted, tmp_path, change, named):
    def count(first: str, second: str) -> int: ...

    rows, path = [("7", "8"), ("no number", "9")], tmp_path / "out.jsonl"
    assert ma.structured(llm, quoted=True)(count).results(rows, output=path)[0].value == 7
    assert ma.structured(llm, quoted=True, source="first")(count).batch(rows, output=path)[0] == 7
    assert len(submitted) == 2
    with pytest.warns(ma.GenerationWarning, match=named):
        again = ma.structured(llm, **{"quoted": True, **change})(count).results(rows, output=path)
    assert again[0].value == 7 and len(submitted) == 3


def test_a_quote_that_no_longer_fits_is_refused(llm, tmp_path):
    options = {"output": tmp_path / "out.jsonl", "quoted": True}
    ma.run_job(llm, ["7"], {"type": "integer"}, **options)
    with pytest.raises(JobError, match="constraint"):
        ma.run_job(llm, ["7"], {"type": "integer", "maximum": 5}, **options)


def test_a_source_that_is_missing_fails_its_own_row(llm, tmp_path):
    options = {"output": tmp_path / "out.jsonl", "quoted": True}
    assert ma.run_job(llm, ["a", "b"], int, source=[float("nan"), "7"], **options) == JobSummary(2, 0, 1)
    with pytest.raises(ValueError, match="1 sources for 2 prompts"):
        ma.run_job(llm, ["a", "b"], int, source=["7"], **options)


def test_free_text_that_was_cut_off_is_tried_again_for_a_mended_prompt(llm, tmp_path):
    options = {"output": tmp_path / "out.jsonl", "max_tokens": 2, "min_tokens": 2}
    assert [ma.run_job(llm, [prompt], **options).resumed for prompt in "aab"] == [0, 1, 0]


def test_a_validator_runs_once_for_a_new_row_and_a_row_that_it_now_refuses_can_be_retried(tmp_path):
    def check(number):
        seen.append(number)
        assert number >= least
        return number

    seen, least, path = [], 0, tmp_path / "out.jsonl"
    with tiny.scripted({"3": 0.6, "7": 0.4}) as llm:
        checked = Annotated[int, pydantic.AfterValidator(check)]
        function = ma.structured(llm, checked, prompt="{text}", retries=1)(lambda text: None)
        assert function.batch(["a"], output=path) == seen == [3]
        least = 5
        assert isinstance(function.batch(["a"], output=path)[0], ma.GenerationError)
        with pytest.warns(ma.GenerationWarning, match="was changed"):
            assert function.batch(["a"], output=path, retry_failed=True) == [7]
    assert [line["value"] for line in ma.read_job(path)] == [7]


def test_a_value_that_cannot_be_serialized_stops_no_job(tmp_path):
    class Share(pydantic.BaseModel):
        count: int

        @pydantic.computed_field
        def each(self) -> float:
            return 1 / self.count

    with tiny.scripted({'{"count": 0}': 1}) as llm:
        assert ma.run_job(llm, PROMPTS, Share, output=tmp_path / "out.jsonl").total == 5
    assert [line["text"] for line in ma.read_job(tmp_path / "out.jsonl")] == ['{"count": 0}'] * 5
