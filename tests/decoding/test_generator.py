"""The engine's promises: the same tokens however a request is scheduled, and one failure hurts no other."""

import gc
import json
import random
import re
import subprocess
import sys
import threading
import time
import types
import weakref
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from pathlib import Path
from typing import Annotated

import jsonschema
import pydantic
import pytest
import torch

import maskahead as ma
from maskahead.decoding.engine import step
from maskahead.decoding.engine.pages import PAGE_SIZE
from maskahead.decoding.prompts import PromptTooLongError
from maskahead.grammars import turns
from tests.decoding import gguf_files, tiny

PAGE_BYTES = PAGE_SIZE * 2 * 2 * 2 * 8 * 4  # layers, keys and values, heads, width, float32
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture(scope="module")
def model():
    return tiny.model()


@pytest.fixture(scope="module", params=["torch", "llama.cpp"])
def load(request, tmp_path_factory):
    """Makes a generator of a torch model, on each runner."""
    if request.param == "torch":
        return lambda model, **options: ma.Generator(model, tiny.tokenizer(), **options)
    pytest.importorskip("llama_cpp")
    return partial(gguf_files.generator, tmp_path_factory.mktemp("gguf"))


@pytest.fixture(scope="module")
def llm(load, model):
    with load(model) as generator:
        yield generator


def mixed_requests():
    shared = tiny.prompts(1, seed=9)[0][:1] * 3 + list(range(40, 75))
    prompts = tiny.prompts(6) + [shared + tail for tail in tiny.prompts(6, seed=1, longest=9)]
    constraints = [
        tiny.SCHEMA,
        None,
        ma.regex(r"(the quick brown fox |[0-9]{2} )+"),
        ma.choice(["low", "lazy dog"]),
    ]
    options = [
        {},
        {"temperature": 1.0, "top_p": 0.9},
        {"temperature": 0.7, "repetition_penalty": 1.3, "frequency_penalty": 0.2, "min_tokens": 5},
        {"temperature": 1.0, "logprobs": 2},
        {"temperature": 1.0, "at_limit": "close"},
    ]
    return [
        (prompt, constraints[index % 4], {"max_tokens": 48, "seed": index, **options[index % 5]})
        for index, prompt in enumerate(prompts * 2)
    ]


def run_together(llm, requests):
    with llm._loop._changed:  # holds the loop, so that all join in one step
        futures = [llm.submit(prompt, constraint, **options) for prompt, constraint, options in requests]
    return [future.result() for future in futures]


@pytest.fixture(scope="module")
def alone(model):
    with ma.Generator(model, tiny.tokenizer(), overlap=False, draft=False) as llm:
        return [llm.submit(prompt, each, **options).result() for prompt, each, options in mixed_requests()]


SETUPS = {
    "batched": lambda: {},
    "serial": lambda: {"overlap": False},
    "chunked": lambda: {"max_step_tokens": 7, "max_sequences": 5},
    "preempted": lambda: {"cache_bytes": 12 * PAGE_BYTES},
    "late": lambda: {"device": tiny.LaggingDevice()},
    "sometimes late": lambda: {"device": tiny.LaggingDevice(0.5), "max_step_tokens": 11},
    "late and preempted": lambda: {"device": tiny.LaggingDevice(), "cache_bytes": 12 * PAGE_BYTES},
    "late and serial": lambda: {"device": tiny.LaggingDevice(), "overlap": False},
    "undrafted": lambda: {"draft": False},
    "lookup": lambda: {"draft": "lookup"},
    "good draft": lambda: {"draft": tiny.model(), "device": tiny.LaggingDevice()},
    "bad draft, preempted": lambda: {"draft": tiny.model(seed=1), "cache_bytes": 24 * PAGE_BYTES},
}


@pytest.mark.parametrize("setup", SETUPS)
def test_scheduling_changes_no_token(load, model, alone, setup):
    with load(model, **SETUPS[setup]()) as llm:
        results = run_together(llm, mixed_requests())
        statistics = tiny.settled(llm)
    assert [(r.tokens, r.finish_reason) for r in results] == [(r.tokens, r.finish_reason) for r in alone]
    for result, expected in zip(results, alone, strict=True):
        assert result.finish_reason != "error"
        if expected.logprobs is not None:
            assert [entry.token for entry in result.logprobs] == result.tokens
            logprobs = [entry.logprob for entry in expected.logprobs]
            assert [entry.logprob for entry in result.logprobs] == pytest.approx(logprobs, abs=1e-3)
    assert statistics.jumped_tokens > 0
    assert (statistics.preemptions > 0) == ("preempted" in setup)
    if setup == "good draft":
        assert statistics.accepted_draft_tokens > statistics.drafted_tokens / 2
    if setup == "lookup":
        assert statistics.accepted_draft_tokens > 0


