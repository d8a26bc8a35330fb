"""String formats, against `jsonschema`'s checker."""

import random

import pytest
from jsonschema import Draft202012Validator

from maskahead.grammars.ir import rx
from maskahead.grammars.runtime.explain import accepts
from maskahead.grammars.schema.formats import FORMATS

CHECKER = Draft202012Validator.FORMAT_CHECKER

EXAMPLES = {
    "date": (
        ["2024-02-29", "2000-02-29", "0001-01-01"],
        ["1900-02-29", "2023-04-31", "0000-01-01", "2024-1-1"],
    ),
    "time": (["23:59:59Z", "08:30:06.283185+05:30"], ["12:00:00", "24:00:00Z", "23:59:60Z"]),
    "date-time": (["1963-06-19T08:30:06Z", "1963-06-19t08:30:06.1z"], ["1963-06-19 08:30:06Z", "1963-06-19"]),
    "duration": (["P4DT12H30M5S", "P1Y2M", "PT36H", "P2W"], ["P", "PT", "P1D2H", "P1Y2W", "P2D1Y"]),
    "email": (
        ["a.b+c@example.com", '"a b"@x.org', "a@[127.0.0.1]", "a@[IPv6:::1]"],
        ["a..b@x.org", "a@", "é@x.org"],
    ),
    "idn-email": (["실례@실례.테스트", "a@example.com"], ["실례", "a@b@c"]),
    "hostname": (
        ["localhost", "xn--4gbwdl.example", "a" * 63],
        ["-a", "a_b", "a" * 64, "a." * 127 + "a", ""],
    ),
    "idn-hostname": (["실례.테스트", "münchen.de", "пример.рф", "www.example.com"], ["-é", "xn--X", "〮실례"]),
    "ipv4": (["192.168.0.1", "0.0.0.0"], ["256.1.1.1", "01.1.1.1", "1.1.1"]),
    "ipv6": (
        ["::", "::1", "1:2:3:4:5:6:7:8", "fe80::a:1.2.3.4", "1::"],
        ["1::2::3", "1:2:3:4:5:6:7", "::1%eth0"],
    ),
    "uri": (
        ["https://u:p@example.com:80/a%20b?c=d#e", "urn:a:b", "ldap://[::1]/c"],
        ["/a", "a:b c", "a:%2", "a:é"],
    ),
    "uri-reference": (["", "../a?b", "//host/a", "#x", "mailto:a@b"], ["\\a", "#a#b", "1a:b"]),
    "iri": (["http://ƒøø.ßår/?∂=π#ü"], ["/é", "http://a/\u200e"]),
    "iri-reference": (["//ƒøø.ßår/é", "âππ"], ["\\é"]),
    "uuid": (["2EB8AA08-aa98-11ea-b4aa-73b441d16380"], ["2eb8aa08aa9811eab4aa73b441d16380"]),
    "uri-template": (["http://example.com/{term:1}/{+path,x*}{?a.b}"], ["/{term", "{}", "{a:0}"]),
    "json-pointer": (["", "/", "/a~0b/~1/0"], ["a", "/~", "/~2"]),
    "relative-json-pointer": (["0", "1/a", "120#"], ["", "/a", "01", "-1"]),
    "regex": ([r"^(a|[b-d\s_-]{2,16})+?\.(?!x)$", "", "([^/]+)"], ["*", "[", "(a", "[z-a]", "a{3,2}"]),
}


def allows(name, text):
    form = FORMATS[name]()
    return form.min_chars <= len(text) <= (form.max_chars or len(text)) and accepts(form.regex, text)


def draw(regex, rng):
    """A random text of a plain regex, with a liking for the ends of ranges and counts."""
    match regex:
        case rx.Text(text):
            return text
        case rx.Chars(ranges):
            first, last = rng.choice(ranges)
            code = rng.choice([first, last, rng.randint(first, last)])
            return chr(first if 0xD800 <= code < 0xE000 else code)
        case rx.Concat(parts):
            return "".join(draw(part, rng) for part in parts)
        case rx.Union(arms):
            return draw(rng.choice(arms), rng)
        case rx.Repeat(body, low, high):
            high = low + 3 if high is None else high
            return "".join(draw(body, rng) for _ in range(rng.choice([high, rng.randint(low, high)])))
    raise AssertionError(f"not plain: {regex}")


def test_every_format_of_the_drafts_is_there():
    assert FORMATS.keys() == EXAMPLES.keys() >= CHECKER.checkers.keys()


@pytest.mark.parametrize("name", EXAMPLES)
def test_examples(name):
    good, bad = EXAMPLES[name]
    assert [text for text in good + bad if allows(name, text)] == good


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("name", FORMATS)
def test_the_checker_lies_between_the_inner_and_the_outer_language(name):
    form, rng = FORMATS[name](), random.Random(0)
    for _ in range(200):
        text = draw(form.regex, rng)
        if len(text) <= (form.max_chars or len(text)):
            assert CHECKER.conforms(text, name), text
        assert accepts(form.outer, text), text
        place = rng.randint(0, len(text))
        changed = text[:place] + rng.choice(["", *"09:./a%@"]) + text[place + rng.randint(0, 1) :]
        if allows(name, changed):
            assert CHECKER.conforms(changed, name), changed
        elif name in (
            "date",
            "time",
            "date-time",
            "hostname",
            "ipv4",
            "ipv6",
            "json-pointer",
            "regex",
            "uri",
        ):
            assert accepts(form.outer, changed) or not CHECKER.conforms(changed, name), changed


def test_the_calendar():
    dates = [f"{year:04}-02-29" for year in (*range(0, 10_000, 100), *range(1890, 2110))]
    dates += [f"2023-{month:02}-{day:02}" for month in range(14) for day in range(33)]
    assert [date for date in dates if allows("date", date) != CHECKER.conforms(date, "date")] == []
