"""Each value is found where `json` finds it, however the text is cut."""

import json

from hypothesis import given, settings
from hypothesis import strategies as st

from maskahead.grammars.json_scan import JsonScan

SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False)
TEXTS = st.text('ab"\\/~,:]} é😀\n', max_size=5)
VALUES = st.recursive(
    SCALARS | TEXTS, lambda inner: st.lists(inner) | st.dictionaries(TEXTS, inner), max_leaves=9
)


@settings(derandomize=True, deadline=None)
@given(VALUES, st.sampled_from([None, 2]), st.booleans(), st.integers(1, 5))
def test_values_are_where_the_scan_says(value, indent, ensure_ascii, size):
    text, scan = json.dumps(value, indent=indent, ensure_ascii=ensure_ascii).encode() + b"\n", JsonScan()
    for start in range(0, len(text), size):
        scan.feed(text[start : start + size])

    def check(node, expected):
        assert json.loads(text[node.start : node.end]) == expected
        keys = (
            list(expected)
            if node.kind == "object"
            else list(range(len(expected)))
            if node.kind == "array"
            else []
        )
        assert [child.path for child in node.children] == [(*node.path, key) for key in keys]
        assert (node in scan.scalars) == (not isinstance(expected, dict | list))
        for child in node.children:
            check(child, expected[child.path[-1]])

    check(scan.root, value)
    assert not scan.open


def test_pointers_and_what_is_still_open():
    scan = JsonScan(b'{"a/b": [1, {"~": "unfinis')
    assert [node.pointer for node in scan.open] == ["", "/a~1b", "/a~1b/1", "/a~1b/1/~0"]
    assert JsonScan(b"12").root.end is None and JsonScan.of_whole(b"12").root.end == 2