def test_speculation_without_jumps_changes_no_token(load, model):
    requests = [*mixed_requests()[:8], ([5, 6], ma.regex("(xyz){6}"), {})]
    outputs = []
    for draft in (False, "lookup", model):
        with load(model, draft=draft, jump_forward=False) as llm:
            outputs.append([(r.tokens, r.finish_reason) for r in run_together(llm, requests)])
            assert (tiny.settled(llm).accepted_draft_tokens > 0) == (draft is not False)
    assert outputs[0] == outputs[1] == outputs[2]


@needs_cuda
@pytest.mark.parametrize("overlap", [True, False])
def test_cuda_gives_the_same_tokens(alone, overlap):
    with ma.Generator(tiny.model().cuda(), tiny.tokenizer(), overlap=overlap) as llm:
        assert [result.tokens for result in run_together(llm, mixed_requests())] == [r.tokens for r in alone]


@needs_cuda
def test_cuda_steps_make_no_synchronizing_call():
    with ma.Generator(tiny.model().cuda(), tiny.tokenizer()) as llm:
        run_together(llm, mixed_requests())  # builds the kernels
        torch.cuda.set_sync_debug_mode("error")
        try:
            results = run_together(llm, mixed_requests())
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert [result.error for result in results if result.finish_reason == "error"] == []


@pytest.mark.parametrize("options", [{}, {"repetition_penalty": 1.5}])
def test_greedy_output_equals_transformers(llm, model, options):
    prompts = tiny.prompts(8, longest=200)
    expected = [tiny.greedy(model, prompt, 20, **options) for prompt in prompts]
    assert [result.tokens for result in llm.generate(prompts, max_tokens=20, **options)] == expected


@pytest.mark.parametrize("jump_forward", [True, False])
def test_whatever_finishes_is_valid(load, model, jump_forward):
    with load(model, jump_forward=jump_forward) as llm:
        results = llm.generate(tiny.prompts(16), tiny.SCHEMA, temperature=1.5, seed=0)
        assert (llm.statistics().jumped_tokens > 0) == jump_forward
    for result in results:
        assert (result.finish_reason, result.error, result.tokens[-1]) == ("stop", None, tiny.STOP)
        assert result.value == json.loads(result.text)
        jsonschema.validate(result.value, tiny.SCHEMA)


def test_a_shared_prefix_is_computed_once_within_a_batch(load, model):
    prompts = [[*range(100, 164), 5 + index] for index in range(6)]
    with load(model) as llm:
        results = llm.generate(prompts, max_tokens=4)
        assert llm.statistics().steps == 4
    assert [result.statistics.cached_tokens for result in results] == [0, 64, 64, 64, 64, 64]
    assert [result.tokens for result in results] == [tiny.greedy(model, prompt, 4) for prompt in prompts]


def test_a_prefix_that_ends_inside_a_page_is_reused_to_the_token(load, model):
    shared = list(range(100, 121))
    first = [*shared, 7, 8, 9]
    prompts = [first, first, first + tiny.greedy(model, first, 4), [*shared, 7, 5], [*shared[:3], 6]]
    with load(model) as llm:
        results = [llm.generate([prompt], max_tokens=4)[0] for prompt in prompts]
    assert [result.statistics.cached_tokens for result in results] == [0, 23, 27, 22, 3]
    assert [result.tokens for result in results] == [tiny.greedy(model, prompt, 4) for prompt in prompts]


def test_the_callers_model_is_left_as_it_was():
    model = tiny.model().train()
    implementation = model.config._attn_implementation
    ma.Generator(model, tiny.tokenizer()).generate([[5]], max_tokens=2)
    assert (model.config._attn_implementation, model.training) == (implementation, True)


BAD_TOKEN = 305


def poisoned_model():
    model = tiny.model()
    model.get_input_embeddings().weight.data[BAD_TOKEN] = float("nan")
    return model


def raising_model():
    def refuse(module, inputs):
        if (inputs[0] == BAD_TOKEN).sum() >= 3:
            raise RuntimeError("out of memory")

    model = tiny.model()
    model.get_input_embeddings().register_forward_pre_hook(refuse)
    return model


