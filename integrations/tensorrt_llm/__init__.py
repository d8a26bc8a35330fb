"""maskahead in TensorRT-LLM: guided decoding, and a logits processor. Neither has been run in that engine."""

from .guided import register
from .processor import LogitsProcessor

__all__ = ["LogitsProcessor", "register"]
