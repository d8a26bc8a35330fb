"""TensorRT-LLM needs a GPU. These are the adapter's own tests, beside the older libraries that it pins."""

from tests.integrations.test_tensorrt_llm import *  # noqa: F403
