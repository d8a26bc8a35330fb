"""Wherever a job is killed, the rerun leaves each row in the file exactly once."""

import itertools
import json
from contextlib import closing

import pytest

import maskahead as ma
from maskahead.decoding.tasks import bulk
from tests.decoding import tiny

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
    monkeypatch.setattr(bulk, "_WINDOW", 4)
    with closing(ma.as_finished(llm, map(str, itertools.count()), max_tokens=5)) as results:
        assert len(list(itertools.islice(results, 6))) == 6
    assert len(submitted) <= 10
    assert tiny.settled(llm).held_pages == 0


def test_resuming_from_any_cut(llm, submitted, tmp_path):
    path = tmp_path / "out.jsonl"
    assert ma.run_job(llm, PROMPTS, ma.regex(WORD), output=path) == bulk.JobSummary(5, 0, 0)
    whole, rows = path.read_bytes(), ma.read_job(path)
    assert len(whole.decode().splitlines()) == 5
    first_end = whole.index(b"\n")
    for cut in (0, 3, 30, first_end, first_end + 1, first_end + 2, len(whole) - 1, len(whole)):
        path.write_bytes(whole[:cut])
        kept = [json.loads(line)["index"] for line in whole[:cut].split(b"\n")[:-1]]
        submitted.clear()
        assert ma.run_job(llm, PROMPTS, ma.regex(WORD), output=path).resumed == len(kept)
        assert submitted == [prompt for index, prompt in enumerate(PROMPTS) if index not in kept]
        assert ma.read_job(path) == rows


def test_failed_rows_are_recorded_and_more_prompts_may_be_added(llm, tmp_path):
    path = tmp_path / "out.jsonl"
    prompts = ["fine", "too long " * 300, 3.5]
    assert ma.run_job(llm, prompts, bool, output=path, ids=["a", "b", "\ud800"]).failed == 2
    assert ma.run_job(llm, [*prompts, "new"], bool, output=path) == bulk.JobSummary(4, 3, 2)
    rows = ma.read_job(path)
    assert [row.get("id") for row in rows] == ["a", "b", "\ud800", None]
    assert [type(row["value"]) is bool for row in rows] == [True, False, False, True]
    assert "context" in rows[1]["error"]


@pytest.mark.parametrize("content", [b"my notes", b'{"prompt": "a"}\n', b'{"index": 0, "key": "x"}\n{"ind'])
def test_another_file_is_left_alone(llm, content, tmp_path):
    path = tmp_path / "out.jsonl"
    path.write_bytes(content)
    with pytest.raises(bulk.JobError, match="line 1"):
        ma.run_job(llm, PROMPTS, bool, output=path)
    assert path.read_bytes() == content


def test_two_runs_cannot_share_a_file(llm, tmp_path):
    with bulk._locked(tmp_path / "out.jsonl"), pytest.raises(bulk.JobError, match="another run"):
        ma.run_job(llm, PROMPTS, bool, output=tmp_path / "out.jsonl")


def test_answers_that_another_grammar_gave_are_not_taken_over(llm, tmp_path):
    path = tmp_path / "out.jsonl"
    ma.run_job(llm, PROMPTS, ma.gbnf('root ::= "a" | "b"'), output=path)
    with pytest.raises(bulk.JobError, match="line 1"):
        ma.run_job(llm, PROMPTS, ma.gbnf('root ::= "c" | "d"'), output=path)


@pytest.mark.parametrize(
    "grammar",
    [ma.text(until="</think>", max_tokens=6) + ma.choice(["a", "b"]), ma.gbnf('root ::= "a" <[1]> !<[5]>')],
)
def test_a_job_whose_grammar_counts_or_names_tokens_resumes(llm, grammar, tmp_path):
    for resumed in (0, 5):
        summary = ma.run_job(llm, PROMPTS, grammar, output=tmp_path / "out.jsonl", temperature=1.0, seed=0)
        assert summary == bulk.JobSummary(5, resumed, 0)


def test_rows_cut_off_by_the_generators_end_are_done_again(llm, tmp_path, monkeypatch):
    path = tmp_path / "out.jsonl"
    closing_llm = ma.Generator(tiny.model(), tiny.tokenizer())
    submit = closing_llm.submit

    def submit_and_close(*arguments, **options):
        with closing_llm._loop._changed:  # so that no step runs in between
            future = submit(*arguments, **options)
            closing_llm._loop._refusal = "the generator is closed"
        return future

    monkeypatch.setattr(closing_llm, "submit", submit_and_close)
    with closing_llm, pytest.raises(RuntimeError, match="closed"):
        ma.run_job(closing_llm, PROMPTS[:1], bool, output=path)
    assert ma.run_job(llm, PROMPTS[:1], bool, output=path) == bulk.JobSummary(1, 0, 0)


def test_a_job_resumes_though_its_prompts_describe_the_schema_in_a_newer_wording(llm, tmp_path):
    grammar = ma.json_schema({"$ref": "#it", "$defs": {"it": {"$anchor": "it", "type": "null"}}})
    first, today = ([f"{grammar.describe(version)}\nWhich?"] for version in (1, None))
    assert first != today
    ma.run_job(llm, first, grammar, output=tmp_path / "job.jsonl")
    assert ma.run_job(llm, today, grammar, output=tmp_path / "job.jsonl").resumed == 1
