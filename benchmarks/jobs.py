"""How cancelling, resuming and reading a job grow with its rows, and how soon a huge prompt is refused.

The model is a small random one: none of this work is the model's.

    python -m benchmarks.jobs
"""

import json
import resource
import tempfile
import time
from pathlib import Path

import maskahead as ma
from maskahead.decoding.tasks.jobs.lines import encode
from maskahead.decoding.tasks.jobs.resuming import Job
from maskahead.decoding.tasks.task import Task, verbatim
from tests.decoding import tiny

SIZES = (20_000, 200_000)


def timed(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def cancelling(llm, count):
    """Until the generator has answered a new request."""
    with llm._loop._changed:  # holds the loop, so that none finishes first
        futures = [llm.submit([5], min_tokens=200) for _ in range(count)]

    def cancel():
        for future in reversed(futures):
            future.cancel()
        llm.generate([[5]], max_tokens=1)

    return timed(cancel)


def resuming_and_reading(llm, count, path):
    prompts, grammar = [f"prompt {number}" for number in range(count)], ma.json_schema(int)
    job = Job(Task(llm, grammar, {}), list(verbatim(prompts)))
    results = (ma.Result(json.dumps(index), index, "stop") for index in range(count))
    path.write_bytes(
        b"".join(encode(at, None, it, job.key(at), job.settings) for at, it in enumerate(results))
    )
    return timed(lambda: ma.run_job(llm, prompts, grammar, output=path)), timed(lambda: ma.read_job(path))


def main():
    with ma.Generator(tiny.model(max_position_embeddings=8192), tiny.tokenizer()) as llm:
        prompt, before = (
            "ten megabytes of text " * 480_000,
            resource.getrusage(resource.RUSAGE_SELF).ru_maxrss,
        )
        seconds = timed(lambda: llm.generate([prompt]))
        grown = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024
        print(f"a 10 MB prompt is refused in {seconds:.2f} s, with {grown:.0f} MiB more memory")
        with tempfile.TemporaryDirectory() as folder:
            rows = [(cancelling(llm, n), *resuming_and_reading(llm, n, Path(folder, "job"))) for n in SIZES]
    print(f"seconds     {SIZES[0]:>8,} {SIZES[1]:>8,}  growth")
    for name, small, large in zip(("cancelling", "resuming", "reading"), *rows, strict=True):
        print(f"{name:11} {small:8.2f} {large:8.2f}  {large / small:5.1f}x")


if __name__ == "__main__":
    main()
