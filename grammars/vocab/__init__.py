"""From a tokenizer to a `Vocabulary`."""

from .vocabulary import Vocabulary as Vocabulary
from .vocabulary import token_ids as token_ids
