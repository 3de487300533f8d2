"""Quick likelihoods during a fit, for early stopping and for noticing a bad model."""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from rbmjax._core.hosts import to_host
from rbmjax._core.random import split_keys
from rbmjax.data.batch import Batch
from rbmjax.data.labels import Labels
from rbmjax.evaluation.baseline import independent_log_prob
from rbmjax.evaluation.scores import mean_bound
from rbmjax.fitting import divergence
from rbmjax.fitting.decay import rebalance_decay
from rbmjax.fitting.defaults import Plan
from rbmjax.fitting.far_modes import without_far_modes
from rbmjax.fitting.modes import CHAINS_PER_ROUND, weigh_modes
from rbmjax.inference.sums import summed_log_z
from rbmjax.likelihood.ais import ais
from rbmjax.likelihood.estimate import Estimate
from rbmjax.likelihood.exact import partition_cost
from rbmjax.rbm.energies import hidden_mean, visible_field
from rbmjax.rbm.family import Model, Part
from rbmjax.rbm.model import RBM
from rbmjax.sampling.ladder import Ladder
from rbmjax.training.history import TrainState
from rbmjax.units.matching import draw_states, parameter_dtype
from rbmjax.units.parts import log_conditional
from rbmjax.units.protocol import Units
from rbmjax.units.scaling import is_real, real_columns

_ROWS, _ROWS_WITHOUT_VALID = 8192, 2048
_ROWS_TO_RECONSTRUCT = 256
_EXACT_TERMS = 2**27
_AIS_CHAINS, _SEEDS = 64, 128
_LADDER_STDERR = 0.4  # nats; about what a ladder's running log Z is off by
_UPDATES_PER_AIS_STEP = 20
_FEWEST_AIS_STEPS, _MOST_AIS_STEPS = 200, 2000
_SHORTENING_OF_A_SEARCH = 4


class Score(NamedTuple):
    """Mean log-likelihoods, or their bounds for a stack, and the estimator's error."""

    train: float
    valid: float | None
    stderr: float

    def is_clearly_below(self, other: "Score") -> bool:
        assert self.valid is not None and other.valid is not None
        return not self.valid >= other.valid - 2 * math.hypot(self.stderr, other.stderr)


