"""Tool calls, and the structural tags that describe how a model family writes them."""

from .calls import Reply, ToolCall, tools
from .front import structural_tag

__all__ = ["Reply", "ToolCall", "structural_tag", "tools"]
