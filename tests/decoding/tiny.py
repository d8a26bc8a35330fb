"""Small random-weight models and a tokenizer for them, and transformers' own decoding as the oracle."""

import functools
import random
import time

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

import maskahead as ma
from maskahead.overlap.simulated import SimulatedDevice

STOP = 0
SIZE = 331  # wider than the tokenizer, and not a multiple of 32
TEMPLATE = (
    "{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content }}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)
SCHEMA = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "maxLength": 8},
        "priority": {"enum": ["low", "normal", "urgent"]},
        "count": {"type": "integer", "minimum": 0, "maximum": 999},
        "tags": {"type": "array", "items": {"type": "boolean"}, "maxItems": 3},
    },
    "required": ["name", "priority", "count", "tags"],
    "additionalProperties": False,
}
_CORPUS = [
    '{"name": "the other one", "priority": "normal", "count": 12, "tags": [true, false]}',
    "the quick brown fox jumps over the lazy dog, and then the user asks the assistant",
]
_SHAPE = {
    "vocab_size": SIZE,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "max_position_embeddings": 256,
    "initializer_range": 0.3,
    "bos_token_id": 1,
    "eos_token_id": STOP,
    "pad_token_id": STOP,
}


@functools.cache
def tokenizer():
    core = Tokenizer(models.BPE())
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=320,
        special_tokens=["<|end|>", "<|start|>"],
        initial_alphabet=alphabet,
        show_progress=False,
    )
    core.train_from_iterator(_CORPUS, trainer)
    return PreTrainedTokenizerFast(tokenizer_object=core, eos_token="<|end|>", chat_template=TEMPLATE)


def model(kind="llama", seed=0, **options):
    if kind == "llama":
        options = {"num_key_value_heads": 2, **options}
    torch.manual_seed(seed)
    shape = {name: value for name, value in {**_SHAPE, **options}.items() if value is not None}
    return AutoModelForCausalLM.from_config(AutoConfig.for_model(kind, **shape)).eval()


def prompts(count, seed=0, longest=50):
    rng = random.Random(seed)
    return [[rng.randrange(2, 300) for _ in range(rng.randint(1, longest))] for _ in range(count)]


def greedy(model, prompt, max_tokens, **options):
    ids = torch.tensor([prompt], device=model.device)
    output = model.generate(
        ids, attention_mask=torch.ones_like(ids), max_new_tokens=max_tokens, do_sample=False, **options
    )
    return output[0, len(prompt) :].tolist()


class LaggingDevice(SimulatedDevice):
    """Has its samples ready in time for the next step with probability `ready`, however fast the machine."""

    def __init__(self, ready=0.0):
        super().__init__()
        self._ready, self._rng = ready, random.Random(0)

    def record(self):
        return _Lagging(super().record(), self._rng.random() < self._ready)


class _Lagging:
    def __init__(self, event, is_ready):
        self.time, self.synchronize, self._is_ready = event.time, event.synchronize, is_ready

    def query(self):
        if self._is_ready:
            self.synchronize()
        return self._is_ready


class Script:
    """A model that writes one of some texts, with given probabilities, and otherwise stops or closes.

    `answers` gives those for a prompt's text. It takes the place of a generator's runner.
    """

    is_paged = True

    def __init__(self, llm, answers):
        self._vocabulary, self._answers, self.num_tokens = llm.vocabulary, answers, 0
        llm._loop.engine.runner = self

    def forward(self, batch):
        self.num_tokens += sum(row.end - row.start for row in batch.rows)
        texts = []
        for row in batch.rows:
            unseen = [] if row.source < 0 else [int(batch.sampled[row.source])]
            texts += [[*row.sequence.text.tokens, *unseen, *row.draft][: at + 1] for at in row.wanted]
        return torch.tensor([self._next(tokens) for tokens in texts]).reshape(-1, SIZE).log()

    def _next(self, tokens):
        prompt, _, written = self._vocabulary.decode(tokens).rpartition(b"<|start|>assistant\n")
        weights = [1e-9] * SIZE
        for token in (STOP, *_cut(b"]"), *_cut(b"}"), *_cut(b'"')):
            weights[token] = 1e-8
        answers = self._answers(prompt.decode()) if callable(self._answers) else self._answers
        for text, weight in answers.items():
            if (data := text.encode()).startswith(written):
                # After another cut than its own, a text goes on only where no other can.
                is_own = _cut(data)[: len(_cut(written))] == _cut(written)
                weights[(*_cut(data[len(written) :][:16]), STOP)[0]] += weight if is_own else weight * 1e-4
        return weights


@functools.cache
def _cut(data):
    """Always into the longest token."""
    tokens, known = [], _tokens_by_text()
    while data:
        size = next(size for size in range(min(len(data), 16), 0, -1) if data[:size] in known)
        tokens, data = [*tokens, known[data[:size]]], data[size:]
    return tokens


@functools.cache
def _tokens_by_text():
    vocabulary = ma.Vocabulary.from_tokenizer(tokenizer())
    return {vocabulary.token_bytes(token): token for token in range(vocabulary.size)}


def scripted(answers, **options):
    llm = ma.Generator(model(max_position_embeddings=4096), tokenizer(), **options)
    llm.script = Script(llm, answers)
    return llm


def settled(llm):
    """The statistics once the generator has nothing left to do."""
    deadline = time.monotonic() + 30
    while llm._loop._inbox or not llm._loop.engine.is_idle or llm.statistics().held_pages:
        assert time.monotonic() < deadline, "the generator did not come to rest"
        time.sleep(0.005)
    return llm.statistics()
