"""Tool calls, and the structural tags that describe how a model family writes them."""

from .calls import Reply, ToolCall, tools
from .structural import TagGrammar, structural_tag

__all__ = ["Reply", "TagGrammar", "ToolCall", "structural_tag", "tools"]
