"""What each row of a step's logits is for, decided once the pool has spoken."""

from __future__ import annotations

from ...overlap.lookahead import UNCONSTRAINED, Lookahead
from .batch import Prediction, Row


def predictions_of(rows: list[Row], lookahead: Lookahead) -> list[Prediction]:
    """One for each wanted position. Since it was planned, a text may have grown, ended or stalled."""
    predictions, late = [], lookahead.late
    for row in rows:
        sequence = row.sequence
        text = sequence.text
        is_next = row.end == len(text.tokens) == sequence.table.num_computed
        if is_next and len(row.wanted) == 1 and text.ending is None and sequence.slot not in late:
            predictions.append(
                Prediction(row, row.end, sequence.slot)
            )  # nearly every row, so it is spared the rest
        else:
            predictions += _unusual_predictions(row, lookahead)
    return predictions


def _unusual_predictions(row: Row, lookahead: Lookahead) -> list[Prediction]:
    sequence, text, table = row.sequence, row.sequence.text, row.sequence.table
    has_pages = table.num_computed > row.start  # or it has since been preempted, or has retired
    is_late = sequence.slot in lookahead.late
    # Where a token can be sampled, and under which mask.
    slots = {len(text.tokens): sequence.slot} if has_pages and text.ending is None and not is_late else {}
    kept = []
    for guess in row.guesses:
        if (
            guess.position in slots
            and guess.slot not in lookahead.late
            and guess.slot not in lookahead.outcomes
        ):
            slots[guess.position + 1 + len(guess.outcome.forced if guess.outcome else ())] = guess.slot
            kept.append(guess)
        else:
            lookahead.close(guess.slot)
    row.guesses = tuple(kept)

    predictions = []
    for position in (at + 1 for at in row.wanted):
        if position in slots:
            predictions.append(Prediction(row, position, slots[position]))
        elif has_pages and sequence.scores is not None and position in sequence.scores.due:
            predictions.append(Prediction(row, position, UNCONSTRAINED, text.tokens[position]))
        elif sequence.scores is not None and len(text.tokens) < position < max(slots, default=0):
            predictions.append(
                Prediction(row, position, UNCONSTRAINED, row.draft[position - len(text.tokens)])
            )
        else:
            predictions.append(Prediction(row, position, UNCONSTRAINED, counts=False))
            if is_late:  # these logits will be wanted again
                table.num_computed = min(table.num_computed, position - 1)
    return predictions
