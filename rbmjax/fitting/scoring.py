"""Quick likelihoods during a fit, by which its rules judge it.

Grey levels are scored as one fixed binary draw, and real values as clipped to the training range.
"""

import copy
import functools
import math
import typing
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from rbmjax._core.hosts import to_host
from rbmjax.data.batch import Batch
from rbmjax.data.moments import match_table
from rbmjax.data.source import has_missing
from rbmjax.evaluation.baseline import independent_log_prob
from rbmjax.evaluation.likelihoods import log_fs, mean_log_z
from rbmjax.evaluation.scores import mean_bound
from rbmjax.inference.sums import summed_log_z
from rbmjax.kernels.keys import split_keys
from rbmjax.likelihood.exact import partition_cost
from rbmjax.likelihood.modes import NUM_SEEDS, WeightedStates, weigh_modes
from rbmjax.likelihood.question import Question
from rbmjax.rbm.energies import hidden_mean, visible_field
from rbmjax.rbm.family import LabelledModel, Model, UnconditionalModel, unconditional
from rbmjax.rbm.model import RBM
from rbmjax.units.matching import draw_states, parameter_dtype
from rbmjax.units.parts import log_conditional
from rbmjax.units.protocol import Units
from rbmjax.units.scaling import is_real, real_columns

Criterion = typing.Literal["likelihood", "reconstruction", "pseudo_log_likelihood", "labels"]

_ROWS, _ROWS_WITHOUT_VALID, _ROWS_TO_RECONSTRUCT = 8192, 2048, 256
_EXACT_TERMS = 2**27
_GROUP_SIZE, _RANGE_OF_ANNEALING_STEPS = 4, (50, 10_000)
# The second share is for where the first leaves more than a small error, in nats.
_ANNEALING_STEPS_PER_UPDATE, SMALL_ERROR, LARGE_ERROR = (0.25, 1.5), 0.2, 0.5
# Each has its own log Z.
_ROWS_WITH_CONTEXT, _EXACT_TERMS_WITH_CONTEXT = (512, 2048), 2**26
_OF_EACH_ROW = Question(num_steps=50, num_sweeps=200, spare_work=2**31, has_few_modes=True)


class Score(NamedTuple):
    """Mean log-likelihoods, or their bounds for a deep model, and the estimator's error."""

    train: float
    valid: float | None
    stderr: float

    @property
    def value(self) -> float:
        return self.train if self.valid is None else self.valid

    def is_clearly_below(self, other: Self, on_all_rows: bool = False) -> bool:
        """Beyond two standard errors, as NaN always is."""
        margin = 2 * math.hypot(self.stderr, other.stderr)
        is_level = self.value >= other.value - margin
        return not (is_level or (on_all_rows and self.train >= other.train - margin))

    def or_higher(self, other: Self) -> Self:
        return other if other.value > self.value else self

    def as_record(self, criterion: Criterion) -> dict[str, float]:
        name = "log_likelihood" if criterion in ("likelihood", "labels") else criterion
        record = {f"train_{name}": self.train, f"valid_{name}": self.valid, "stderr": self.stderr}
        return {name: x for name, x in record.items() if x is not None}

    def plus(self, nats: float) -> Self:
        valid = None if self.valid is None else self.valid + nats
        return self._replace(train=self.train + nats, valid=valid)


