"""Tool calls, and the structural tags that describe how a model family writes them."""

from .calls import ToolsGrammar, tools
from .replies import Reply, ToolCall, call_id
from .structural import TagGrammar, structural_tag
from .writing import COMMON_FAMILY, family_of, write_calls, write_reply

__all__ = [
    "COMMON_FAMILY",
    "Reply",
    "TagGrammar",
    "ToolCall",
    "ToolsGrammar",
    "call_id",
    "family_of",
    "structural_tag",
    "tools",
    "write_calls",
    "write_reply",
]
