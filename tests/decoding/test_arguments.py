"""A batch's inputs in the prompt: rows by position, columns as arguments, and nothing shortened."""

import json

import numpy as np
import pandas as pd
import pytest
import torch

import maskahead as ma
from tests.decoding import tiny

pytestmark = pytest.mark.filterwarnings("error::maskahead.GenerationWarning")

MAIL = pd.DataFrame({"id": [7, 8], "body": ["lunch?", None], "subject": ["hi", "ho"]}, index=[1, 0])
LONG = "word " * 30


@pytest.fixture(scope="module")
def llm():
    with ma.Generator(tiny.model(), tiny.tokenizer()) as llm:
        yield llm


def mail(subject, body="-"):
    """{subject}/{body}"""


def text(subject: str):
    """{subject}"""


def optional(subject: str | None):
    """{subject}"""


def record(row):
    """{row}"""


@pytest.fixture
def sent(llm, monkeypatch):
    def prompts(function, inputs, **shared):
        seen, submit = [], ma.Generator.submit

        def spy(prompt, *rest, **options):
            seen.append(prompt[-1]["content"])
            return submit(llm, [5], *rest, **options)

        monkeypatch.setattr(llm, "submit", spy)
        values = ma.structured(llm, bool)(function).batch(inputs, **shared)
        return [str(value) if isinstance(value, Exception) else seen.pop(0) for value in values]

    return prompts


@pytest.mark.parametrize(
    ("function", "inputs", "expected"),
    [
        (mail, MAIL, ["hi/lunch?", "ho/-"]),
        (mail, MAIL.convert_dtypes(), ["hi/lunch?", "ho/-"]),
        (mail, MAIL.set_index("subject"), ["hi/lunch?", "ho/-"]),
        (mail, [row for _, row in MAIL.iterrows()], ["hi/lunch?", "ho/-"]),
        (mail, list(MAIL.itertuples()), ["hi/lunch?", "ho/-"]),
        (mail, MAIL.to_dict("records"), ["hi/lunch?", "ho/-"]),
        (
            mail,
            [("hi", "lunch?"), ("ho", np.nan), (np.nan, "")],
            ["hi/lunch?", "ho/-", "this row has no subject"],
        ),
        (text, pd.Series(["hi", None], dtype=object), ["hi", "this row has no subject"]),
        (mail, MAIL.subject, ["hi/-", "ho/-"]),
        (mail, [{"a": 1}], ['{"a": 1}/-']),
        (text, MAIL, ["hi", "ho"]),
        (text, MAIL[["body"]], ["lunch?", "this row has no subject"]),
        (text, MAIL.body, ["lunch?", "this row has no subject"]),
        (text, [{"id": 7, "subject": "hi"}], ["hi"]),
        (text, MAIL[["id", "body"]][:1], ["none of the columns ['id', 'body'] is named 'subject'"]),
        (record, MAIL[:1], ['{"id": 7, "body": "lunch?", "subject": "hi"}']),
        (record, [pd.Series({"a": LONG, "n": np.int64(3)})], [json.dumps({"a": LONG, "n": 3})]),
        (record, [pd.DataFrame({"a": [LONG] * 99})], [json.dumps([{"a": LONG}] * 99)]),
        (
            record,
            [np.arange(2000), torch.arange(2000), pd.Series(range(2000))],
            [json.dumps([*range(2000)])] * 3,
        ),
        (
            record,
            [{"when": pd.Timestamp("2024-06-08"), "gone": pd.NA}],
            ['{"when": "2024-06-08T00:00:00", "gone": null}'],
        ),
        (optional, [{"id": 7, "subject": "hi"}], ["hi"]),
        (text, MAIL[["subject"]].set_axis(["a", "b"]).set_axis(["title"], axis=1), ["hi", "ho"]),
        (record, [pd.DataFrame({"n": [1]}, index=["north"])], ['[{"index": "north", "n": 1}]']),
        (record, [pd.Series([5, 5, 1], name="stars").value_counts()], ['{"5": 2, "1": 1}']),
        (record, [np.datetime64("2024-01-02", "ns")], ["2024-01-02T00:00:00.000000000"]),
        (record, [{10, 9, 100}], ["[9, 10, 100]"]),
        (record, [object()], ["object has no text but its repr"]),
    ],
)
def test_inputs(sent, function, inputs, expected):
    for prompt, wanted in zip(sent(function, inputs), expected, strict=True):
        assert prompt == wanted or (" " in wanted and wanted[0].isalpha() and wanted in prompt)


def test_a_key_that_may_be_a_misspelled_parameter_is_warned_of(sent):
    with pytest.warns(ma.GenerationWarning, match="'bdy'"):
        assert sent(mail, [{"subject": "hi", "bdy": "lunch?"}]) == ["hi/-"]


def test_a_row_names_the_one_parameter_that_is_not_shared(sent):
    assert sent(mail, [{"id": 7, "subject": "hi"}], body="lunch?") == ["hi/lunch?"]


@pytest.mark.parametrize(
    ("function", "row"),
    [(mail, {"id": 7, "body": "lunch?"}), (text, {"Subject": "hi"}), (text, ["hi", "ho"])],
)
def test_a_row_that_looks_like_several_arguments_but_goes_into_one_is_warned_of(sent, function, row):
    with pytest.warns(ma.GenerationWarning, match="went whole into subject"):
        assert sent(function, [row])[0].startswith(json.dumps(row))
