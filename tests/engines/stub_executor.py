"""vLLM's real front end, scheduler and manager over a "model" that picks any token its mask allows."""

import random
from concurrent.futures import Future

import numpy as np
from vllm import LLM
from vllm.platforms.cpu import CpuPlatform
from vllm.v1.executor.abstract import Executor
from vllm.v1.kv_cache_layout import KVCacheLayout
from vllm.v1.outputs import DraftTokenIds, ModelRunnerOutput

from tests.engines.cases import MODEL, NEVER_IN_TEXT, allowed_in


class StubExecutor(Executor):
    def _init_executor(self):
        self.rng = random.Random(0)
        self.step = None
        self.script = {}  # prompt token -> the tokens that its request writes while they are allowed
        self.scripts = {}
        self.num_accepted_drafts = self.num_rejected_drafts = 0

    @classmethod
    def supports_async_scheduling(cls):
        return True

    def check_health(self):
        pass

    def collective_rpc(self, method, timeout=None, args=(), kwargs=None, non_block=False):
        return {
            "get_supported_tasks": [("generate",)],
            "get_kv_cache_layer_configs": [{}],
            "get_supported_kv_cache_layouts": [[layout.name for layout in KVCacheLayout]],
        }.get(method, [])

    def execute_model(self, scheduler_output, non_block=False):
        self.step = scheduler_output
        for request in scheduler_output.scheduled_new_reqs:
            self.scripts[request.req_id] = list(self.script.get(request.prompt_token_ids[0], []))
        idle = not scheduler_output.num_scheduled_tokens
        return _result(ModelRunnerOutput([]) if idle else None, non_block)

    def sample_tokens(self, grammar_output, non_block=False):
        ids = list(self.step.num_scheduled_tokens)
        masks = {}
        if grammar_output is not None:
            constrained = grammar_output.structured_output_request_ids
            masks = dict(
                zip(constrained, np.split(grammar_output.grammar_bitmask, len(constrained)), strict=True)
            )
        tokens = [self._sample(request_id, masks.get(request_id)) for request_id in ids]
        return _result(ModelRunnerOutput(ids, sampled_token_ids=tokens), non_block)

    def _sample(self, request_id, masks):
        script = self.scripts[request_id]
        tokens = []
        for position, draft in enumerate([*self.step.scheduled_spec_decode_tokens.get(request_id, []), None]):
            allowed = np.arange(100, 200) if masks is None else allowed_in(masks[position])
            wanted = script.pop(0) if script else draft
            tokens.append(wanted if wanted in allowed else int(allowed[self.rng.randrange(len(allowed))]))
            if tokens[-1] != draft:
                self.num_rejected_drafts += draft is not None
                break
            self.num_accepted_drafts += 1
        return tokens

    def take_draft_token_ids(self):
        """What the script has next, or random digits; with a token that no grammar allows now and then."""
        ids = list(self.step.num_scheduled_tokens)
        drafts = []
        for request_id in ids:
            draft = self.scripts[request_id][:3] or [self.rng.randrange(32, 42) for _ in range(3)]
            if self.rng.random() < 0.3:
                draft[self.rng.randrange(len(draft))] = NEVER_IN_TEXT
            drafts.append(draft)
        return DraftTokenIds(ids, drafts)


def _result(value, non_block):
    if not non_block:
        return value
    future = Future()
    future.set_result(value)
    return future


def stub_llm(model=MODEL, **options):
    # The CPU platform would turn asynchronous scheduling off, and look for kernels that are not installed.
    CpuPlatform.check_and_update_config = classmethod(lambda cls, config: None)
    CpuPlatform.update_block_size_for_backend = classmethod(lambda cls, config: None)
    return LLM(
        model,
        distributed_executor_backend=StubExecutor,
        enable_prefix_caching=False,
        enforce_eager=True,
        max_model_len=1024,
        **options,
    )


def engine_core(llm):
    return llm.llm_engine.engine_core.engine_core
