"""No call from Python may crash the core: odd buffers, threads, fork, signals, exit."""

import gc
import os
import random
import subprocess
import sys
import threading

import numpy as np
import pytest

import maskahead as ma
from maskahead.grammars import _core
from maskahead.overlap.apply import apply_mask
from tests.schema.generate import small_vocabulary
from tests.support import allowed, random_walk

VOCABULARY = small_vocabulary()
WIDTH = VOCABULARY.new_mask().shape[1]
SCHEMA = {
    "type": "array",
    "items": {"properties": {"a": {"pattern": "^a+b$", "maxLength": 9}}, "minProperties": 2},
}


def matcher():
    return ma.compile(SCHEMA, VOCABULARY).matcher()


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    ("mask", "row", "error", "words"),
    [
        (np.zeros(WIDTH, np.int32), 0, ValueError, "2 dimensions"),
        (np.zeros((1, WIDTH + 1), np.int32), 0, ValueError, f"needs {WIDTH} words"),
        (np.zeros((1, WIDTH), np.int64), 0, TypeError, "int32"),
        (np.zeros((1, WIDTH), np.float32), 0, TypeError, "int32"),
        (np.zeros((1, WIDTH), ">i4"), 0, TypeError, "int32"),
        (np.zeros((1, 2 * WIDTH), np.int32)[:, ::2], 0, ValueError, "contiguous"),
        (np.zeros(4 * WIDTH + 1, np.uint8)[1:].view(np.int32)[None], 0, ValueError, "aligned"),
        (read_only(np.zeros((1, WIDTH), np.int32)), 0, ValueError, "read-only"),
        (np.zeros((2, WIDTH), np.int32), 2, IndexError, "has 2 rows"),
        (np.zeros((2, WIDTH), np.int32), -1, IndexError, "out of range"),
        ([[0] * WIDTH], 0, TypeError, "NumPy array"),
        (None, 0, TypeError, "NumPy array"),
    ],
)
def test_a_wrong_mask_is_refused(mask, row, error, words):
    with pytest.raises(error, match=words):
        matcher().fill_mask(mask, row)
    with pytest.raises(error, match=words):
        ma.MaskPool(1).submit([matcher()], mask, rows=[row])


def test_spaced_rows_are_filled_in_place():
    mask, expected = np.zeros((6, WIDTH), np.int32), VOCABULARY.new_mask()
    matcher().fill_mask(mask[::-2], row=1)
    matcher().fill_mask(expected)
    assert (mask[3] == expected).all() and not np.delete(mask, 3, axis=0).any()


@pytest.mark.parametrize("token", [-1, VOCABULARY.size, 2**32 + 91, 2**80])
def test_a_token_out_of_range_is_refused(token):
    with pytest.raises(ValueError, match="out of range"):
        matcher().accept(token)


def test_rollback_and_fork():
    first = matcher()
    assert first.accept_all(b"[1") and not first.accept(ord("}"))
    before, second = allowed(first), first.fork()
    assert first.accept(np.int64(ord("]"))) and first.is_complete and not second.is_complete
    first.rollback(1)
    assert allowed(first) == allowed(second) == before
    for count in (3, -1):
        with pytest.raises(ValueError, match="roll back"):
            second.rollback(count)


def test_a_limit_fails_one_matcher_and_it_stays_failed():
    vocabulary = ma.Vocabulary([bytes([byte]) for byte in range(256)], limits=ma.Limits(max_states=50))
    compiled = ma.compile(ma.regex("x|y(?=[ab]*a[ab]{12}c)[ab]*b[ab]{12}c"), vocabulary)
    failing, mask = compiled.matcher(), vocabulary.new_mask()
    for _ in range(2):
        with pytest.raises(ma.MatcherError, match="max_states=50"):
            failing.fill_mask(mask)
    assert compiled.matcher().accept(ord("x"))


@pytest.mark.parametrize("num_threads", [0, 1, 4])
def test_the_pool_gives_what_direct_calls_give(num_threads):
    vocabulary, rng = (
        small_vocabulary(),
        random.Random(num_threads),
    )  # cold caches, so that threads race to fill them
    schemas = [{**SCHEMA, "maxItems": 2 + index % 3} for index in range(24)]
    walks = [random_walk(ma.compile(schema, VOCABULARY).matcher(), rng, 400) or [] for schema in schemas]
    pooled = [ma.compile(schema, vocabulary).matcher() for schema in schemas]
    direct = [ma.compile(schema, VOCABULARY).matcher() for schema in schemas]
    pool, mask, expected = ma.MaskPool(num_threads), vocabulary.new_mask(25), vocabulary.new_mask(25)
    for step in range(max(map(len, walks))):
        tokens = [walk[step] if step < len(walk) else -1 for walk in walks]
        job = pool.submit([*pooled, None], mask, tokens=[*tokens, -1])
        for row, (each, token) in enumerate(zip(direct, tokens, strict=True)):
            assert token < 0 or each.accept(token)
            each.fill_mask(expected, row)
        assert job.wait() == {}
        assert (mask == expected).all()


def test_a_refused_token_fails_its_row_alone():
    mask = VOCABULARY.new_mask(2)
    failures = ma.MaskPool(1).submit([matcher(), matcher()], mask, tokens=[ord("["), ord("x")]).wait()
    assert list(failures) == [1] and "not allowed" in str(failures[1])
    allowed_bits = np.unpackbits(mask.view(np.uint8), axis=1, bitorder="little")
    assert allowed_bits[0, ord("]")] and np.flatnonzero(allowed_bits[1]).tolist() == list(
        VOCABULARY.stop_tokens
    )