@pytest.mark.parametrize("device", [lambda: None, tiny.LaggingDevice], ids=["cpu", "late"])
@pytest.mark.parametrize(("make", "cause"), [(poisoned_model, "NaN"), (raising_model, "out of memory")])
def test_a_row_that_breaks_the_model_fails_alone(llm, make, cause, device):
    shared = list(range(100, 135))
    good = [[*shared, 7], [*shared, 8], *tiny.prompts(3)]
    grammar = ma.regex("[a-z]{12}")
    expected = [result.tokens for result in llm.generate(good, grammar)]
    with ma.Generator(make(), tiny.tokenizer(), device=device()) as broken:
        assert broken.fallback_reason is None
        first, *rest = broken.generate([shared + [BAD_TOKEN] * 3, *good], grammar)
        assert (first.finish_reason, first.value) == ("error", None) and cause in str(first.error)
        assert [result.tokens for result in rest] == expected
        assert [result.tokens for result in broken.generate(good, grammar)] == expected
        tiny.settled(broken)


class Even(pydantic.BaseModel):
    flag: bool

    @pydantic.field_validator("flag")
    @classmethod
    def refuse(cls, value):
        raise ValueError("never good enough")


@pytest.mark.parametrize(
    ("prompt", "constraint", "cause"),
    [
        ([5] * 256, None, "256 tokens"),
        ([], None, "empty"),
        ([5, 9999], None, "9999 is out of range"),
        (None, None, "not NoneType"),
        (["a", "b"], None, "token ids, or messages"),
        ("\ud800", None, "surrogate"),
        ([5], {"type": "strnig"}, "strnig"),
        ([5], {"type": "integer", "minimum": 2, "maximum": 1}, "unsatisfiable"),
        ([5], {"type": "strnig", "description": "big " * 2000}, "strnig"),
        ([5], {"type": "string", "minLength": 900}, "cut off by max_tokens"),
        ([5] * 250, {"type": "string", "minLength": 900}, "cut off by the context"),
        ([5], Even, "never good enough"),
    ],
)
def test_a_bad_request_fails_alone(llm, prompt, constraint, cause):
    before, bad, after = llm.generate([[6], prompt, [7]], [bool, constraint, bool], max_tokens=30)
    assert cause in str(bad.error) and bad.value is None
    assert isinstance(before.value, bool) and isinstance(after.value, bool)
    if constraint is Even:
        assert set(json.loads(bad.text)) == {"flag"}


@pytest.mark.parametrize(
    ("call", "error", "cause"),
    [
        (lambda llm: llm.generate("hello"), TypeError, "in a list"),
        (lambda llm: llm.generate([5, 6]), TypeError, "in a list"),
        (lambda llm: llm.generate([{"role": "user", "content": "a"}]), TypeError, "in a list"),
        (lambda llm: llm.generate(["a"], "[a-z]+"), TypeError, "ma.regex"),
        (lambda llm: ma.as_finished(llm, [{"role": "user", "content": "a"}]), TypeError, "in a list"),
        (lambda llm: llm.generate(["a"], re.compile("a")), TypeError, "ma.regex"),
        (lambda llm: llm.generate(["a"], ["yes", "no"]), TypeError, "ma.choice"),
        (lambda llm: llm.generate(["a"], [int, int]), ValueError, "2 constraints for 1"),
        (lambda llm: llm.generate(["a"], {"type": "strnig"}), ma.GrammarError, "strnig"),
        (lambda llm: llm.generate(["a"], max_new_tokens=3), TypeError, "max_tokens"),
        (lambda llm: llm.generate(["a"], max_tokens=0), ValueError, "max_tokens"),
        (lambda llm: llm.generate(["a"], temperature=float("nan")), ValueError, "temperature"),
        (lambda llm: llm.generate(["a"], top_p=1.5), ValueError, "top_p"),
        (lambda llm: llm.generate(["a"], n=0), ValueError, "n must"),
        (lambda llm: llm.submit("a", stop=[""]), ValueError, "stop"),
        (lambda llm: llm.stream("a", at_limit="cut"), ValueError, "at_limit"),
        (lambda llm: llm.classify(["a"], "spam"), ValueError, "labels"),
        (lambda llm: llm.classify(["a"], ma.choice(["x", "y"])), ValueError, "labels"),
        (lambda llm: ma.Generator("./model", dtype="fp16"), ValueError, "float16"),
        (lambda llm: llm.classify(["a"], ["x", "x"]), ValueError, "different"),
    ],
)
def test_a_mistake_in_the_call_raises(llm, call, error, cause):
    with pytest.raises(error, match=cause):
        call(llm)


def test_an_empty_batch(llm):
    assert llm.generate([], int, progress=True) == []


