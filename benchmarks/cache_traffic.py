"""Seeded traffic for the KV cache, as (prompt, answer) pairs of tokens, and a replay with no model."""

import heapq
import random
import time
from unittest import mock

from maskahead.decoding.engine.pages import BlockTable
from maskahead.decoding.engine.worth import Use


def least_recently_used():
    """A context in which a page is worth only the time of its last use."""
    return mock.patch.object(Use, "worth", lambda use, layout, depth: use.clock)


def tokens(rng, length):
    return rng.choices(range(10, 300), k=length)


def instructions(count, length, seed=0, *, reshuffle_every=None):
    """Twelve instructions, the kth with popularity 1/k. Two fifths of the requests are one-off documents."""
    rng = random.Random(seed)
    texts = [tokens(rng, length) for _ in range(12)]
    for number in range(count):
        if reshuffle_every and number % reshuffle_every == 0:
            rng.shuffle(texts)
        (text,) = rng.choices(texts, [1 / rank for rank in range(1, 13)])
        yield (tokens(rng, length) if rng.random() < 0.4 else text) + tokens(rng, 12), tokens(rng, 1)


def chats(count, seed=0):
    """Chats under one system prompt, of six turns on average. About twenty are going on at a time."""
    rng = random.Random(seed)
    system, turns, now = tokens(rng, 128), [], 0.0
    for number in range(count):
        now += rng.expovariate(1 / 6)
        heapq.heappush(turns, (now, number, system))
    for _ in range(count):
        now, number, history = heapq.heappop(turns)
        prompt, answer = history + tokens(rng, rng.randint(10, 80)), tokens(rng, rng.randint(20, 150))
        yield prompt, answer
        if rng.random() < 5 / 6 and len(prompt) < 3000:
            heapq.heappush(turns, (now + rng.lognormvariate(2.7, 0.8), number, prompt + answer))


def replay(pages, traffic):
    """One request at a time, by the scheduler's own calls. Returns the share of prompt tokens cached."""
    num_cached = num_prompt = 0
    for prompt, answer in traffic:
        table, text, arrival = BlockTable(), prompt + answer, time.perf_counter()
        pages.line_up(table, text, None)
        pages.reuse(table, text, len(prompt) - 1)
        pages.reuse_part(table, text, len(prompt) - 1)
        num_cached, num_prompt = num_cached + table.num_computed, num_prompt + len(prompt)
        pages.end_step()
        assert pages.grow(table, len(text) - 1)
        pages.publish(table, text, len(text) - 1, is_last=True)
        pages.count_use(table, text, len(prompt), arrival)
        pages.release(table)
        pages.leave(table)
        pages.end_step()
    return num_cached / num_prompt
