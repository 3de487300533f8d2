"""Where one stage of `fit` stands: its training, its records, and the state of each rule."""

from typing import NamedTuple

import numpy as np

from rbmjax.fitting.rules.average import Average
from rbmjax.fitting.rules.backtracking import Backtracking
from rbmjax.fitting.rules.best import Best
from rbmjax.fitting.rules.pace import Pace
from rbmjax.fitting.rules.patience import Patience
from rbmjax.fitting.scoring import Score
from rbmjax.training.history import TrainState
from rbmjax.training.loop import Metrics


class Progress(NamedTuple):
    """All that a checkpoint needs. It is replaced whole, so an interrupt finds it consistent."""

    state: TrainState
    totals: Metrics  # since the last record
    records: dict[str, np.ndarray]
    best: Best
    patience: Patience
    # The rest are None for a trainer of the user's.
    backtracking: Backtracking | None = None
    average: Average | None = None
    pace: Pace | None = None
    is_jumping: bool | None = None
    is_stuck: bool | None = None  # under Gibbs sweeps alone

    @property
    def averaged(self) -> TrainState:
        """The state with the model that is judged."""
        return self.state.with_rbms(self.average.model) if self.average else self.state

    def candidate(self, score: Score | None) -> Best:
        state = self.averaged
        return Best(int(state.step), state.model, state.ladder, score)

    def started_from(self, state: TrainState) -> "Progress":
        fresh = self.average and Average(state.rbms, int(state.step))
        return self._replace(state=state, average=fresh)