class Scorer:
    """Scores models on fixed rows with a fixed key, so that their differences are steady."""

    def __init__(self, key: Array, visible: Units, data: Batch, valid: Batch | None) -> None:
        self._key, *self._row_keys, self.upward_key, self._second_key = split_keys(key, 7)
        self._visible, self._data, self._valid = visible, data, valid
        self.has_valid = valid is not None

    def score(
        self,
        model: Model,
        criterion: Criterion,
        num_updates: int,
        chains: np.ndarray | None = None,
        is_checked: bool = False,
    ) -> tuple[Score, WeightedStates | None]:
        """And the states of any anneal, which costs a share of this many updates.

        It seeks modes from these `chains` too. One that `is_checked` is long, and also runs in
        reverse. Labels count if all splits have them.
        """
        values, stderr, annealed = np.zeros(len(self.splits)), 0.0, None
        if criterion == "reconstruction":
            values += [self._reconstruction(unconditional(model), x) for x in self.splits]
        elif criterion == "likelihood" and model.context_size:
            values, stderr = self._likelihoods_given_context(model)
        elif criterion == "likelihood":
            values, stderr, annealed = self._likelihoods(
                unconditional(model), num_updates, chains, is_checked
            )
        if self._counts_labels(model):
            values += [self._label_score(model, x) for x in self._samples]
        valid = float(values[1]) if self.has_valid else None
        return Score(float(values[0]), valid, stderr), annealed

    def second_opinion(self, model: Model, criterion: Criterion, num_updates: int) -> Score:
        """On the same rows, with other draws."""
        other = copy.copy(self)
        other._key = self._second_key
        return other.score(model, criterion, num_updates)[0]

    def looseness(self, model: Model) -> float:
        """How far the likelihood of training rows with holes lies above its bound."""
        rows = _rows_at(self.splits[0], slice(_ROWS_WITH_CONTEXT[0]))
        if model.context_size or not has_missing(rows.values):
            return 0.0
        row_key, bound_key = split_keys(self._second_key)
        log_f = log_fs(row_key, model, rows, _OF_EACH_ROW, _OF_EACH_ROW.num_sweeps).mean
        return log_f.value - mean_bound(bound_key, model, rows, num_draws=2).value

    def seeds(self, model: Model) -> np.ndarray:
        """Some training rows, as states of the model's undirected part."""
        rows = self.splits[0].values[:NUM_SEEDS]
        return to_host(unconditional(model).to_undirected(self.upward_key, rows))

    def independent(self, model: Model, criterion: Criterion) -> float:
        """The training score of independent units, and of a guess at any labels."""
        rows = self.splits[0].values[: _ROWS_WITH_CONTEXT[0] if model.context_size else None]
        guess = math.log(model.num_labels) if self._counts_labels(model) else 0
        if criterion == "labels":
            return -guess
        return float(to_host(independent_log_prob(self._independent_units, rows)).mean()) - guess

    @functools.cached_property
    def splits(self) -> list[Batch]:
        """Some training rows and any validation rows, as states, in a random order, on the host."""
        visible = self._visible
        splits: list[Batch] = []
        for key, sample in zip(self._row_keys[1::2], self._samples, strict=False):
            states = sample.values.astype(parameter_dtype(visible))
            if not np.all(visible.supports(states) | np.isnan(states)):
                states = to_host(draw_states(key, visible, states))
            if splits and is_real(visible):
                # A value that a narrow column never had in training would outweigh all the others.
                low, high = (x.reduce(splits[0].values) for x in (np.fmin, np.fmax))
                states = np.where(real_columns(visible), states.clip(low, high), states)
            order = np.random.default_rng(0).permutation(len(states))
            splits.append(_rows_at(Batch(states, context=sample.context), order))
        return splits

    @functools.cached_property
    def surprises(self) -> np.ndarray:
        """Of the rows of all splits, under independent units."""
        units = self._independent_units
        return -np.hstack([to_host(independent_log_prob(units, x.values)) for x in self.splits])

    @functools.cached_property
    def _samples(self) -> list[Batch]:
        """The same rows as they were given, with their labels."""
        count = _ROWS if self.has_valid else _ROWS_WITHOUT_VALID
        pairs = zip(self._row_keys[::2], (self._data, self._valid), strict=True)
        return [table.sample(key, count) for key, table in pairs if table is not None]

    @functools.cached_property
    def _independent_units(self) -> Units:
        return match_table(self._visible, self._data)

    def _likelihoods(
        self,
        model: UnconditionalModel,
        num_updates: int,
        chains: np.ndarray | None,
        is_checked: bool,
    ) -> tuple[np.ndarray, float, WeightedStates | None]:
        (partition_key, *keys), annealed = split_keys(self._key, 3), None
        if partition_cost(rbm := model.undirected) <= _EXACT_TERMS:
            log_z, stderr = to_host(summed_log_z(rbm)).item(), 0.0
        else:
            seeds = self.seeds(model)
            seeds = seeds if chains is None else np.vstack([seeds[: NUM_SEEDS // 2], chains])
            for share in _ANNEALING_STEPS_PER_UPDATE[is_checked:]:
                steps = int(np.clip(share * num_updates, *_RANGE_OF_ANNEALING_STEPS))
                annealed = weigh_modes(partition_key, rbm, seeds, _GROUP_SIZE, steps, 1, is_checked)
                if not (annealed.stderr > SMALL_ERROR and num_updates):
                    break
            assert annealed is not None
            log_z, stderr = annealed.log_z, annealed.stderr
        pairs = zip(keys, self.splits, strict=False)
        bounds = [mean_bound(key, model, rows, num_draws=2) for key, rows in pairs]
        values = np.array([x.value - log_z for x in bounds])
        return values, math.hypot(stderr, bounds[-1].stderr), annealed

    def _likelihoods_given_context(self, model: Model) -> tuple[np.ndarray, float]:
        (row_key, partition_key), values = split_keys(self._key), []
        for split, count in zip(self.splits, _ROWS_WITH_CONTEXT, strict=False):
            rows = _rows_at(split, slice(count))
            terms = _EXACT_TERMS_WITH_CONTEXT / len(rows.values)
            log_f = log_fs(row_key, model, rows, _OF_EACH_ROW).mean
            log_z = mean_log_z(partition_key, model, rows, _OF_EACH_ROW, terms)[0]
            values.append(log_f.value - log_z.value)
        return np.array(values), math.hypot(log_f.stderr, log_z.stderr)

    def _reconstruction(self, model: UnconditionalModel, split: Batch) -> float:
        rows = model.to_undirected(self._key, split.values[:_ROWS_TO_RECONSTRUCT])
        return float(_reconstruction_score(model.undirected, rows))

    def _counts_labels(self, model: Model) -> bool:
        return bool(model.num_labels and self._samples[-1].labels)

    def _label_score(self, model: Model, rows: Batch) -> float:
        """The mean log-probability of the labels that there are."""
        assert rows.labels is not None
        one_hots = rows.labels.one_hots(jnp.float32)
        log_p = typing.cast(LabelledModel, model).label_log_prob(self._key, rows.values)
        return float(jnp.sum(one_hots * log_p) / jnp.maximum(one_hots.sum(), 1))


def _rows_at(rows: Batch, places: Any) -> Batch:
    return jax.tree.map(lambda x: x[places], rows)


@jax.jit
def _reconstruction_score(rbm: RBM, rows: Array) -> Array:
    """The mean log-probability of a row, given the hidden means that it leads to."""

    def of_row(v: Array) -> Array:
        return log_conditional(rbm.visible, v, visible_field(rbm, hidden_mean(rbm, v)))

    return lax.map(of_row, rows).mean()
