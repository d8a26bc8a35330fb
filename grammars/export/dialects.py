"""Rewrites for what an engine lacks: large counts, and characters beyond ASCII."""

from __future__ import annotations

from collections.abc import Iterator

from .rules import Arm, Builder, Class, Rule, Symbol, reachable


def remove_counts(root: Rule, builder: Builder, max_count: int) -> None:
    """Counts above `max_count` become blocks of 1, 2, 4, ... repeats, so n takes about 3 log n rules."""
    for rule in reachable(root):
        if rule.counts is None or max(rule.counts[0], rule.counts[1] or 0) <= max_count:
            continue
        (low, high), blocks = rule.counts, [rule.arms[0][0]]
        while 1 << len(blocks) <= max(low, (high or 0) - low):
            blocks.append(builder.choice([(blocks[-1], blocks[-1])], f"times{1 << len(blocks)}"))
        more = builder.repeat(blocks[0], 0, None) if high is None else _up_to(high - low, blocks, builder)
        rule.arms, rule.counts = [(*[it for bit, it in enumerate(blocks) if low >> bit & 1], more)], None


def _up_to(count: int, blocks: list[Symbol], builder: Builder) -> Symbol:
    """At each bit, `most` is up to the lower bits of `count`, and `fewer` is less than one block."""
    most: Symbol = ""
    fewer: Symbol = ""
    for bit, block in enumerate(blocks[: count.bit_length()]):
        if count >> bit & 1:
            most = builder.choice([(block, most), (fewer,)], "upto")
        fewer = builder.choice([(block, fewer), (fewer,)], "upto")
    return most


def spell_in_bytes(root: Rule, builder: Builder) -> None:
    """Afterwards each character below 256 stands for that byte of UTF-8."""

    def in_bytes(symbol: Symbol) -> Symbol:
        if isinstance(symbol, str):
            return symbol.encode().decode("latin-1")
        if isinstance(symbol, Rule) or symbol.ranges[-1][1] < 128:
            return symbol
        ascii_only = tuple((first, min(last, 127)) for first, last in symbol.ranges if first < 128)
        wide = [arm for first, last in symbol.ranges if last > 127 for arm in _utf8(max(first, 128), last)]
        return builder.choice([*[(Class(ascii_only),)] * bool(ascii_only), *wide], "utf8")

    for rule in reachable(root):
        rule.arms = [tuple(map(in_bytes, arm)) for arm in rule.arms]


def _utf8(first: int, last: int) -> Iterator[Arm]:
    """The range is split until each byte of its characters varies independently of the others."""
    cuts = [cut for cut in (0x800, 0x10000) if first < cut <= last]
    for low_bits in (0x3F, 0xFFF, 0x3FFFF):
        if first | low_bits != last | low_bits:
            cuts += [(first | low_bits) + 1] * bool(first & low_bits)
            cuts += [last & ~low_bits] * (last & low_bits != low_bits)
    if cuts:
        yield from _utf8(first, cuts[0] - 1)
        yield from _utf8(cuts[0], last)
    else:
        yield tuple(Class((pair,)) for pair in zip(chr(first).encode(), chr(last).encode(), strict=True))