def test_one_matcher_from_many_threads_stays_consistent():
    shared, pool = matcher(), ma.MaskPool(2)
    assert shared.accept_all(b'["')

    def use():
        mask = VOCABULARY.new_mask(2)
        for _ in range(200):
            job = pool.submit([shared, shared], mask, tokens=[ord("a"), -1])
            pool.prefetch(shared)
            shared.fork().fill_mask(VOCABULARY.new_mask())
            job.wait()

    threads = [threading.Thread(target=use) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert shared.num_tokens == 602


def test_objects_may_be_freed_in_any_order():
    vocabulary, pool = small_vocabulary(), ma.MaskPool(2)
    cursor = ma.compile(SCHEMA, vocabulary).matcher().cursor
    mask = vocabulary.new_mask(64)
    pool.submit([ma.compile(SCHEMA, vocabulary).matcher() for _ in range(64)], vocabulary.new_mask(64))
    job = pool.submit([ma.compile(SCHEMA, vocabulary).matcher() for _ in range(64)], mask)
    del vocabulary, pool
    gc.collect()
    assert job.wait() == {} and cursor.accept(ord("[")) and (mask == mask[0]).all()


def test_a_damaged_program_is_refused_or_runs():
    rng, num_refused = random.Random(0), 0
    schema = {
        **SCHEMA,
        "not": {"items": {"required": ["b"]}},
        "prefixItems": [{"dependentRequired": {"a": ["b"]}}],
    }
    program = np.frombuffer(ma.json_schema(schema).program(), np.uint8)
    for _ in range(1500):
        damaged = program.copy()
        damaged[4 * rng.randrange(len(program) // 4)] = rng.choice([0, 1, 2, 3, 6, 255])
        try:
            cursor = _core.CompiledGrammar(VOCABULARY.engine, damaged.tobytes()).matcher(())
        except ValueError:
            num_refused += 1
            continue
        for byte in b'[{"a": "ab", "b": 1}]':
            cursor.fill_mask(VOCABULARY.new_mask())
            cursor.accept(byte)
    assert 0 < num_refused < 1500


PRELUDE = """
import os, signal, threading, time
import maskahead as ma
singles = [bytes([byte]) for byte in range(128)]
vocabulary = ma.Vocabulary(singles + [a + b for a in singles for b in singles])
pool = ma.MaskPool(2)
def submit(n):
    matchers = [ma.compile(ma.regex(f"[a-z]{{{n},{n + i}}}x"), vocabulary).matcher() for i in range(32)]
    return pool.submit(matchers, vocabulary.new_mask(32))
"""
SCRIPTS = {
    "fork": """
for n in range(1, 9):
    job = submit(n)
    if not (child := os.fork()):
        os._exit(len(job.wait()) + len(submit(n + 20).wait()))
    assert os.waitpid(child, 0)[1] == 0 and job.wait() == {}
""",
    "fork beside a cold mask": """
for n in range(4):
    matcher = ma.compile(ma.regex(f"x|y(?=[ab]*a[ab]{{11}}c{n})[ab]*b[ab]{{11}}c{n}"), vocabulary).matcher()
    threading.Thread(target=matcher.fill_mask, args=(vocabulary.new_mask(),)).start()
    if not (child := os.fork()):
        os._exit(matcher.accept(ord("y")) or not matcher.accept(ord("x")))
    assert os.waitpid(child, 0)[1] == 0
""",
    "exit beside a cold mask": """
def forever():
    for n in range(10**6):
        pattern = ma.regex(f"x|y(?=[ab]*a[ab]{{9}}c{n})[ab]*b[ab]{{9}}c{n}")
        ma.compile(pattern, vocabulary).matcher().fill_mask(vocabulary.new_mask())
threading.Thread(target=forever, daemon=True).start()
time.sleep(0.2)
""",
    "interrupt": """
threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    while True:
        submit(3).wait()
except KeyboardInterrupt:
    assert submit(4).wait() == {}
""",
    "exit": """
def forever():
    for n in range(1, 10**6):
        submit(n).wait()
threading.Thread(target=forever, daemon=True).start()
time.sleep(0.2)
jobs = [submit(n) for n in range(50, 54)]
""",
}


@pytest.mark.parametrize("name", SCRIPTS)
def test_the_process_survives(name):
    if name.startswith("fork") and "san.so" in os.environ.get("LD_PRELOAD", ""):
        pytest.skip("the sanitizers' own allocators do not survive a fork beside running threads")
    done = subprocess.run(
        [sys.executable, "-c", PRELUDE + SCRIPTS[name]], capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("width", [1, 31, 96, 100, 170])
def test_applying_a_mask(dtype, width):
    rng = np.random.default_rng(width)
    mask = rng.integers(-(2**31), 2**31, (3, 4)).astype(np.int32)
    mask[0, :2] = [0, -1]
    keep = np.unpackbits(mask.view(np.uint8), axis=1, count=width, bitorder="little").astype(bool)
    logits = rng.normal(size=(3, width)).astype(dtype)
    expected, some = np.where(keep, logits, -np.inf), logits.copy()
    apply_mask(some, mask, rows=[2])
    assert (some[:2] == logits[:2]).all() and (some[2] == expected[2]).all()
    apply_mask(logits, mask)
    assert (logits == expected).all()
