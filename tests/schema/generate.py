"""Random schemas and values over a few keys and constants, so that they often meet."""

import copy
import json
import warnings

import maskahead as ma
from tests.schema.oracle import errors, finished_walks, loads

DRAFTS = {
    4: "http://json-schema.org/draft-04/schema#",
    6: "http://json-schema.org/draft-06/schema#",
    7: "http://json-schema.org/draft-07/schema#",
    2019: "https://json-schema.org/draft/2019-09/schema",
    2020: "https://json-schema.org/draft/2020-12/schema",
}
KEYS = ["a", "b", "ab", "é"]
SCALARS = [None, True, False, 0, 1, 2, 3, -1, 6, 10, 0.5, 2.5, "", "a", "b", "ab", "ba", "aab", "é", '"', "1"]
TYPES = ["null", "boolean", "integer", "number", "string", "array", "object"]
PATTERNS = ["^a", "b$", "^[ab]+$", "a.", "^.?$", "^(?!ab)", "^(a|b|ab)$"]


def value(rng, depth=2):
    kind = rng.randrange(4) if depth else 0
    if kind < 2:
        return rng.choice(SCALARS)
    if kind == 2:
        return [value(rng, depth - 1) for _ in range(rng.randrange(4))]
    return {key: value(rng, depth - 1) for key in rng.sample([*KEYS, "c"], rng.randrange(4))}


def subschema(rng, draft, depth, nested, earlier):
    """`nested`: within a property or an item, where a reference to the root is no endless loop.

    Real schemas repeat themselves, so it may be a copy of an `earlier` one.
    """
    if earlier[nested] and rng.random() < 0.15:
        return copy.deepcopy(rng.choice(earlier[nested]))
    if draft > 4 and rng.random() < 0.08:
        return rng.random() < 0.6

    def same():
        return subschema(rng, draft, depth - 1, nested, earlier)

    def inner():
        return subschema(rng, draft, depth - 1, True, earlier)

    def several(make):
        return [make() for _ in range(rng.randint(1, 3))]

    def keys():
        return rng.sample(KEYS, rng.randint(1, 2))

    def count():
        return rng.randrange(4)

    makers = {
        "type": lambda: rng.choice(TYPES) if rng.random() < 0.7 else rng.sample(TYPES, 2),
        "enum": lambda: [value(rng, rng.choice([0, 0, 0, 1])) for _ in range(rng.randint(1, 4))],
        "const": lambda: value(rng, rng.choice([0, 0, 2])),
        "minimum": lambda: rng.choice([-1, 0, 1, 2.5]),
        "maximum": lambda: rng.choice([0, 2, 2.5, 6]),
        "exclusiveMaximum": lambda: rng.random() < 0.5 if draft == 4 else rng.choice([1, 2.5]),
        "multipleOf": lambda: rng.choice([2, 3, 0.5]),
        "pattern": lambda: rng.choice(PATTERNS),
        "required": keys,
        "uniqueItems": lambda: True,
        **dict.fromkeys(["minLength", "maxLength", "minItems", "maxItems"], count),
        **dict.fromkeys(["minProperties", "maxProperties", "minContains", "maxContains"], count),
        "dependentRequired": lambda: {key: keys() for key in keys()},
    }
    branches = {
        **dict.fromkeys(["allOf", "anyOf", "oneOf"], lambda: several(same)),
        **dict.fromkeys(["not", "if"], same),
        **dict.fromkeys(["additionalProperties", "contains", "propertyNames", "additionalItems"], inner),
        "properties": lambda: {key: inner() for key in keys()},
        "patternProperties": lambda: {
            pattern: inner() for pattern in rng.sample(PATTERNS, rng.randint(1, 2))
        },
        "items": lambda: (
            several(inner) if draft < 2020 and rng.random() < 0.4 else rng.choice([{}, inner()]) or {}
        ),
        "prefixItems": lambda: several(inner),
        "dependencies" if draft < 2019 else "dependentSchemas": lambda: {key: same() for key in keys()},
    }
    if draft == 2020:  # jsonschema's 2019-09 versions of these miss annotations
        branches |= dict.fromkeys(["unevaluatedProperties", "unevaluatedItems"], inner)
    if nested and rng.random() < 0.05:
        return {"$ref": "#"}
    pool = [*makers, *["type"] * 3] + [*branches, "properties", "oneOf", "not"] * (2 if depth > 0 else 0)
    schema = {keyword: (makers | branches)[keyword]() for keyword in rng.sample(pool, rng.randint(1, 3))}
    if "if" in schema:
        schema |= {keyword: same() for keyword in rng.sample(["then", "else"], rng.randint(1, 2))}
    earlier[nested].append(schema)
    return schema


def schema(rng):
    draft = rng.choice([4, 6, 7, 2019, 2020, 2020, 2020])
    root = subschema(rng, draft, rng.randint(1, 3), False, {False: [], True: []})
    return {"$schema": DRAFTS[draft], **root} if isinstance(root, dict) else root


def check_against_jsonschema(made, rng, vocabulary):
    """Returns whether the schema was enforced. If so, we and `jsonschema` agree on values and on walks."""
    values = [value(rng) for _ in range(30)] + SCALARS
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ma.SchemaWarning)
        try:
            grammar = ma.json_schema(made, key_order="any")
            grammar.matches("")
        except ma.GrammarError as error:
            if "unsatisfiable" not in error.cause:
                return False
            assert not [each for each in values if not errors(made, each)], (made, "is satisfiable")
            return True
        for each in values:
            text = json.dumps(each, ensure_ascii=False)
            assert grammar.matches(text) == (not errors(made, each)), (made, text)
        for key_order in ("any", "schema"):
            for text in finished_walks(made, vocabulary, rng, 3, 25, key_order=key_order):
                assert not errors(made, loads(text)), (made, text)
    return True


def small_vocabulary():
    """Every byte, and tokens that split a character or span terminals."""
    pieces = [
        '"a',
        '"b"',
        '"ab"',
        '":',
        '": ',
        '": "',
        '", "',
        '","',
        'a"',
        'b",',
        'a", "a"',
        '"}',
        '"]',
        "}]",
        "]}",
    ]
    pieces += [
        '{"',
        '{"a": ',
        '["',
        '[""',
        '"", ""',
        ", ",
        "1, 1",
        "1,",
        "0]",
        "10",
        "2.5",
        "true",
        "null,",
        "ab",
        "aa",
    ]
    pieces += ['"é', 'é"', "\\u00", "\\u0061", '\\"', " \n", ' "', "[]", "{}", "-1", "e1"]
    tokens = [bytes([byte]) for byte in range(256)] + [piece.encode() for piece in pieces]
    tokens += [b'"\xc3', b'\xa9"', b"\xa9\xc3", b"\xf0\x9f", b'\x99\x82", "']
    return ma.Vocabulary(tokens, size=len(tokens) + 1, stop_tokens=[len(tokens)])
