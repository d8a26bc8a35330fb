"""Everything that needs a GPU, in one run: its tests, the cost of masks, and the time to an answer.

It prints the tables of docs/gpu.md. Without a GPU it runs a small form of the same on the CPU.

    python -m benchmarks.gpu
"""

import argparse
import itertools
import random
import statistics
import subprocess
import sys
import time
from pathlib import Path

import torch
import transformers
import xgrammar
from xgrammar.contrib.hf import LogitsProcessor

import maskahead as ma
from benchmarks.corpus import add_data_argument, load_cases
from benchmarks.snips_job import MAX_TOKENS, load_job
from benchmarks.workloads import MODEL, compiles

HAS_GPU = torch.cuda.is_available()
FULL = {"batches": [1, 8, 32, 128, 256], "at_once": [1, 16, 32], "rounds": 3, "tokens": 64, "rows": 8}
SMALL = {"batches": [1, 4], "at_once": [1, 2], "rounds": 1, "tokens": 8, "rows": 1}
TESTS = ["tests/decoding", "tests/overlap"] if HAS_GPU else ["tests/decoding/test_devices.py"]


def print_row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*cells):
    print()
    print_row(*cells)
    print_row(*["---"] * len(cells))


def seconds_a_step(llm, rng, constraints, options):
    """No prompt shares a page with another. Also gives the results."""
    prompts = [[rng.randrange(len(llm.tokenizer)) for _ in range(16)] for _ in constraints]
    llm.statistics(reset=True)
    start = time.perf_counter()
    with llm._loop._changed:  # holds the loop, so that a turn's requests join in one step
        futures = [
            llm.submit(prompt, constraint, **each)
            for prompt, constraint, each in zip(prompts, constraints, options, strict=True)
        ]
    results = [future.result() for future in futures]
    seconds = time.perf_counter() - start
    for result in results:
        if result.finish_reason == "error":
            raise result.error
    return seconds / max(len(result.tokens) for result in results), results


def overhead(llm, rng, schemas, num_tokens):
    """A free step's seconds, and how much longer one is with a schema, not seen before, for each row."""
    grammars = [ma.json_schema(schema) for schema in schemas]
    for grammar in grammars:
        ma.compile(grammar, llm.vocabulary)
    constrained, results = seconds_a_step(llm, rng, grammars, [{"max_tokens": num_tokens}] * len(grammars))
    # Holding back stops would be work that the other side does not have, so a free turn may end early.
    for _ in range(5):
        lengths = [{"max_tokens": len(result.tokens)} for result in results]
        free, twins = seconds_a_step(llm, rng, [None] * len(grammars), lengths)
        if sum(len(it.tokens) for it in twins) >= 0.95 * sum(len(it.tokens) for it in results):
            return free, constrained / free - 1
    raise SystemExit("the model stops too soon on random prompts: lower --tokens")


def overhead_curve(arguments):
    rng, cases = random.Random(0), load_cases(arguments.data)
    rng.shuffle(cases)
    schemas = (case["schema"] for case in itertools.cycle(cases) if compiles(case["schema"]))
    figures = {batch: [] for batch in arguments.batches}
    for overlap in (True, False):
        options = {"overlap": overlap, "max_sequences": max(arguments.batches)}
        with ma.Generator(arguments.model, jump_forward=False, draft=False, **options) as llm:
            attention = getattr(llm._loop.engine.runner, "attention", None)
            for batch, cells in figures.items():
                _, *runs = (  # the first turn compiles kernels for its shapes
                    overhead(llm, rng, [next(schemas) for _ in range(batch)], arguments.tokens)
                    for _ in range(1 + arguments.rounds)
                )
                free, longer = map(statistics.median, zip(*runs, strict=True))
                cells += [f"{1000 * free:.1f}", f"{longer:+.1%}"]
        del llm  # and its cache with it
    print(f"\nAttention: {attention.__name__ if attention else 'the model runs in padded batches'}")
    print_header("batch", "free step, ms", "with masks", "overlap off: free step, ms", "with masks")
    for batch, cells in figures.items():
        print_row(batch, *cells)


