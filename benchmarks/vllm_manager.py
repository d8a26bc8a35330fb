"""Time on masks inside vLLM's own structured-output manager, beside its two stock backends.

After `make test-engines`: `build/engines/vllm/bin/python -m benchmarks.vllm_manager`.

A step is the manager's `grammar_bitmask` and an `accept_tokens` for each request. The forward is a sleep
before the masks are asked for, or nothing at all. Every request has a schema of its own and replays a valid
text; a finished one is replaced by the next. Compiling is not timed.
maskahead starts each run with empty caches.
"""

from __future__ import annotations

import argparse
import copy
import itertools
import json
import random
import statistics
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from tests.engines import environment

environment.use(environment.VLLM_IN_PROCESS | {"MASKAHEAD_VLLM": "0", "VLLM_LOGGING_LEVEL": "CRITICAL"})

from vllm import SamplingParams
from vllm.exceptions import VLLMValidationError
from vllm.sampling_params import StructuredOutputsParams
from vllm.v1.request import Request
from vllm.v1.structured_output import StructuredOutputManager

from benchmarks.corpus import load_cases
from maskahead.integrations.vllm import plugin
from tests.engines.cases import MODEL
from tests.engines.stub_executor import engine_core, stub_llm

BATCH_SIZES = (8, 64, 256)
MAX_SCHEMA_BYTES = 2000  # XGrammar takes seconds to compile a large one
STOCK_VALIDATE = SamplingParams._validate_structured_outputs
STOCK_BITMASK = StructuredOutputManager.grammar_bitmask
STOCK_ACCEPT = StructuredOutputManager.accept_tokens


class Case(NamedTuple):
    schema: str
    tokens: list[int]


class Contender:
    def __init__(self, name: str, config: Any) -> None:
        self.name = name
        self.config = config
        self.manager = StructuredOutputManager(config)
        self.settings = copy.copy(config.structured_outputs_config)
        self.validate = SamplingParams._validate_structured_outputs
        self.grammar_bitmask = StructuredOutputManager.grammar_bitmask
        self.accept_tokens = StructuredOutputManager.accept_tokens
        if name == "maskahead":
            self.manager.tokenizer = copy.deepcopy(self.manager.tokenizer)  # caches go with the tokenizer
        else:
            self.settings.backend = name
            self.validate, self.grammar_bitmask, self.accept_tokens = (
                STOCK_VALIDATE,
                STOCK_BITMASK,
                STOCK_ACCEPT,
            )

    def admit(self, case: Case, request_id: str) -> Request:
        params = SamplingParams(structured_outputs=StructuredOutputsParams(json=case.schema))
        params.update_from_generation_config({}, self.manager.tokenizer.eos_token_id)
        self.validate(params, self.config.model_config, self.settings, self.manager.tokenizer)
        request = Request(request_id, [0], params, None)
        self.manager.grammar_init(request)
        request.structured_output_request._grammar.result()
        assert request.structured_output_request.is_grammar_ready
        return request

    def passes(self, case: Case) -> bool:
        refusal = VLLMValidationError if self.name == "maskahead" else Exception  # hides no bug of ours
        try:
            return bool(self.accept_tokens(self.manager, self.admit(case, "trial"), case.tokens))
        except refusal:
            return False

    def steps(self, cases: list[Case], batch_size: int, forward_seconds: float) -> Iterator[float]:
        """Seconds for each step, for as long as the cases keep the batch full."""
        waiting = list(enumerate(cases))
        requests: dict[str, Request] = {}
        texts: dict[str, list[int]] = {}
        while len(waiting) >= batch_size - len(requests):
            while len(requests) < batch_size:
                number, case = waiting.pop()
                requests[str(number)] = self.admit(case, str(number))
                texts[str(number)] = case.tokens[::-1]
            ids = list(requests)
            sampled = [(requests[request_id], [texts[request_id].pop()]) for request_id in ids]

            if forward_seconds:
                time.sleep(forward_seconds)
            start = time.perf_counter()
            mask = self.grammar_bitmask(self.manager, requests, ids, {})
            accepted = [self.accept_tokens(self.manager, request, tokens) for request, tokens in sampled]
            yield time.perf_counter() - start

            assert all(accepted) and len(mask) == batch_size
            for request_id in ids:
                if not texts[request_id]:
                    del requests[request_id], texts[request_id]


def shared_cases(contenders: list[Contender], count: int) -> list[Case]:
    tokenizer = contenders[0].manager.tokenizer
    corpus = list(load_cases())
    random.Random(0).shuffle(corpus)
    cases = []
    for entry in corpus:
        schema = json.dumps(entry["schema"])
        values = [test["data"] for test in entry["tests"] if test["valid"]]
        if values and len(schema) <= MAX_SCHEMA_BYTES:
            tokens = tokenizer.encode(json.dumps(values[0], ensure_ascii=False), add_special_tokens=False)
            case = Case(schema, [*tokens, tokenizer.eos_token_id])
            if all(contender.passes(case) for contender in contenders):
                cases.append(case)
                if len(cases) == count:
                    break
    return cases


def main() -> None:
    parser = argparse.ArgumentParser(description="Time on masks inside vLLM's structured-output manager.")
    parser.add_argument("--model", default=MODEL, help="only its tokenizer and configuration are loaded")
    parser.add_argument("--schemas", type=int, default=340)
    parser.add_argument("--forward-ms", type=float, nargs="+", default=[3.0, 0.0])
    arguments = parser.parse_args()
    config = engine_core(stub_llm(arguments.model, max_num_seqs=max(BATCH_SIZES))).vllm_config
    plugin.install()
    peers = [Contender("guidance", config), Contender("xgrammar", config)]
    cases = shared_cases([Contender("maskahead", config), *peers], arguments.schemas)
    print(f"{len(cases)} schemas that all three pass; {config.model_config.get_vocab_size():,} tokens")
    if len(cases) < arguments.schemas:
        print("Too few schemas, so they repeat, which favours caches.")
        cases = (cases * arguments.schemas)[: arguments.schemas]

    print("forward ms  requests  steps    backend    mean µs  median µs  ratio of means")
    for forward_ms, batch_size in itertools.product(arguments.forward_ms, BATCH_SIZES):
        used = cases[: batch_size + arguments.schemas - max(BATCH_SIZES)]
        times = {
            contender.name: list(contender.steps(used, batch_size, forward_ms / 1000))
            for contender in [Contender("maskahead", config), *peers]
        }
        for name, seconds in times.items():
            mean, median = statistics.mean(seconds) * 1e6, statistics.median(seconds) * 1e6
            ratio = sum(seconds) / sum(times["maskahead"])
            run = f"{forward_ms:10} {batch_size:9} {len(seconds):6} {name:>10}"
            print(f"{run} {mean:10.0f} {median:10.0f} {ratio:15.1f}", flush=True)


if __name__ == "__main__":
    main()
