"""The current vLLM release, with its real front end, scheduler and manager over a stub executor."""

import asyncio
import json
import os
import subprocess
import sys
import threading
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import torch

from tests.engines import environment

environment.use(environment.VLLM_IN_PROCESS)

from vllm import SamplingParams
from vllm.exceptions import VLLMValidationError
from vllm.sampling_params import StructuredOutputsParams
from vllm.v1.engine.async_llm import AsyncLLM
from vllm.v1.structured_output import StructuredOutputManager
from vllm.v1.worker.gpu.sample.logits_processor.interface import LogitsContext
from vllm.v1.worker.gpu.sample.logits_processor.loader import build_custom_logits_processors

import maskahead as ma
from maskahead.integrations.constraints import JsonStyle, RequestCompiler
from maskahead.integrations.vllm import internals
from tests.engines import cases
from tests.engines.stub_executor import engine_core, stub_llm

PROCESSOR = "maskahead.integrations.vllm:LogitsProcessor"
MODES = {
    "sync": {"async_scheduling": False},
    "async": {"async_scheduling": True},
    "speculative": {
        "async_scheduling": False,
        "speculative_config": {"method": "ngram", "num_speculative_tokens": 3, "prompt_lookup_max": 3},
    },
}


@pytest.fixture(scope="module", params=MODES)
def llm(request):
    return stub_llm(max_num_seqs=256, **MODES[request.param])


@pytest.fixture(scope="module")
def compact_llm():
    settings = {"backend": "guidance", "disable_any_whitespace": True, "disable_additional_properties": True}
    return stub_llm(structured_outputs_config=settings, logits_processors=[PROCESSOR])


def constrained(**constraint):
    return SamplingParams(max_tokens=400, structured_outputs=StructuredOutputsParams(**constraint))


def generate(llm, params, prompt="Go"):
    outputs = llm.generate([prompt] * len(params), params, use_tqdm=False)
    return [output.outputs[0] for output in outputs]


def test_every_kind_of_request_in_one_batch(llm):
    tag = {"type": "tag", "begin": "<call>", "end": "</call>"}
    tag["content"] = {"type": "json_schema", "json_schema": cases.PERSON}
    others = [
        constrained(regex=cases.PHONE),
        constrained(choice=["yes", "no"]),
        constrained(grammar=cases.GBNF),
        constrained(grammar=cases.LARK),
        constrained(structural_tag=json.dumps({"type": "structural_tag", "format": tag})),
        SamplingParams(max_tokens=20),
    ]
    phone, answer, gbnf, lark, call, free, *values = generate(
        llm, others + [constrained(json=schema) for schema in cases.SCHEMAS]
    )
    cases.assert_phone(phone.text)
    assert answer.text in ("yes", "no")
    assert gbnf.text in cases.QUERIES and lark.text in cases.QUERIES
    cases.assert_valid(call.text.removeprefix("<call>").removesuffix("</call>"), cases.PERSON)
    assert free.finish_reason == "length"
    for value, schema in zip(values, cases.SCHEMAS, strict=True):
        assert value.finish_reason == "stop"
        cases.assert_valid(value.text, schema)
    core = engine_core(llm)
    assert list(core.structured_output_manager.backends) == ["maskahead"]
    if core.vllm_config.speculative_config:
        assert core.model_executor.num_accepted_drafts > 0 < core.model_executor.num_rejected_drafts


def test_a_large_batch_that_shares_its_params(llm):
    for output in generate(llm, [constrained(regex=cases.PHONE)] * 200):
        cases.assert_phone(output.text)


def test_a_valid_text_is_written_unchanged_up_to_the_requests_stop_token(llm):
    tokenizer, text = llm.get_tokenizer(), '{\n  "any": ["object", 1e-06]\n}'
    engine_core(llm).model_executor.script = {700: [*tokenizer.encode(text), 5]}
    params = SamplingParams(
        max_tokens=99, stop_token_ids=[5], structured_outputs=StructuredOutputsParams(json_object=True)
    )
    (output,) = generate(llm, [params], {"prompt_token_ids": [700]})
    assert (output.text, output.stop_reason) == (text, 5)


