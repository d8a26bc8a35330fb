"""Random steps over pages, and attention by its definition as their oracle."""

import random
from types import SimpleNamespace

import torch

from maskahead.decoding.engine.batch import Row
from maskahead.decoding.engine.pages import PAGE_SIZE
from maskahead.decoding.models.attention import Shape
from maskahead.decoding.models.storage import Layer
from maskahead.overlap.device import Device


def random_step(rng, num_pages):
    """Rows that share prefixes of many lengths, in pages that are in order or not."""
    free = list(range(num_pages))[::-1]
    if rng.random() < 0.5:
        rng.shuffle(free)
    prefixes = [[free.pop() for _ in range(rng.choice([0, 3, 20]))] for _ in range(2)]
    rows = []
    for _ in range(rng.randint(1, 6)):
        pages = rng.choice(prefixes)[: rng.choice([2, 17, 20, 20])]
        start = len(pages) * PAGE_SIZE + rng.randrange(40)
        end = start + rng.choice([1, 1, 3, 20])
        pages += [free.pop() for _ in range(-(-end // PAGE_SIZE) - len(pages))]
        rows.append(Row(SimpleNamespace(table=SimpleNamespace(pages=pages)), start, end, []))
    return rows


def check_attention(attention, seed, window, place="cpu", width=8):
    """Every slot that no row has written holds a NaN."""
    rng, num_pages = random.Random(seed), 80
    torch.manual_seed(seed)
    rows = random_step(rng, num_pages)
    keys, values = torch.full((2, num_pages * PAGE_SIZE, 2, width), torch.nan)
    slots = [
        [row.sequence.table.pages[at // PAGE_SIZE] * PAGE_SIZE + at % PAGE_SIZE for at in range(row.end)]
        for row in rows
    ]
    for each in slots:
        keys[each], values[each] = torch.randn(2, len(each), 2, width)
    seen = [
        each[max(0, at + 1 - (window or row.end)) : at + 1]
        for row, each in zip(rows, slots, strict=True)
        for at in range(row.start, row.end)
    ]
    query = torch.randn(len(seen), 6, width)
    expected = []
    for heads, each in zip(query, seen, strict=True):
        weights = (0.3 * torch.einsum("hw,shw->hs", heads, keys[each].repeat_interleave(3, 1))).softmax(-1)
        expected.append(torch.einsum("hs,shw->hw", weights, values[each].repeat_interleave(3, 1)))
    query, layer = query.to(place), Layer(keys.to(place), values.to(place))
    plan = attention(rows, Device(place), Shape(6, 2, True, window, torch.float32, query.device))
    torch.testing.assert_close(plan.attend(query, layer, 0.3).cpu(), torch.stack(expected))
    return plan
