"""Stop a run that overfits."""

from rbmjax.fitting.scoring import Score

PATIENCE = 5


def init() -> int:
    """The number of records in a row that have overfitted."""
    return 0


def update(count: int, score: Score, highest: Score) -> int:
    """A dip in both likelihoods is only the noise of a high rate, which the schedule removes."""
    overfits = score.is_clearly_below(highest) and score.train > highest.train
    return count + 1 if overfits else 0


def has_run_out(count: int) -> bool:
    return count >= PATIENCE
