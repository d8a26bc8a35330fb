"""Walks that hold our masks against XGrammar's, on a vocabulary small enough to compare in full."""

import json
import re
import string
from functools import cache

import numpy as np
import xgrammar
from xgrammar.builtin_structural_tag import _structural_tag_registry

import maskahead as ma

FAMILIES = sorted(_structural_tag_registry)
MARKERS = re.compile(r"\]<\]minimax\[>\[|<\|\"\|>|<[^<>\s\"=]+>")
# Pieces that cross from one part of a format into the next, and markers of the schema styles.
PIECES = ['{"', '":', '": "', '",', '"}', "}}", "}\n", "\n\n", ">\n", "</", "><", '">', "ab", "é", "<|", "|>"]
PIECES += [
    "</parameter>",
    "</arg_value>",
    "</cofl:value>",
    '<|"|>',
    "<|close|>argument<|sep|>",
    "]<]minimax[>[",
]
PIECES += ["</｜DSML｜parameter>", "</｜DSML｜ parameter>", "<arg_key>", "</arg_key>", "<arg_value>"]


def strings_in(value):
    if isinstance(value, str):
        return [value]
    values = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return [text for item in values for text in strings_in(item)]


def tokens_for(tag):
    """Single characters, and the tag's strings and markers as whole tokens."""
    texts = strings_in(tag)
    chars = string.ascii_letters + string.digits + string.punctuation.replace("\\", "") + " \n｜▁"
    markers = [marker for text in texts for marker in MARKERS.findall(text)]
    pieces = [*chars, *PIECES, *markers, *(text for text in texts if "\\" not in text and text.strip())]
    return tuple(dict.fromkeys(piece.encode() for piece in pieces))


@cache
def engines(tokens):
    """Every byte has a token, so that no text is pruned; walks and comparisons keep to `tokens`."""
    texts = [*tokens, *(bytes([byte]) for byte in range(256) if bytes([byte]) not in tokens), b""]
    info = xgrammar.TokenizerInfo(texts, stop_token_ids=[len(texts) - 1])
    return ma.Vocabulary(texts, stop_tokens=[len(texts) - 1]), xgrammar.GrammarCompiler(info, max_threads=1)


def bits(mask):
    return set(np.flatnonzero(np.unpackbits(mask.view(np.uint8), bitorder="little")).tolist())


def compare(tag, rng, *, walks, tokens=None, max_tokens=150, explained=lambda text, token, ours: False):
    """Asserts equal masks along random walks, and returns the texts of the walks that finished."""
    tokens = tokens or tokens_for(tag)
    vocabulary, compiler = engines(tokens)
    stop = vocabulary.stop_tokens[0]
    ours = ma.compile(ma.structural_tag(tag), vocabulary)
    theirs = compiler.compile_structural_tag(json.dumps(tag))
    mask, finished = vocabulary.new_mask(), []
    compared = {*range(len(tokens)), stop}
    for _ in range(walks):
        matcher, peer, text = ours.matcher(), xgrammar.GrammarMatcher(theirs), ""
        for step in range(max_tokens):
            matcher.fill_mask(mask)
            allowed = bits(mask) & compared
            peer.fill_next_token_bitmask(mask)
            expected = bits(mask) & compared
            for token in allowed ^ expected:
                piece = vocabulary.token_bytes(token).decode()
                if token in allowed and peer.fork().accept_token(token):
                    continue  # XGrammar's mask leaves out a token that its own matcher takes
                side = "only we allow" if token in allowed else "only XGrammar allows"
                assert explained(text, piece, token in allowed), f"{side} {piece!r} after {text!r}"
            both = sorted(allowed & expected)
            if both == [stop] or (stop in both and rng.random() < step / 30):
                finished.append(text)
                break
            token = pick([token for token in both if token != stop], vocabulary, text, rng)
            assert matcher.accept(token)
            assert peer.accept_token(token)
            text += vocabulary.token_bytes(token).decode()
    return finished


def pick(allowed, vocabulary, text, rng):
    """Favours what opens and closes things, and keeps runs of whitespace and digits short."""

    def weight(piece):
        if (piece.isspace() and text[-1:].isspace()) or (piece.isdigit() and text[-1:].isdigit()):
            return 1e-6
        return 30 if piece[0] in '<]"{}' else 0.3 if piece.isspace() else 1

    return rng.choices(allowed, [weight(vocabulary.token_bytes(token).decode()) for token in allowed])[0]
