"""Where a stage stands, which is what a checkpoint holds of it."""

from typing import Any, NamedTuple

import numpy as np

from rbmjax.fitting.validation import Score
from rbmjax.sampling.ladder import Ladder
from rbmjax.training.history import TrainState
from rbmjax.training.loop import Metrics


class Snapshot(NamedTuple):
    step: int
    model: Any


class Progress(NamedTuple):
    """All that changes in a stage. It is replaced whole, so an interrupt finds it consistent."""

    state: TrainState
    totals: Metrics  # since the last record
    best: Snapshot
    best_ladder: Ladder | None
    recent: tuple[Snapshot, ...]  # at the last few records, newest first
    score: Score | None  # at the last record; None without validation rows
    highest: Score | None
    overfit_records: int
    records: dict[str, np.ndarray]
    last_good: TrainState | None  # for fit's own trainer, where to restart from after a divergence
    highest_gain: float = 0.0  # of the last good states
    diverged_records: int = 0  # since the last good one
    num_restarts: int = 0


def appended(records: dict[str, np.ndarray], record: dict[str, Any]) -> dict[str, np.ndarray]:
    """A run that was resumed with another monitor has NaN where a metric was not taken."""
    count = len(records.get("step", ()))

    def column(name: str) -> np.ndarray:
        new = np.array([record[name] if name in record else records[name][0] * np.nan])
        old = records[name] if name in records else np.full((count, *new.shape[1:]), np.nan)
        return np.concatenate([old, new]) if count else new

    return {name: column(name) for name in records | record}