class Validator:
    """Scores models on fixed rows with a fixed key, so that their differences are steady."""

    def __init__(self, key: Array, visible: Units, data: Batch, valid: Batch | None) -> None:
        self._key, *self._row_keys, self._upward_key = split_keys(key, 6)
        self._visible, self._data, self._valid = visible, data, valid
        self.has_valid = valid is not None

    @functools.cached_property
    def _splits(self) -> list["Subset"]:
        """Some training rows and, if there are any, some validation rows."""
        visible, keys = self._visible, self._row_keys

        def subset(keys: list[Array], data: Batch) -> Subset:
            rows = data.sample(keys[0], _ROWS if self.has_valid else _ROWS_WITHOUT_VALID)
            states = rows.values.astype(parameter_dtype(visible))
            if not np.all(visible.supports(states) | np.isnan(states)):
                states = to_host(draw_states(keys[1], visible, states))
            return Subset(states, rows.values, rows.labels, rows.context)

        train = subset(keys[:2], self._data)
        if self._valid is None:
            return [train]
        valid = subset(keys[2:], self._valid)
        if is_real(visible):
            # A value that a narrow column never had in training would outweigh all the others.
            inside = valid.states.clip(np.fmin.reduce(train.states), np.fmax.reduce(train.states))
            valid = valid._replace(states=np.where(real_columns(visible), inside, valid.states))
        return [train, valid]

    @functools.cached_property
    def _few_rows(self) -> np.ndarray:
        return np.random.default_rng(0).permutation(self._splits[0].states)[: divergence.NUM_ROWS]

    def score(self, model: Model, plan: Plan, ladder: Ladder | None) -> Score:
        """Score `model` on what its plan trains, at a cost in proportion to the plan's length."""
        values, stderr = [0.0] * len(self._splits), 0.0
        if plan.is_convolutional:
            values = [self._reconstruction(model, split) for split in self._splits]
        elif not plan.is_supervised:
            values, stderr = self._likelihoods(model, plan, ladder)
        if model.num_labels and self._splits[-1].labels:
            pairs = zip(values, self._splits, strict=True)
            values = [value + _label_score(self._key, model, split) for value, split in pairs]
        return Score(values[0], values[1] if self.has_valid else None, stderr)

    def with_balanced_decay(self, part: Part, state: TrainState) -> TrainState:
        rows = self._states_in(part, state.model)
        return state.replace(trainer=rebalance_decay(state.trainer, *rows))

    def _states_in(self, part: Part, parameters: Any) -> list[list[Array]]:
        """The training and validation rows, as each RBM of the part sees them."""
        pairs = zip(split_keys(self._upward_key), self._splits, strict=True)
        if part.posterior_draws:
            return [part.posterior_draws(key, parameters, split.states) for key, split in pairs]
        return [
            [part.to_model(parameters).to_undirected(key, split.states)] for key, split in pairs
        ]

    def gain_upper_bound(self, model: Model) -> float:
        """At most what the model's undirected part gains over independent units, in nats a row."""
        rows = model.to_undirected(self._upward_key, self._few_rows)
        return float(divergence.gain_upper_bound(self._key, model.undirected, rows))

    def without_far_modes(self, model: Model, plan: Plan) -> RBM:
        """The model's RBM, after a search at a cost in proportion to the plan's length."""
        if partition_cost(rbm := model.undirected) <= _EXACT_TERMS:
            return rbm  # its chains were judged by an exact sum, which misses nothing
        (key, search_key), steps = split_keys(self._key), _ais_steps(plan)
        rows = np.random.default_rng(0).permutation(self._splits[0].states)[:_ROWS_WITHOUT_VALID]
        rows = to_host(model.to_undirected(self._upward_key, rows))
        plain = self._plain_ais(key, model, steps)
        return without_far_modes(search_key, rbm, rows, plain, steps // _SHORTENING_OF_A_SEARCH)

    def score_units(self, units: Units) -> float:
        """The training score of independent units, and of a guess at any labels."""
        rows, labels = self._splits[0].states, self._splits[-1].labels
        return self._independent(units, rows) - (math.log(labels.count) if labels else 0)

    @staticmethod
    def _independent(units: Units, rows: np.ndarray) -> float:
        return float(to_host(independent_log_prob(units, rows)).mean())

    def _reconstruction(self, model: Model, split: "Subset") -> float:
        rows = np.random.default_rng(0).permutation(split.states)[:_ROWS_TO_RECONSTRUCT]
        return float(_reconstruction_score(model.undirected, model.to_undirected(self._key, rows)))

    def _likelihoods(
        self, model: Model, plan: Plan, ladder: Ladder | None
    ) -> tuple[list[float], float]:
        partition_key, *keys = split_keys(self._key, 3)
        log_z, stderr = self._log_partition(partition_key, model, plan, ladder)
        pairs = zip(keys, self._splits, strict=False)
        bounds = [mean_bound(key, model, Batch(x.states), num_draws=2) for key, x in pairs]
        return [bound.value - log_z for bound in bounds], math.hypot(stderr, bounds[-1].stderr)

    def _log_partition(
        self, key: Array, model: Model, plan: Plan, ladder: Ladder | None
    ) -> tuple[float, float]:
        """And its error."""
        if partition_cost(rbm := model.undirected) <= _EXACT_TERMS:
            return to_host(summed_log_z(rbm)).item(), 0.0
        if plan.is_stratified:
            rows = np.random.default_rng(0).permutation(self._splits[0].states)[:_SEEDS]
            seeds = to_host(model.to_undirected(self._upward_key, rows))
            steps = 2 * _ais_steps(plan) * _AIS_CHAINS // CHAINS_PER_ROUND
            found = weigh_modes(key, rbm, seeds, steps)
            return found.log_z, found.stderr
        plain = self._plain_ais(key, model, _ais_steps(plan))
        if ladder is None:
            return float(plain.value), float(plain.stderr)
        # Either estimate is too low if it misses a cluster, which would reward a bad model.
        value = max(float(plain.value), float(ladder.log_z[-1]))
        return value, max(float(plain.stderr), _LADDER_STDERR)

    def _plain_ais(self, key: Array, model: Model, num_steps: int) -> Estimate:
        upward_key, ais_key = jax.random.split(key)
        rows = model.to_undirected(upward_key, self._splits[0].states)
        return ais(
            ais_key, model.undirected, num_chains=_AIS_CHAINS, num_steps=num_steps, data=rows
        )


def _ais_steps(plan: Plan) -> int:
    return min(max(plan.num_steps // _UPDATES_PER_AIS_STEP, _FEWEST_AIS_STEPS), _MOST_AIS_STEPS)


class Subset(NamedTuple):
    """Rows on the host, where looking at them compiles nothing."""

    states: np.ndarray
    values: np.ndarray  # before grey levels were drawn
    labels: Labels | None
    context: Any


@jax.jit
def _reconstruction_score(rbm: RBM, rows: Array) -> Array:
    """The mean log-probability of a row, given the hidden means that it leads to."""

    def of_row(v: Array) -> Array:
        return log_conditional(rbm.visible, v, visible_field(rbm, hidden_mean(rbm, v)))

    return lax.map(of_row, rows).mean()


def _label_score(key: Array, model: Model, split: Subset) -> float:
    """The mean log-probability of the labels that there are."""
    assert split.labels is not None
    one_hots, log_p = split.labels.one_hots(jnp.float32), model.label_log_prob(key, split.values)
    return float(jnp.sum(one_hots * log_p) / jnp.maximum(one_hots.sum(), 1))
