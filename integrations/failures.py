"""What every adapter does when one sequence goes wrong inside its host's step.

An exception there would stop the other sequences too, or be swallowed. So the sequence's follower fails
(`Follower.fail`): the cause is logged, and from then on the follower allows only stop tokens and accepts
nothing. No text goes on unconstrained. The adapter then tells its user by the best way that the host has: it
rejects the stop token, so that a server fails that request, or it raises where the caller can catch it.
"""

import logging

logger = logging.getLogger("maskahead")


def log_failure(error: BaseException) -> None:
    logger.error("maskahead is ending a request: %s", error)


def sendable_message(error: BaseException) -> str:
    """An error's text, fit to send or store: it may quote a lone surrogate from its input."""
    return str(error).encode(errors="backslashreplace").decode()
