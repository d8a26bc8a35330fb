import pytest

import maskahead as ma
from tests.core.hostile import HOSTILE, attempt
from tests.support import allowed

SERVED = None
OUTCOMES = {
    "schema: deep items": "max_depth",
    "schema: deep not": "max_depth",
    "schema: deep const": "max_depth",
    "schema: deep text": "max_depth",
    "schema: refers to itself": "refers to itself",
    "schema: holds itself": "refers to itself",
    "schema: long chain of references": "max_depth",
    "schema: long chain of properties": SERVED,
    "schema: doubling properties": SERVED,
    "schema: doubling oneOf": "max_work",
    "schema: doubling const": SERVED,
    "schema: a billion items": "max_repeat",
    "schema: a million characters of a pattern": "max_states",
    "schema: a million matches": "max_work",
    "schema: a million keys": SERVED,
    "schema: huge enum": "max_choices",
    "schema: large enum of objects": "max_work",
    "schema: large negated enum": "max_work",
    "schema: huge source": "max_source_bytes",
    "schema: huge number": "digits",
    "schema: exploding pattern": "max_states",
    "schema: many patterns on keys": "max_work",
    "schema: many allOf": "max_work",
    "schema: many ranges": "max_work",
    "schema: wide with counts": SERVED,
    "schema: pigeons": "max_states",
    "regex: nested counts": SERVED,
    "regex: exploding": SERVED,
    "regex: exploding and empty": "max_states",
    "gbnf: doubling": SERVED,
}


@pytest.mark.parametrize("name", OUTCOMES)
def test_a_hostile_constraint_is_served_or_names_its_limit(name, byte_vocabulary):
    assert (OUTCOMES[name] or "served") in attempt(HOSTILE[name], byte_vocabulary)


def test_a_refusal_does_not_depend_on_what_is_cached():
    schema = {"properties": {f"k{i}": {"minimum": i, "pattern": f"^{i}"} for i in range(20)}}
    for title in "ab":
        with pytest.raises(ma.GrammarError, match="max_work=1,000"):
            ma.json_schema({**schema, "title": title}, limits=ma.Limits(max_work=1000))
        assert ma.json_schema(schema).matches('{"k3": 3}')


def test_a_shortcut_that_runs_out_of_work_leaves_the_mask_exact(smollm_vocabulary):
    matcher = ma.compile(HOSTILE["regex: nested counts"](), smollm_vocabulary).matcher()
    texts = map(smollm_vocabulary.token_bytes, range(smollm_vocabulary.size))
    viable = {
        token for token, text in enumerate(texts) if text[:1] == b"a" and text.lstrip(b"a") in (b"", b"b")
    }
    assert allowed(matcher) == viable


def test_a_long_sequence_moves_to_fresh_caches():
    limits = ma.Limits(max_cache_bytes=1 << 20, max_grammar_cache_bytes=1 << 20)
    vocabulary = ma.Vocabulary([b"a", b"b"], limits=limits)
    matcher = ma.compile(ma.regex("a{60000}b"), vocabulary).matcher()
    assert matcher.accept_all([0] * 60_000) and allowed(matcher) == {1}
    matcher.rollback(59_999)
    assert allowed(matcher) == {0}
    ma.compile(ma.regex("b"), vocabulary)
    assert sum(vocabulary.engine.num_bytes()) < 2 << 20
