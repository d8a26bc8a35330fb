"""Constraints made to hurt. `test_limits.py` checks how they end, and `benchmarks/limits.py` how soon."""

import maskahead as ma
from tests.support import allowed_ids

DEEP = 20_000
BILLION = 10**9
STRING = {"type": "string"}
EXPLODES = "[ab]*a[ab]{40}"


def nested(wrap, depth=DEEP, core=STRING):
    for _ in range(depth):
        core = wrap(core)
    return core


def chain(link, length, end=STRING):
    definitions = {f"d{i}": link({"$ref": f"#/$defs/d{i + 1}"}) for i in range(length)}
    return {"$defs": {**definitions, f"d{length}": end}, "$ref": "#/$defs/d0"}


def holds_itself(keyword):
    schema = {}
    schema[keyword] = [schema]
    return schema


def needs(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


def pigeons(holes):
    """One more pigeon than holes: small to write, and exponential to refute."""
    somewhere = [{"anyOf": [{"required": [f"{p}/{h}"]} for h in range(holes)]} for p in range(holes + 1)]
    pairs = [(p, q, h) for h in range(holes) for p in range(holes + 1) for q in range(p)]
    return {
        "type": "object",
        "allOf": somewhere + [{"not": {"required": [f"{p}/{h}", f"{q}/{h}"]}} for p, q, h in pairs],
    }


SCHEMAS = {
    "deep items": lambda: nested(lambda inner: {"items": inner}),
    "deep not": lambda: nested(lambda inner: {"not": inner}, 1000),
    "deep allOf": lambda: nested(lambda inner: {"allOf": [inner]}, 900),
    "deep const": lambda: {"const": nested(lambda inner: [inner], 1500, 0)},
    "deep text": lambda: '{"items": ' * DEEP + "{}" + "}" * DEEP,
    "refers to itself": lambda: {"allOf": [{"$ref": "#"}]},
    "holds itself": lambda: holds_itself("anyOf"),
    "const holds itself": lambda: holds_itself("enum"),
    "long chain of references": lambda: chain(dict, DEEP),
    "long chain of properties": lambda: chain(lambda ref: needs(a=ref), 10_000),
    "doubling properties": lambda: chain(lambda ref: needs(a=ref, b=ref), 100),
    "doubling allOf": lambda: chain(lambda ref: {"allOf": [ref, dict(ref)]}, 40),
    "doubling oneOf": lambda: chain(lambda ref: {"oneOf": [needs(a=ref), needs(b=ref), {"not": ref}]}, 30),
    "doubling const": lambda: {"const": nested(lambda inner: [inner, inner], 60, 0)},
    "doubling enum entry": lambda: {"enum": [nested(lambda inner: [inner, inner], 60, 0)], "type": "null"},
    "a billion items": lambda: {"type": "array", "minItems": BILLION},
    "a billion characters": lambda: {**STRING, "minLength": BILLION},
    "a million characters of a pattern": lambda: {**STRING, "minLength": 10**6, "pattern": "^(ab)*$"},
    "a million matches": lambda: {"type": "array", "contains": STRING, "minContains": 10**6},
    "a million keys": lambda: {"type": "object", "minProperties": 10**6},
    "huge enum": lambda: {"enum": list(range(200_000))},
    "large enum of numbers": lambda: {"enum": list(range(99_000))},
    "large enum of objects": lambda: {"enum": [{"a": i} for i in range(50_000)]},
    "large negated enum": lambda: {"type": "number", "not": {"enum": list(range(50_000))}},
    "large negated enum of strings": lambda: {**STRING, "not": {"enum": [f"w{i}" for i in range(90_000)]}},
    "large enum under a pattern": lambda: {"enum": [f"w{i}" for i in range(90_000)], "pattern": "1$"},
    "huge const": lambda: {"const": "a" * 3_000_000},
    "huge source": lambda: {"description": "a" * 5_000_000},
    "huge number": lambda: {"minimum": 10**5000},
    "exploding pattern": lambda: {
        **STRING,
        "pattern": f"^{EXPLODES}$",
        "not": {"pattern": "^[ab]*a[ab]{40}$|c"},
    },
    "many patterns on keys": lambda: {"patternProperties": {f"k{i}x": {"minimum": i} for i in range(200)}},
    "many patterns on a string": lambda: {**STRING, "allOf": [{"pattern": f"k{i}x"} for i in range(200)]},
    "many overlapping branches": lambda: {"oneOf": [needs(**{f"k{i}": STRING}) for i in range(2000)]},
    "many products": lambda: {
        "allOf": [{"anyOf": [{"pattern": f"a{i}"}, {"pattern": f"b{i}"}]} for i in range(60)]
    },
    "many allOf": lambda: {"allOf": [needs(**{f"k{i}": STRING}) for i in range(DEEP)]},
    "many anyOf": lambda: {"anyOf": [needs(**{f"k{i}": STRING}) for i in range(DEEP)]},
    "many costly numbers": lambda: needs(
        **{f"k{i}": {"type": "integer", "multipleOf": 4001 + 2 * i} for i in range(300)}
    ),
    "many costly patterns": lambda: needs(
        **{
            f"k{i}": {**STRING, "pattern": f"^(?=[ab]*a[ab]{{12}}x{i}$)[ab]*b[ab]{{12}}x{i}$|^z{{999}}$(?!a)"}
            for i in range(500)
        }
    ),
    "many ranges": lambda: needs(
        **{f"k{i}": {"minimum": i + 0.123, "maximum": 1e9 + i} for i in range(DEEP)}
    ),
    "wide with counts": lambda: {"properties": {f"k{i}": STRING for i in range(DEEP)}, "maxProperties": 9},
    "pigeons": lambda: pigeons(14),
}
HOSTILE = {f"schema: {name}": lambda make=make: ma.json_schema(make()) for name, make in SCHEMAS.items()}


def rules(template, length, last):
    return "\n".join(template.format(i=i, next=i + 1) for i in range(length)) + "\n" + last.format(i=length)


HOSTILE |= {
    "regex: deep": lambda: ma.regex("(" * DEEP + "a" + ")" * DEEP),
    "regex: a billion": lambda: ma.regex(f"a{{{BILLION}}}"),
    "regex: nested counts": lambda: ma.regex("((((a{1,999}){1,999}){1,999}){1,999})b"),
    "regex: exploding": lambda: ma.regex(EXPLODES),
    "regex: exploding over all text": lambda: ma.regex(".*[aeiou].{40}"),
    "regex: exploding and empty": lambda: ma.regex(f"(?!{EXPLODES}$){EXPLODES}"),
    "regex: many optionals": lambda: ma.regex("a?" * 60_000),
    "choice: huge": lambda: ma.choice([str(i) for i in range(200_000)]),
    "gbnf: deep": lambda: ma.gbnf("root ::= " + "(" * DEEP + '"a"' + ")" * DEEP),
    "gbnf: only itself": lambda: ma.gbnf("root ::= root"),
    "gbnf: doubling": lambda: ma.gbnf(
        "root ::= r0\n" + rules("r{i} ::= r{next} r{next}", 100, 'r{i} ::= "a"?')
    ),
    "gbnf: long chain": lambda: ma.gbnf(
        "root ::= r0\n" + rules('r{i} ::= r{next} "a"', DEEP, 'r{i} ::= "b" root?')
    ),
    "gbnf: a billion": lambda: ma.gbnf(f'root ::= "a"{{{BILLION}}}'),
    "lark: deep": lambda: ma.lark("start: " + "(" * DEEP + '"a"' + ")" * DEEP),
    "lark: only itself": lambda: ma.lark("start: start"),
    "lark: doubling": lambda: ma.lark("start: T0\n" + rules("T{i}: T{next} T{next}", 100, 'T{i}: "a"')),
    "lark: long chain": lambda: ma.lark("start: r0\n" + rules('r{i}: r{next} "a"', DEEP, 'r{i}: "b"')),
    "lark: a billion": lambda: ma.lark(f'start: "a"~{BILLION}'),
    "tag: deep": lambda: ma.structural_tag(
        {
            "type": "structural_tag",
            "format": nested(
                lambda inner: {"type": "sequence", "elements": [inner]}, core={"type": "any_text"}
            ),
        }
    ),
}

GROWING = {
    "properties": lambda size: ma.json_schema(
        needs(**{f"key_{i}": {**STRING, "maxLength": 9} for i in range(size)})
    ),
    "enum": lambda size: ma.json_schema({"enum": [f"value {i}" for i in range(size)]}),
    "references": lambda size: ma.json_schema(chain(lambda ref: needs(a=ref), size)),
    "tagged oneOf": lambda size: ma.json_schema(
        {"oneOf": [needs(kind={"const": i}) for i in range(size // 10)]}
    ),
    "regex": lambda size: ma.regex("|".join(f"w{i}[a-z]+" for i in range(size))),
    "gbnf": lambda size: ma.gbnf("root ::= r0\n" + rules('r{i} ::= "a" r{next} | "b"', size, 'r{i} ::= "c"')),
    "lark": lambda size: ma.lark("start: r0\n" + rules('r{i}: "a" r{next} | "b"', size, 'r{i}: "c"')),
}


def attempt(make, vocabulary):
    """ "served", or why not."""
    try:
        matcher = ma.compile(make(), vocabulary).matcher()
        for _ in range(4):
            choices = allowed_ids(matcher)
            assert matcher.accept(choices[len(choices) // 2])
    except ma.GrammarError as error:
        return error.cause
    except ma.MatcherError as error:
        return f"while matching: {error}".partition("\n")[0]
    return "served"
