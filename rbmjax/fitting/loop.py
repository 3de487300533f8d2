"""The loop of one stage of `fit`: train a while, score the model, apply the rules, record.

Each update is that of the stage's trainer. For `fit`'s own, it is in
`training/contrastive.py`, which `training/loop.py` scans over minibatches.
"""

import collections
import functools
import time
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax import Array

from rbmjax._core.hosts import gathered
from rbmjax.data.arrays import all_finite
from rbmjax.data.minibatches import Minibatches
from rbmjax.data.streaming import BatchStream
from rbmjax.fitting import chains
from rbmjax.fitting.defaults import Options, Settings, criterion_for, default_rate, may_end_early
from rbmjax.fitting.progress import Progress
from rbmjax.fitting.rules import average, backtracking, best, decay, odds, pace, patience
from rbmjax.fitting.schedule import Schedule
from rbmjax.fitting.scoring import Score, Scorer
from rbmjax.fitting.trainer import trainer_for
from rbmjax.fitting.watcher import Watcher
from rbmjax.kernels.keys import fold_in, split_keys
from rbmjax.rbm.trainable import Trainable
from rbmjax.sampling.trajectory import ladder_under
from rbmjax.training.history import History, TrainState, appended
from rbmjax.training.loop import Metrics, RunKeys, advance, begin, zero_totals

# A piece of training is short enough to interrupt. But each maps its working memory anew, which
# for a large model takes as long as a step.
_SECONDS_PER_PIECE, _STEPS_PER_LONG_PIECE, _SECONDS_PER_LONG_PIECE = 0.25, 16, 2
_MOST_GAP = 0.02  # between AIS and its reverse, as a share of the gain over independent units
_RECENT_RECORDS, _LAST_CALMING = 4, 4