class Stock:
    """`generate` with XGrammar's processor, on a model of its own. Compiling is outside the time."""

    def __init__(self, name, like, schema, max_tokens):
        self.model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=like.dtype).to(like.device)
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(name, padding_side="left")
        self.tokenizer.pad_token = self.tokenizer.pad_token or self.tokenizer.eos_token
        info = xgrammar.TokenizerInfo.from_huggingface(
            self.tokenizer, vocab_size=self.model.config.vocab_size
        )
        self.grammar = xgrammar.GrammarCompiler(info).compile_json_schema(schema, any_whitespace=False)
        self.options = {"max_new_tokens": max_tokens, "do_sample": False}

    def __call__(self, prompts):
        inputs = self.tokenizer.apply_chat_template(
            prompts, add_generation_prompt=True, padding=True, return_tensors="pt"
        ).to(self.model.device)
        output = self.model.generate(
            **inputs, **self.options, logits_processor=[LogitsProcessor(self.grammar)]
        )
        return self.tokenizer.batch_decode(
            output[:, inputs["input_ids"].shape[1] :], skip_special_tokens=True
        )


def turn(answer, prompts, at_once):
    start = time.perf_counter()
    texts = [text for first in range(0, len(prompts), at_once) for text in answer(prompts[first:][:at_once])]
    return (time.perf_counter() - start) / len(prompts), texts


def time_to_answer(arguments):
    """After a turn outside the time, the sides take turns, and neither sees a prompt twice."""
    job = load_job(arguments.data)
    rows = []
    for at_once in arguments.at_once:
        size = max(arguments.rows, at_once)
        turns = [job.prompts[size * index :][:size] for index in range(1 + arguments.rounds)]
        if len(turns[-1]) < size:
            raise SystemExit(f"the job has only {len(job.prompts)} rows: lower --rounds or --at-once")
        with ma.Generator(arguments.model) as llm:

            def ours(prompts, llm=llm):
                return [it.text for it in llm.generate(prompts, job.schema, max_tokens=arguments.max_tokens)]

            sides = Stock(arguments.model, llm.model, job.schema, arguments.max_tokens), ours
            _, *runs = ([turn(side, prompts, at_once) for side in sides] for prompts in turns)
        del llm, ours, sides
        seconds = [statistics.median(run[side][0] for run in runs) for side in range(2)]
        speed = statistics.median(theirs[0] / own[0] for theirs, own in runs)
        same = statistics.mean(a == b for theirs, own in runs for a, b in zip(theirs[1], own[1], strict=True))
        rows.append([at_once, *(f"{1000 * each:,.0f}" for each in seconds), f"{speed:.1f}", f"{same:.0%}"])
    print_header("at once", "transformers with XGrammar, ms an answer", "maskahead", "speed", "same text")
    for row in rows:
        print_row(*row)


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--no-tests", action="store_true")
    parser.add_argument("--batches", type=int, nargs="+", help="of the overhead curve")
    parser.add_argument("--tokens", type=int, help="of each row of the overhead curve")
    parser.add_argument("--at-once", type=int, nargs="+", help="rows of the job")
    parser.add_argument("--rows", type=int, help="the fewest in a turn of the job")
    parser.add_argument("--max-tokens", type=int, default=MAX_TOKENS, help="of an answer of the job")
    parser.add_argument("--rounds", type=int)
    add_data_argument(parser)
    parser.set_defaults(**(FULL if HAS_GPU else SMALL))
    arguments = parser.parse_args(argv)
    load_job(arguments.data)  # stops now, not after the tests, if the data is missing
    tests = [sys.executable, "-m", "pytest", "-q", *TESTS]
    if not arguments.no_tests and subprocess.run(tests, cwd=Path(__file__).parents[1]).returncode:
        raise SystemExit("the tests failed, so no figure would mean anything: --no-tests measures anyway")
    machine = torch.cuda.get_device_name() if HAS_GPU else "NO GPU, so a small form on the CPU"
    print(
        f"\n{machine}; {arguments.model}; torch {torch.__version__}, transformers {transformers.__version__}"
    )
    overhead_curve(arguments)
    time_to_answer(arguments)


if __name__ == "__main__":
    main()
