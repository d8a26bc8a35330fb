"""What `time_to_answer` races, each in a process of its own. A turn gives its seconds and its answers."""

import http.client
import json
import multiprocessing
import socket
import subprocess
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import maskahead as ma
from benchmarks.snips_job import MAX_TOKENS


@dataclass
class Turn:
    seconds: float
    texts: list
    lengths: list
    passes: int = 0


def timed(ask, requests, at_once):
    """Each of `at_once` clients asks again as soon as it has its answer."""
    start = time.perf_counter()
    with ThreadPoolExecutor(at_once) as clients:
        answers = list(clients.map(ask, requests))
    return time.perf_counter() - start, answers


def peak_megabytes(process="self"):
    lines = Path(f"/proc/{process}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) / 1024


class Server:
    """`llama-server` on loopback. Prompts are rendered outside the time, and the sampler is only greedy."""

    def __init__(self, program, model, options):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self._port = free.getsockname()[1]
        command = [
            program,
            "-m",
            model,
            "--host",
            "127.0.0.1",
            "--port",
            str(self._port),
            "--offline",
            *options,
        ]
        self._process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        while not self._is_ready():
            if self._process.poll() is not None:
                raise SystemExit(f"the server did not start: {' '.join(map(str, command))}")
            time.sleep(0.1)

    def warm_up(self, prompts, schema, at_once):
        """Each slot has a cache of its own, so each is given the examples."""
        for slot, messages in enumerate(prompts):
            self._post("/completion", {"prompt": self._render(messages), "n_predict": 2, "id_slot": slot})

    def turn(self, prompts, schema, at_once):
        options = {
            "json_schema": schema,
            "n_predict": MAX_TOKENS,
            "temperature": 0,
            "samplers": ["temperature"],
        }
        texts = [self._render(messages) for messages in prompts]
        seconds, replies = timed(
            lambda text: self._post("/completion", {"prompt": text, **options}), texts, at_once
        )
        if any(it["timings"]["prompt_n"] > it["timings"]["cache_n"] for it in replies):
            raise SystemExit("the server computed the shared examples again, so the race would not be fair")
        return Turn(seconds, [it["content"] for it in replies], [it["tokens_predicted"] for it in replies])

    def memory(self):
        return peak_megabytes(self._process.pid), 0

    def close(self):
        self._process.terminate()
        self._process.wait()

    def _render(self, messages):
        return self._post("/apply-template", {"messages": messages})["prompt"]

    def _is_ready(self):
        try:
            return "tokens" in self._post("/tokenize", {"content": ""})
        except ConnectionError:
            return False

    def _post(self, path, body):
        connection = http.client.HTTPConnection("127.0.0.1", self._port)
        try:
            connection.request("POST", path, json.dumps(body), {"Content-Type": "application/json"})
            return json.load(connection.getresponse())
        finally:
            connection.close()


class Ours:
    def __init__(self, model, **options):
        self._process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        self._imports = self._process.submit(_load, model, options)

    def warm_up(self, prompts, schema, at_once):
        """Long enough for the KV cache to grow to the size that it will keep."""
        self._imports.result()
        self._process.submit(_turn, prompts, schema, at_once, None, 32).result()

    def turn(self, prompts, schema, at_once, lengths=None):
        """With `lengths` there is no constraint, and each answer has that many tokens."""
        return self._process.submit(_turn, prompts, schema, at_once, lengths).result()

    def memory(self):
        """The peak, and how much of it the imports took."""
        return self._process.submit(peak_megabytes).result(), self._imports.result()

    def close(self):
        self._process.shutdown()


_llm = None


def _load(model, options):
    global _llm
    generator = ma.Generator
    if str(model).endswith(".gguf"):
        import llama_cpp  # noqa: F401
    imports = peak_megabytes()
    _llm = generator(model, **options)
    return imports


def _turn(prompts, schema, at_once, lengths, max_tokens=MAX_TOKENS):
    def ask(index):
        if lengths is None:
            return _llm.submit(prompts[index], schema, max_tokens=max_tokens).result()
        return _llm.submit(prompts[index], min_tokens=lengths[index], max_tokens=lengths[index]).result()

    _llm.statistics(reset=True)
    seconds, results = timed(ask, range(len(prompts)), at_once)
    return Turn(
        seconds, [it.text for it in results], [len(it.tokens) for it in results], _llm.statistics().steps
    )