class TrainingLoop:
    """Whenever it stops, `progress.best` has the model to return."""

    def __init__(
        self,
        key: Array,
        trainable: Trainable,
        options: Options,
        settings: Settings,
        batches: Minibatches,
        scorer: Scorer,
        watcher: Watcher,
    ) -> None:
        self.trainable, self.options, self.num_steps = trainable, options, settings["num_steps"]
        self.criterion, self.has_diverged = criterion_for(trainable, options), False
        self._keys, self._settings = RunKeys.of(key), settings
        self._scorer, self._watcher = scorer, watcher
        self._may_end_early = may_end_early(trainable, options)
        self._stream = BatchStream(batches, self._keys.start, self._keys.order)
        self._recent: collections.deque[best.Best] = collections.deque(maxlen=_RECENT_RECORDS)
        self._last_score: Score | None = None

        trainer = trainer_for(trainable, options, settings)
        state = begin(self._keys, trainable.start, self._stream.to_begin(), trainer)
        self._no_totals = zero_totals(self._keys.init, state, self._stream.at(0), trainer)
        self._stream.release()  # a stage that was resumed at its end never trains
        self.progress = self._first = self._first_progress(state)

    def _first_progress(self, state: TrainState) -> Progress:
        is_ours, has_valid = self.options.trainer is None, self._scorer.has_valid
        updates = Schedule(self.num_steps, self._may_end_early, has_valid, False).steps_per_score(0)
        score = self.score(state.model, updates * has_valid) if is_ours or has_valid else None
        # On training rows a start may owe its lead to a smaller decay, so there it is no rival.
        bar = score if has_valid else Score(-np.inf, None, 0.0)
        is_judged = has_valid or (is_ours and self.criterion == "likelihood")
        kept = best.Best(0, state.model, state.ladder, bar if is_judged else None)
        first = Progress(state, self._no_totals, {}, kept, patience.init())
        if score is None or not is_ours:
            return first
        ratio = self._settings["learning_rate"] / default_rate(self.trainable.rbm.hidden.size)
        way_back = backtracking.init(state, score, self.independent, ratio)
        return first._replace(
            backtracking=way_back,
            average=average.Average(state.rbms, 0),
            pace=pace.init(score.plus(-np.inf), may_rise=self.options.learning_rate is None),
            is_jumping=self._settings["sampler"] == "jumping",
            is_stuck=False,
        )

    def run(self) -> Iterator[None]:
        """Yield after each piece of training, and after each record."""
        piece = 1
        while not (self.is_done or self.has_diverged or self._watcher.has_stopped):
            end = self._schedule.record_after(self._recorded_step)
            if self.step < end:
                piece = self._train_a_piece(piece, end)
            else:
                self._review()
            yield
        self._stream.release()

    def advance(self, length: int, trainer: Any = None) -> tuple[TrainState, Metrics]:
        """The state and the totals after this many more updates, by its own trainer or this one."""
        now, batches = self.progress, self._stream.at(self.step)
        return advance(self._keys, now.state, batches, trainer or self.trainer, length, now.totals)

    def score(self, parameters: Any, num_updates: int = 0) -> Score:
        model = self.trainable.to_model(parameters)
        return self._scorer.score(model, self.criterion, num_updates)[0]

    def _train_a_piece(self, piece: int, end: int) -> int:
        """Take up to `piece` steps, and give the length of the next piece."""
        now, started = self.progress, time.perf_counter()
        end = min(end, average.next_step(self.step)) if now.average else end
        length = min(piece, end - self.step, self._stream.steps_left(self.step))
        state, totals = self.advance(length)
        self._stream.read_ahead()
        if all_finite(state.model):
            if now.average and self.step + length == end:
                now = now._replace(
                    average=average.update(now.average, state.rbms, end, self._calming)
                )
            self.progress = now._replace(state=state, totals=totals)
            speed = min(gathered(length / (time.perf_counter() - started)))
            long_piece = min(_STEPS_PER_LONG_PIECE, _SECONDS_PER_LONG_PIECE * speed)
            return min(2 * piece, int(max(1, _SECONDS_PER_PIECE * speed, long_piece)))
        if now.backtracking and backtracking.may_restart(now.backtracking):
            self._go_back(now.backtracking)
        elif length == 1:  # a longer piece is gone through again, to stop at the very step
            self._give_up()
        return 1

    def _review(self) -> None:
        """Apply the rules that are due, and record the result, unless they turn the run back."""
        now, step, record, score, doubt = self.progress, self.step, {}, None, 0.0
        probe_key, odds_key, redraw_key = split_keys(fold_in(self._keys.fill, step), 3)
        if now.pace:
            record["learning_rate"] = self.trainer.rate(step)
        if self._has_chains and self._schedule.is_probed(step) and not self._is_last:
            keeper = chains.Keeper(
                self.trainable, self._scorer, lambda n: self.advance(n)[0], self._new_strata
            )
            now = keeper.tended(probe_key, now)
        if odds.has_strata(now.state):
            now, record["sampler/log_z"] = self._rebalanced(odds_key, now)
        if self._is_scored(now):
            score, doubt, now = self._scored(redraw_key, now)
        if score and now.backtracking and now.pace and self.criterion == "likelihood":
            way_back = backtracking.update(now.backtracking, now.averaged, score, self.independent)
            if backtracking.should_restart(way_back, step == self.options.num_steps):
                return self._go_back(way_back)
            paced = pace.after_score(now.pace, score, self.independent)
            now = now._replace(backtracking=way_back, pace=paced)
        is_settled = True
        if score and self._adapts_decay:
            record["weight_decay"] = decay.current(now.state)
            # Too little of the run is then left to mend a model that has grown too sharp.
            is_late = now.patience.num_stalls > 0 or 2 * step > self.num_steps
            least = decay.least_change(doubt, must_hold=bool(now.is_stuck) and is_late)
            state, is_settled = decay.balanced(now.state, self.trainable, self._scorer, least)
            now = now._replace(state=state)
        if score and self._may_end_early and (is_settled or self._is_last):
            now = self._with_any_stall(now, score)
        if score and self._is_last:
            now = self._with_the_best_confirmed(now, score)
        return self._record(now, record, score)

    def _with_any_stall(self, now: Progress, score: Score) -> Progress:
        before, waited = self.progress.pace, now.patience
        if (
            before
            and now.pace
            and (now.pace.factor > before.factor or now.pace.ceiling < before.ceiling)
        ):
            waited = patience.afresh(waited)
        waited = patience.update(waited, score, self.independent)
        held = pace.held(now.pace) if now.pace and waited.num_stalls else now.pace
        return now._replace(patience=waited, pace=held)

    def _new_strata(self) -> Any:
        trainer = trainer_for(self.trainable, self.options, self._settings | odds.STRATIFIED)
        model = self.progress.state.model
        return begin(self._keys, model, self._stream.to_begin(), trainer).sampled_part.chains

    def _rebalanced(self, key: Array, now: Progress) -> tuple[Progress, float]:
        steps = self.step if self._is_last else self.step - self._recorded_step
        sweeps = steps * self._settings["num_sweeps"]
        state, log_z = odds.update(key, now.averaged, sweeps, self._is_last)
        return now.started_from(state), log_z

    def _scored(self, key: Array, now: Progress) -> tuple[Score, float, Progress]:
        """With the error of log Z. Its anneal seeks modes from the chains, and sends them some."""
        model = self.trainable.to_model(now.averaged.model)
        seeds = chains.positions(now.state) if self._has_chains else None
        updates = self._schedule.steps_per_score(self.step)
        score, annealed = self._scorer.score(
            model, self.criterion, updates, seeds, bool(now.is_stuck)
        )
        if annealed and self._has_chains and not odds.has_strata(now.state):
            now = now._replace(state=chains.redrawn(key, now.state, annealed))
        if annealed and annealed.gap > _MOST_GAP * max(score.train - self.independent, 0):
            score = score._replace(stderr=max(score.stderr, annealed.gap / 2))
            return score, score.stderr * 2, now
        return score, annealed.stderr if annealed else 0.0, now

    def _with_the_best_confirmed(self, now: Progress, last: Score) -> Progress:
        """A model may lead only because its anneal missed a mode, so it gets a second, as long."""
        kept, steps = now.best, now.records.get("step", np.zeros(0))
        if not (kept.score and kept.score.stderr and last.is_clearly_below(kept.score)):
            return now
        model, updates = (
            self.trainable.to_model(kept.model),
            self._schedule.steps_per_score(self.step),
        )
        again = self._scorer.second_opinion(model, self.criterion, updates)
        if again.value >= kept.score.value:  # an anneal errs by finding too little
            return now
        mended = {
            name: np.where(steps == kept.step, x, now.records[name])
            for name, x in again.as_record(self.criterion).items()
            if name in now.records
        }
        return now._replace(best=kept._replace(score=again), records=now.records | mended)

    def _record(self, now: Progress, record: dict[str, Any], score: Score | None) -> None:
        state, length = now.averaged, self.step - self._recorded_step
        record = {name: x / length for name, x in jax.device_get(now.totals).items()} | record
        if score and (self._scorer.has_valid or self._may_end_early):
            record |= score.as_record(self.criterion)
        model = self.trainable.to_model(state.model).parameters
        record = {"step": self.step} | record | self._watcher.metrics(model)
        kept = best.update(now.best, now.candidate(score))
        self.progress, self._last_score = (
            now._replace(totals=self._no_totals, records=appended(now.records, record), best=kept),
            score,
        )
        self._recent.appendleft(kept)
        self._watcher.report(model, record)

    def _go_back(self, way_back: backtracking.Backtracking) -> None:
        now, state = self.progress, way_back.last_good
        count = np.count_nonzero(now.records.get("step", np.zeros(0)) <= int(state.step))
        back = now.started_from(state)
        self.progress = back._replace(
            totals=self._no_totals,
            records={name: x[:count] for name, x in now.records.items() if count},
            best=best.update(now.best, back.candidate(None)),
            patience=patience.afresh(now.patience),
            backtracking=backtracking.restarted(way_back),
        )

    def _give_up(self) -> None:
        """The last finite model may be vast already, so keep one no worse than the start."""
        self.has_diverged, recorded = True, self.progress.best
        self.record_the_rest()
        if not self._scorer.has_valid:
            floor, latest = self.score(self._first.best.model).train, [*self._recent, recorded]
            sound = (x for x in latest if self.score(x.model).train >= floor)
            self.progress = self.progress._replace(best=next(sound, self._first.best))

    def score_anew(self) -> None:
        """For a resumed run whose scores came from a shorter schedule, or another estimator."""
        now, updates = self.progress, self._schedule.steps_per_score(self.step)
        if now.best.score and now.best.step:
            now = now._replace(best=now.best._replace(score=self.score(now.best.model, updates)))
        if now.backtracking and (first := self._first.backtracking):
            now = now._replace(backtracking=now.backtracking._replace(highest=first.highest))
        self.progress = now

    def record_the_rest(self) -> None:
        """Of a run that ends early. Between records, nothing holds the odds of strata."""
        now, has_odds_to_lose = self.progress, odds.has_strata(self.progress.state)
        if self.is_done or (self._recorded_step and has_odds_to_lose):
            return
        score = self.final_score if now.best.score and self.step > now.best.step else None
        if self.step > self._recorded_step:
            self._record(now, {}, score)
        elif score:
            self.progress = now._replace(best=best.update(now.best, now.candidate(score)))

    def _is_scored(self, now: Progress) -> bool:
        is_wanted = now.best.score is not None or self._may_end_early
        return is_wanted and (odds.has_strata(now.state) or self._schedule.is_scored(self.step))

    @property
    def _is_last(self) -> bool:
        """Whether the review of this step ends the run."""
        is_early = self._may_end_early and patience.is_last_round(self.progress.patience)
        return is_early or self.step == self.num_steps

    @property
    def _calming(self) -> float:
        """By which the rate and the average's memory shrink in the last round of chains that jump.

        The odds of far modes swing at any rate, and the average of swinging odds is biased.
        """
        is_last = self._may_end_early and patience.is_last_round(self.progress.patience)
        return _LAST_CALMING if is_last and self.progress.is_jumping else 1

    @property
    def _schedule(self) -> Schedule:
        has_strata = odds.has_strata(self.progress.state)
        return Schedule(self.num_steps, self._may_end_early, self._scorer.has_valid, has_strata)

    @property
    def _has_chains(self) -> bool:
        """Persistent ones of the default trainer, with no ladder to look after them."""
        is_tempered = self._settings.get("sampler") == "trajectory_tempering"
        return bool(self._settings.get("num_chains")) and not is_tempered

    @property
    def _adapts_decay(self) -> bool:
        is_free = self.options.trainer is None and self.options.weight_decay is None
        can_adapt = self.criterion == "likelihood" and self.trainable.decay_slopes
        return is_free and self._scorer.has_valid and bool(can_adapt)

    @property
    def _recorded_step(self) -> int:
        return int(self.progress.records.get("step", [0])[-1])

    @property
    def trainer(self) -> Any:
        settings = self.settings
        if self.progress.pace:
            settings["learning_rate"] *= self.progress.pace.factor
            if self._may_end_early:
                settings["learning_rate"] *= (
                    patience.rate_factor(self.progress.patience) / self._calming
                )
        return trainer_for(self.trainable, self.options, settings)

    @property
    def step(self) -> int:
        return int(self.progress.state.step)

    @property
    def is_done(self) -> bool:
        return (
            self.options.num_steps is None and patience.has_run_out(self.progress.patience)
        ) or self._recorded_step >= self.num_steps

    @property
    def num_restarts(self) -> int:
        return self.progress.backtracking.num_restarts if self.progress.backtracking else 0

    @property
    def first_settings(self) -> Settings:
        """With the present sampler, but before any change of the rate."""
        if not self._has_chains:
            return dict(self._settings)
        plain = {"sampler": "jumping" if self.progress.is_jumping else "gibbs"}
        return self._settings | (odds.STRATIFIED if odds.has_strata(self.progress.state) else plain)

    @property
    def settings(self) -> Settings:
        settings = self.first_settings
        if self.num_restarts:
            settings["learning_rate"] /= backtracking.RATE_DIVISOR**self.num_restarts
        return settings

    @functools.cached_property
    def independent(self) -> float:
        return self._scorer.independent(
            self.trainable.to_model(self.trainable.start), self.criterion
        )

    @functools.cached_property
    def final_score(self) -> Score:
        """Of the model as training left it."""
        known = self._last_score if self.step == self._recorded_step else None
        updates = self._schedule.steps_per_score(self.step)
        return known or self.score(self.progress.averaged.model, updates)

    @property
    def history(self) -> History:
        kept, state = self.progress.best, self.progress.state
        outcome = {"batch_size": self._stream.batch_size, "best_step": kept.step}
        if self.progress.backtracking:
            outcome["num_restarts"] = self.num_restarts
        ladder: Any = kept.ladder if kept.step else None
        if kept.step and self.settings.get("sampler") in ("jumping", "stratified"):
            rbm, samples = self.trainable.to_rbm(kept.model), odds.samples_of(state)
            ladder = functools.partial(ladder_under, self._keys.init, rbm, samples)
        metrics = {"step": np.zeros(0, int)} | self.progress.records
        return History(metrics, settings=self.settings | outcome, ladder=ladder)
