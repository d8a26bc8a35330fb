"""Ray Data with two actors on SmolLM2. These settings keep Ray on loopback; do not start it without them."""

import json
import os
import tempfile
from pathlib import Path
from typing import Literal

import pydantic
import pytest

from tests.engines import cases, environment

environment.use(environment.RAY)

import ray
from huggingface_hub.constants import HF_HOME

import maskahead as ma
from maskahead.integrations.ray import generate

OPTIONS = {"generator_options": {"cache_bytes": 64 << 20}, "batch_size": 3, "max_tokens": 80}


@pytest.fixture(scope="module", autouse=True)
def cluster():
    with tempfile.TemporaryDirectory() as home, pytest.MonkeyPatch.context() as patch:
        # With this file in its home, Ray does not ask cloud metadata services where it is running.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        patch.setenv("HF_HOME", HF_HOME)
        patch.setenv("HOME", home)
        assert all(os.environ[name] == value for name, value in environment.RAY.items())
        ray.init(address="local", include_dashboard=False, num_cpus=4, object_store_memory=256 << 20)
        yield
        ray.shutdown()


def test_two_actors_and_a_bad_row():
    class Person(pydantic.BaseModel):
        age: int = pydantic.Field(ge=0, le=120)
        city: Literal["London", "Paris"]

    prompts = [f"Ada is {age} and lives in Paris." for age in range(30, 36)]
    prompts[2] = None
    dataset = ray.data.from_items([{"id": id, "prompt": prompt} for id, prompt in enumerate(prompts)])
    rows = sorted(
        generate(dataset, cases.MODEL, Person, actors=2, **OPTIONS).take_all(), key=lambda row: row["id"]
    )
    assert [row["prompt"] for row in rows] == prompts
    bad = rows.pop(2)
    assert bad["output_finish_reason"] == "error" and "prompt" in bad["output_error"]
    for row in rows:
        assert (row["output_finish_reason"], row["output_error"]) == ("stop", None)
        Person.model_validate_json(row["output_text"])


def test_a_schema_for_each_row():
    schemas = [*map(json.dumps, [*cases.SCHEMAS[:3], cases.MALFORMED]), "{", None]
    items = [{"id": id, "prompt": cases.QUESTION, "schema": schema} for id, schema in enumerate(schemas)]
    results = generate(ray.data.from_items(items), cases.MODEL, schema_column="schema", **OPTIONS)
    rows = sorted(results.take_all(), key=lambda row: row["id"])
    for row in rows[:3]:
        cases.assert_valid(row["output_text"], json.loads(row["schema"]))
    assert [row["output_error"].partition(":")[0] for row in rows[3:]] == ["GrammarError"] * 3


def test_mistakes_in_the_call_raise_on_the_driver():
    dataset = ray.data.from_items([{"prompt": "Hello"}])
    with pytest.raises(ma.GrammarError):
        generate(dataset, cases.MODEL, cases.MALFORMED)
    with pytest.raises(TypeError, match="schema_column"):
        generate(dataset, cases.MODEL)
    with pytest.raises((TypeError, ValueError), match="temprature"):
        generate(dataset, cases.MODEL, int, temprature=1.0)