def test_a_progress_bar_shows_on_a_terminal(llm, monkeypatch, capsys):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    assert [result.error for result in llm.generate([[5], [6]], bool, progress=True)] == [None, None]
    assert "Generating" in capsys.readouterr().err


def test_a_big_schema_compiles_in_another_process(llm):
    schema = {**tiny.SCHEMA, "description": "long " * 2000, "maxproperties": 9}
    with pytest.warns(ma.SchemaWarning, match="maxproperties"):
        big, small = llm.generate([[5], [5]], [schema, tiny.SCHEMA])
    assert big.value == small.value and big.error is None
    (process,) = [worker._process for worker in llm._compiler._workers if worker._process]
    process.kill()
    process.wait()
    assert llm.submit([5], {**tiny.SCHEMA, "title": "long " * 2000}).result().value == small.value


@pytest.mark.parametrize("device", [lambda: None, lambda: tiny.LaggingDevice(0.3)], ids=["cpu", "late"])
def test_no_page_is_lost_after_a_thousand_mixed_requests(load, device):
    llm = load(poisoned_model(), cache_bytes=60 * PAGE_BYTES, device=device())
    constraints = [None, None, tiny.SCHEMA, int, {"type": "strnig"}, ma.choice(["a", "bc"])]

    def client(seed):
        rng, futures = random.Random(seed), []
        for prompt in tiny.prompts(250, seed, longest=20):
            prompt = list(range(50, 50 + rng.choice([0, 20, 40, 250]))) + prompt
            prompt += [BAD_TOKEN] * (rng.random() < 0.03)
            futures.append(llm.submit(prompt, rng.choice(constraints), max_tokens=rng.randint(1, 24)))
            if rng.random() < 0.4:
                rng.choice(futures[-12:]).cancel()
            if len(futures) > 12:
                wait([futures[-12]])
        return futures

    with llm, ThreadPoolExecutor(4) as clients:
        futures = [future for batch in clients.map(client, range(4)) for future in batch]
        assert not wait(futures, timeout=60).not_done
        statistics = tiny.settled(llm)
    assert (statistics.held_pages, statistics.free_pages + statistics.cached_pages) == (0, 60)
    assert any(future.cancelled() for future in futures)
    reasons = {future.result().finish_reason for future in futures if not future.cancelled()}
    assert reasons == {"stop", "length", "error"}


def test_closing_fails_what_is_unfinished():
    model, entered = tiny.model(), threading.Event()
    llm = ma.Generator(model, tiny.tokenizer(), max_sequences=1)
    # Left alone, the two requests would take 20 seconds and finish.
    model.model.norm.register_forward_hook(lambda *_: (entered.set(), time.sleep(0.05), None)[-1])
    running, waiting = (llm.submit([5], min_tokens=200, max_tokens=200) for _ in range(2))
    entered.wait()
    llm.close()
    for result in (running.result(), waiting.result()):
        assert result.finish_reason == "error" and "closed" in str(result.error) and len(result.tokens) < 200
    with pytest.raises(RuntimeError, match="closed"):
        llm.generate(["a"])


@pytest.mark.parametrize("from_another_thread", [False, True])
def test_any_number_of_validators_may_call_the_generator(llm, from_another_thread):
    def ask():
        return llm.submit([5], bool).result().value

    class Nested(pydantic.BaseModel):
        flag: bool

        @pydantic.field_validator("flag")
        @classmethod
        def replace(cls, value):
            with ThreadPoolExecutor(1) as other:
                return ("inner", other.submit(ask).result() if from_another_thread else ask())

    futures = [llm.submit([5], Nested) for _ in range(100)]
    assert {future.result(timeout=60).value.flag for future in futures} == {("inner", ask())}


def test_validators_may_call_the_generator_as_their_own_caller(llm):
    def ask(flag):
        return ("inner", llm.submit([5], bool, caller="ann").result(timeout=60).value)

    checked = Annotated[bool, pydantic.AfterValidator(ask)]
    futures = [llm.submit([5], checked, caller="ann") for _ in range(100)]
    assert {future.result().value for future in futures} == {ask(True)}


def test_a_single_call_takes_the_next_free_seat_ahead_of_a_long_job(load, model):
    with load(model, max_sequences=4) as llm:
        order = []
        with llm._loop._changed:
            job = [llm.submit([5], max_tokens=6, min_tokens=6, caller="job") for _ in range(40)]
            seat = llm._loop.engine.seats.seat
            llm._loop.engine.seats.seat = lambda sequence: (order.append(sequence.caller), seat(sequence))
            singles = [llm.submit([6], max_tokens=6, min_tokens=6, caller=name) for name in "abcde"]
        wait([*job, *singles])
    assert order[:7] == ["job", *"abcde", "job"]


