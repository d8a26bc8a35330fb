import random

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.schema import generate

VOCABULARY = generate.small_vocabulary()


@settings(max_examples=300, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.randoms(use_true_random=False), st.integers(0, 999))
def test_generated_schemas_agree_with_jsonschema(shrinkable, seed):
    generate.check_against_jsonschema(generate.schema(shrinkable), random.Random(seed), VOCABULARY)
