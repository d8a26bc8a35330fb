"""What each row of a step's logits is for, decided once the pool has spoken."""

from __future__ import annotations

from ...overlap.lookahead import UNCONSTRAINED, Lookahead
from .batch import Prediction, Predictions, Row


def predictions_of(rows: list[Row], lookahead: Lookahead) -> Predictions:
    """One for each wanted position. Since it was planned, a text may have grown, ended or stalled."""
    predictions, late = Predictions(), lookahead.late
    slots, plain = predictions.slots, predictions.plain
    for row in rows:
        sequence = row.sequence
        text = sequence.text
        if not sequence.is_plain or row.guesses or not row.wanted or sequence.slot in late:
            _add_any(row, lookahead, predictions)
        elif row.end == len(text.tokens) == sequence.table.num_computed and text.ending is None:
            plain[sequence] = len(slots)
            slots.append(sequence.slot)
        else:
            slots.append(UNCONSTRAINED)
    return predictions


def _add_any(row: Row, lookahead: Lookahead, predictions: Predictions) -> None:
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

    for position in (at + 1 for at in row.wanted):
        if position in slots:
            predictions.add(slots[position], Prediction(row, position))
        elif has_pages and sequence.scores is not None and position in sequence.scores.due:
            predictions.add(UNCONSTRAINED, Prediction(row, position, text.tokens[position]))
        elif sequence.scores is not None and len(text.tokens) < position < max(slots, default=0):
            predictions.add(UNCONSTRAINED, Prediction(row, position, row.draft[position - len(text.tokens)]))
        else:
            predictions.add(UNCONSTRAINED, None)
            if is_late:  # these logits will be wanted again
                table.num_computed = min(table.num_computed, position - 1)