def test_a_slow_mask_holds_up_no_other_row_and_changes_no_token(load, model):
    ambiguous = ma.lark('start: e\ne: e "+" e | e "*" e | W | e e\nW: /[a-z]+/')
    requests = [([5], ambiguous, {"min_tokens": 60, "max_tokens": 60}), ([6], tiny.SCHEMA, {})]
    outputs = []
    for options in ({"overlap": False}, {}, {"device": tiny.LaggingDevice()}, {"draft": "lookup"}):
        with load(model, **options) as llm, pytest.MonkeyPatch.context() as patch:
            patch.setattr(step, "_MAX_PATIENCE_SECONDS", 1e-6)  # so that most rows are late, at any stage
            llm._loop.engine.lookahead.patience_seconds = 1e-6
            outputs.append([result.tokens for result in run_together(llm, requests + mixed_requests())])
            assert tiny.settled(llm).held_pages == 0
    assert outputs[0] == outputs[1] == outputs[2] == outputs[3]


@pytest.mark.parametrize(
    "make",
    [
        lambda names: ma.lark(
            "start: " + " ".join(names) + "".join(f'\n{name}: "{name}"?' for name in names)
        ),
        lambda names: ma.gbnf(
            "root ::= " + " ".join(names) + "".join(f'\n{name} ::= "{name}"?' for name in names)
        ),
        lambda names: ma.json_schema(pydantic.create_model("Wide", **dict.fromkeys(names, (int, 0)))),
    ],
    ids=["lark", "gbnf", "type"],
)
def test_compiling_gives_way_only_while_a_model_steps(make, monkeypatch):
    model, entered, go_on, pauses = tiny.model(), threading.Event(), threading.Event(), []
    monkeypatch.setattr(
        turns, "time", types.SimpleNamespace(perf_counter=time.perf_counter, sleep=pauses.append)
    )
    monkeypatch.setattr(turns, "stepping", set())
    with ma.Generator(model, tiny.tokenizer()) as llm:
        make([f"idle{number}" for number in range(100)])
        assert not pauses
        model.model.norm.register_forward_hook(lambda *_: (entered.set(), go_on.wait(), None)[-1])
        llm.submit([5], max_tokens=1)
        entered.wait()
        make([f"busy{number}" for number in range(100)])
        go_on.set()
    assert pauses and sys.gettrace() is None


def test_one_seed_gives_each_prompt_its_own_luck(llm):
    results = llm.generate([[5, token] for token in range(10, 70)], max_tokens=1, temperature=50.0, seed=1)
    assert len({result.tokens[0] for result in results}) > 40


def test_a_huge_prompt_is_refused_before_it_has_been_tokenized(llm, monkeypatch):
    sizes, encode = [], llm._encoder._encode
    monkeypatch.setattr(
        llm._encoder, "_encode", lambda text, **options: sizes.append(len(text)) or encode(text, **options)
    )
    for prompt in ("word " * 2_000_000, [{"role": "user", "content": "ab" * 2**25 + "c"}], [5] * 10**6):
        assert isinstance(llm.generate([prompt])[0].error, PromptTooLongError)
    assert sum(sizes) < 100_000


def test_a_generator_that_nobody_holds_is_freed(load, model):
    llm = load(model)
    future = llm.submit([5], bool)
    future.result()
    runner, thread = weakref.ref(llm._loop.engine.runner), llm._loop._thread
    del llm
    thread.join()
    gc.collect()
    assert runner() is None and future.result().error is None


def test_a_thread_may_outlive_the_main_one_and_exit_waits_for_no_queued_work():
    script = """
import threading, maskahead as ma
from tests.decoding import tiny
llm = ma.Generator(tiny.model(), tiny.tokenizer())

def afterwards():
    threading.main_thread().join()
    print(llm.submit([5], {"type": "boolean", "description": "long " * 2000}).result().finish_reason)
    futures = [llm.submit([5], min_tokens=200) for _ in range(500)]
    for number in range(500):  # minutes of work
        bounds = {f"{number}-{key}": {"type": "integer", "minimum": key} for key in range(999)}
        llm.submit([5], {"properties": bounds})
    next(llm.stream([5], ma.choice(["a"])))

threading.Thread(target=afterwards).start()
"""
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=Path(__file__).parents[2], capture_output=True, timeout=120
    )
    assert (done.returncode, done.stdout, b"Traceback" in done.stderr) == (0, b"stop\n", False), (
        done.stderr.decode()
    )