@pytest.mark.parametrize("mode", MODES)
def test_masks_begin_when_reasoning_ends(mode, tmp_path):
    from transformers import AutoConfig, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(cases.MODEL)
    tokenizer.add_tokens(["<think>", "</think>"])
    tokenizer.save_pretrained(tmp_path)
    AutoConfig.from_pretrained(cases.MODEL, vocab_size=len(tokenizer) + 30).save_pretrained(tmp_path)
    llm = stub_llm(str(tmp_path), reasoning_parser="deepseek_r1", **MODES[mode])
    thought = "<think>Let me see, who was it?</think>"
    engine_core(llm).model_executor.script = {700: tokenizer.encode(thought + "Not a number")}
    for output in generate(llm, [constrained(regex=cases.PHONE)] * 2, {"prompt_token_ids": [700]}):
        assert output.text.startswith(thought)
        cases.assert_phone(output.text.removeprefix(thought))


@pytest.mark.parametrize(
    ("constraint", "message"),
    [
        ({"json": cases.MALFORMED}, "/properties/age/type"),
        ({"json": {"type": "integer", "minimum": 2, "maximum": 1}}, "unsatisfiable"),
        ({"json": " "}, "maskahead"),
        ({"json": "[" * 5000}, "maskahead"),
        ({"regex": r"(a)\1"}, "maskahead"),
        ({"regex": "a\0"}, "NUL"),
        ({"choice": []}, "maskahead"),
        ({"grammar": "root ::= missing"}, "missing"),
        ({"structural_tag": "{}"}, "maskahead"),
        ({"json_object": False}, "must be True"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_refusals_are_client_errors(compact_llm, constraint, message):
    with pytest.raises(VLLMValidationError, match=message):
        generate(compact_llm, [constrained(**constraint)])


def test_the_engines_json_settings_apply(compact_llm):
    schema = {"type": "object", "properties": {"ok": {"const": [True, None]}}, "required": ["ok"]}
    assert {output.text for output in generate(compact_llm, [constrained(json=schema)] * 8)} == {
        '{"ok":[true,null]}'
    }


def test_a_matcher_that_hits_a_limit_fails_only_its_request(llm, monkeypatch):
    backend = engine_core(llm).structured_output_manager.backends["maskahead"]
    compile_grammar = backend.compile_grammar

    def hit_limit(token):
        raise ma.MatcherError("max_states was exceeded")

    def compile_with_a_fault(request_type, text, **options):
        grammar = compile_grammar(request_type, text, **options)
        if text == "a+":
            grammar.follower.matcher.accept = hit_limit
        return grammar

    monkeypatch.setattr(backend, "compile_grammar", compile_with_a_fault)
    failed, healthy = generate(llm, [constrained(regex="a+"), constrained(regex=cases.PHONE)])
    assert failed.finish_reason == "error"
    cases.assert_phone(healthy.text)


def test_the_engine_does_not_read_a_constraint_again(compact_llm, monkeypatch):
    """As in a server, where the front end is another process with a compiler of its own."""
    generate(compact_llm, [constrained(regex="warm")])
    backend = engine_core(compact_llm).structured_output_manager.backends["maskahead"]
    monkeypatch.setattr(backend, "compiler", RequestCompiler(backend.compiler.vocabulary, JsonStyle()))
    with mock.patch("maskahead.integrations.constraints.regex", wraps=ma.regex) as regex:
        assert generate(compact_llm, [constrained(regex="once")])[0].text == "once"
    assert regex.call_count == 1


def test_the_event_loop_runs_while_a_constraint_is_read(compact_llm):
    inputs, is_running = compact_llm.llm_engine.input_processor, threading.Event()
    engine = mock.Mock(errored=False, input_processor=inputs, vllm_config=inputs.vllm_config)
    engine.model_config = inputs.model_config
    engine.get_supported_tasks = mock.AsyncMock(return_value=("generate",))
    engine._add_request = mock.AsyncMock()

    def slow_regex(pattern):
        assert threading.current_thread() is not threading.main_thread() and is_running.wait(60)
        return ma.regex(pattern)

    async def add(pattern):
        is_running.clear()
        asyncio.get_running_loop().call_soon(is_running.set)
        prompt = {"type": "token", "prompt_token_ids": [700]}
        await AsyncLLM.add_request(engine, "id", prompt, constrained(regex=pattern))

    with mock.patch("maskahead.integrations.constraints.regex", slow_regex):
        asyncio.run(add("slow"))
        with pytest.raises(VLLMValidationError, match="maskahead"):
            asyncio.run(add("(slow"))
    (sent,) = engine._add_request.await_args_list
    assert sent.args[0].params.structured_outputs._backend.startswith("maskahead")


def test_other_internals_are_refused_at_start_up(monkeypatch):
    monkeypatch.setattr(StructuredOutputManager, "grammar_init", lambda self, request, priority: None)
    with pytest.raises(RuntimeError, match=r"cannot plug into vLLM 0\.35.*grammar_init"):
        internals.check_internals()


def test_another_version_is_announced(monkeypatch):
    warnings = []
    monkeypatch.setattr("vllm.__version__", "0.99.0")
    monkeypatch.setattr(internals.logger, "warning", lambda message, *args: warnings.append(message % args))
    internals.check_internals()
    assert not internals.is_tested_version()
    assert "not with 0.99.0" in warnings[0]


def test_installed_but_not_switched_on():
    script = """
import sys
from vllm.plugins import load_general_plugins
load_general_plugins()
assert "maskahead.integrations.vllm" in sys.modules
assert not {"maskahead.integrations.vllm.plugin", "maskahead.grammars"} & set(sys.modules)
"""
    settings = {name: value for name, value in os.environ.items() if name != "MASKAHEAD_VLLM"}
    subprocess.run([sys.executable, "-c", script], env=settings, check=True)


@pytest.mark.parametrize(
    "arguments",
    [
        {"maskahead_regex": "(a"},
        {"maskahead_jsno": "{}"},
        {"maskahead_regex": "a", "maskahead_choice": ["a"]},
    ],
)
def test_logits_processor_refuses_bad_arguments(compact_llm, arguments):
    with pytest.raises(VLLMValidationError, match="maskahead"):
        generate(compact_llm, [SamplingParams(extra_args=arguments)])


def test_logits_processor_with_drafts_and_recycled_slots(compact_llm):
    """The V2 runner needs a GPU, so its buffers are laid out here as its interface describes them."""
    tokenizer = compact_llm.get_tokenizer()
    a, b, c, x = tokenizer.convert_tokens_to_ids(list("123x"))
    states = SimpleNamespace(
        device="cpu",
        max_num_reqs=3,
        vocab_size=len(tokenizer),
        all_token_ids=SimpleNamespace(gpu=torch.tensor([[x, x, x, a, 0], [x, 0, 0, 0, 0], [x, a, b, 0, 0]])),
        prompt_len=SimpleNamespace(np=np.array([3, 1, 1])),
        prefill_len=None,
        total_len=None,
    )
    (processor,) = build_custom_logits_processors(
        engine_core(compact_llm).vllm_config, states, False, [PROCESSOR]
    )
    for slot in range(3):
        assert processor.add_request(slot, SamplingParams(extra_args={"maskahead_choice": ["123"]}))
    assert not processor.add_request(1, SamplingParams())
    context = LogitsContext(
        expanded_idx_mapping=torch.tensor([2, 1, 0, 0, 0]),
        idx_mapping=torch.tensor([2, 1, 0]),
        idx_mapping_np=np.array([2, 1, 0]),
        expanded_local_pos=torch.tensor([0, 0, 0, 1, 2]),
        input_ids=torch.tensor([b, x, a, b, x]),
        pos=torch.tensor([2, 0, 3, 4, 5]),
        seq_lens_upper_bound_np=np.array([3, 1, 6]),
    )
    for _ in range(2):
        logits = processor.apply(torch.zeros(5, len(tokenizer)), context)
        allowed = [row.isfinite().nonzero().flatten().tolist() for row in logits]
        assert allowed == [[c], list(range(len(tokenizer))), [b], [c], [tokenizer.eos_token_id]]
