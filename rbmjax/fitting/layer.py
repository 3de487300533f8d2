"""Training one layer on the host, in compiled pieces short enough to interrupt."""

import collections
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from rbmjax._data import all_finite
from rbmjax.dbn.model import DBN
from rbmjax.dbn.stacking import lift_through
from rbmjax.fitting.decay import current_decay, rebalance_decay
from rbmjax.fitting.defaults import Plan
from rbmjax.fitting.judge import Judge, Score
from rbmjax.rbm import RBM
from rbmjax.sampling.trajectory import Ladder
from rbmjax.training.batches import make_feed
from rbmjax.training.history import History, TrainState
from rbmjax.training.loop import Metrics, advance, begin, zero_totals

_SECONDS_PER_PIECE = 0.25
_RECORDS, _RECORDS_WITH_VALID = 100, 20
_SNAPSHOTS = 4
_PATIENCE = 5  # records


class _Snapshot(NamedTuple):
    step: int
    rbm: RBM
    ladder: Ladder | None


class LayerFit:
    """The training of the top RBM of `layers`. Whenever it stops, `model` is the best so far."""

    def __init__(
        self,
        key: Array,
        layers: Sequence[RBM],
        data: Array,
        weight: Any,
        observed: Array | None,
        plan: Plan,
        judge: Judge,
    ) -> None:
        *self._lower, rbm = layers
        self._key, self._plan, self._judge = key, plan, judge
        self._feed = make_feed(data, plan.batch_size, weight, observed, lift_through(self._lower))
        self._state = begin(key, rbm, self._feed, plan.trainer)
        self._no_totals = zero_totals(key, self._state, self._feed, plan.trainer)
        self._totals = self._no_totals
        self._advance(0)  # compile now, or the progress bar would count that as training
        self._records: list[dict[str, Any]] = []
        self._recorded_step = self._overfit_records = 0
        self._start = self._best = _Snapshot(0, rbm, None)
        self._recent: collections.deque[_Snapshot] = collections.deque(maxlen=_SNAPSHOTS)
        self._highest = self._score = self._judged(self._start) if judge.has_valid else None

    @property
    def step(self) -> int:
        return int(self._state.step)

    @property
    def model(self) -> RBM:
        return self._choice().rbm

    @property
    def history(self) -> History:
        names = self._records[0] if self._records else ["step"]
        metrics = {name: np.array([record[name] for record in self._records]) for name in names}
        best = self._choice()
        outcome = {"batch_size": self._feed.batch_size, "best_step": best.step}
        return History(metrics, settings=self._plan.settings | outcome, ladder=best.ladder)

    def train(self, bar: Any) -> bool:
        """Train until done and return True, or stop at the last finite model and return False."""
        num_steps = self._plan.num_steps
        every = -(-num_steps // (_RECORDS_WITH_VALID if self._judge.has_valid else _RECORDS))
        piece = 1
        while self.step < num_steps and not self._has_overfitted():
            next_record = min(self._recorded_step + every, num_steps)
            length = min(piece, next_record - self.step)
            started = time.perf_counter()
            state, totals = self._advance(length)
            if not all_finite(state.trainer.rbm):
                if length == 1:
                    return False
                piece = 1  # go through the piece again, to stop at the very step
                continue
            self._state, self._totals = state, totals
            steps_per_second = length / (time.perf_counter() - started)
            piece = max(1, min(2 * piece, int(_SECONDS_PER_PIECE * steps_per_second)))
            bar.update(length)
            if self.step == next_record:
                self.record()
                if self._score is not None:
                    bar.set_postfix(valid=f"{self._score.valid:.2f}", refresh=False)
        return True

    def record(self) -> None:
        """Add the steps since the last record to the history, and judge the model they made."""
        length = self.step - self._recorded_step
        if not length:
            return
        record = {name: total / length for name, total in jax.device_get(self._totals).items()}
        latest = self._latest()
        if self._highest is None:
            self._best = latest
        else:
            record |= self._validate(latest, self._highest)
        self._recent.append(latest)
        self._records.append({"step": self.step, **record})
        self._recorded_step, self._totals = self.step, self._no_totals

    def retreat(self) -> None:
        """After a divergence, choose a sound model: the last finite one may be vast already."""
        self.record()
        if not self._judge.has_valid:
            floor = self._judged(self._start).train
            sound = (s for s in reversed(self._recent) if self._judged(s).train >= floor)
            self._best = next(sound, self._start)

    def final_score(self) -> Score:
        """The score of the model as training left it."""
        return self._score or self._judged(self._latest())

    def _validate(self, latest: _Snapshot, highest: Score) -> dict[str, Any]:
        """Keep the latest model if it validates well, and adapt the decay."""
        score = self._score = self._judged(latest)
        record = {"train_log_likelihood": score.train, "valid_log_likelihood": score.valid}
        # Within the estimator's error, trust the longer training over a lucky estimate.
        if not score.is_clearly_below(highest):
            self._best = latest
            self._highest = max(highest, score, key=lambda score: score.valid or 0)
        # A dip in both likelihoods is the noise of a high rate, which the schedule will cure.
        overfits = self._best is not latest and score.train > highest.train
        self._overfit_records = self._overfit_records + 1 if overfits else 0
        if self._plan.has_own_decay:
            record["weight_decay"] = float(current_decay(self._state.trainer))
            rows = self._judge.rows_at_top(DBN((*self._lower, latest.rbm)))
            self._state = self._state.replace(trainer=rebalance_decay(self._state.trainer, *rows))
        return record

    def _has_overfitted(self) -> bool:
        return self._plan.may_stop_early and self._overfit_records >= _PATIENCE

    def _advance(self, length: int) -> tuple[TrainState, Metrics]:
        return advance(self._key, self._state, self._feed, self._plan.trainer, length, self._totals)

    def _judged(self, snapshot: _Snapshot) -> Score:
        dbn = DBN((*self._lower, snapshot.rbm))
        return self._judge.score(dbn, self._plan.num_steps, snapshot.ladder)

    def _latest(self) -> _Snapshot:
        return _Snapshot(self.step, self._state.trainer.rbm, self._state.ladder)

    def _choice(self) -> _Snapshot:
        """The best model. One that there was no time to judge is taken on trust."""
        return self._best if self._recorded_step == self.step else self._latest()
