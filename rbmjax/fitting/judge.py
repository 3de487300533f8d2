"""Quick likelihoods during a fit: for choosing the best model, and for noticing a bad one."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rbmjax.dbn.model import DBN
from rbmjax.evaluation.partition import at_top, log_partition
from rbmjax.evaluation.scores import Effort, mean_bound, some_rows
from rbmjax.sampling.trajectory import Ladder
from rbmjax.units.matching import draw_states
from rbmjax.units.parts import log_marginal
from rbmjax.units.protocol import Units
from rbmjax.units.scaling import is_real, real_columns

_ROWS, _ROWS_WITHOUT_VALID = 8192, 2048
_EXACT_TERMS = 2**27
_AIS_CHAINS = 64
_LADDER_STDERR = 0.4  # nats; about what a ladder's running log Z is off by
_UPDATES_PER_AIS_STEP = 20
_FEWEST_AIS_STEPS, _MOST_AIS_STEPS = 200, 2000


class Score(NamedTuple):
    """Mean log-likelihoods, or their bounds for a stack, and the estimator's error."""

    train: float
    valid: float | None
    stderr: float

    def is_clearly_below(self, other: "Score") -> bool:
        assert self.valid is not None and other.valid is not None
        return not self.valid >= other.valid - 2 * math.hypot(self.stderr, other.stderr)


class Judge:
    """Scores models on fixed rows with a fixed key, so that their differences are steady."""

    def __init__(
        self, key: Array, visible: Units, data: Any, weight: np.ndarray | None, valid: Any
    ) -> None:
        self._key, *keys, self._lift_key = jax.random.split(key, 6)
        limit = _ROWS_WITHOUT_VALID if valid is None else _ROWS

        def states(keys: list[Array], rows: Any, weight: np.ndarray | None) -> Array:
            rows = jnp.asarray(some_rows(keys[0], rows, weight, limit))
            return draw_states(keys[1], visible, rows)

        self._train = states(keys[:2], data, weight)
        self._valid = None if valid is None else states(keys[2:], valid, None)
        self.has_valid = valid is not None
        if self._valid is not None and is_real(visible):
            # A value that a narrow column never had in training would outweigh all the others.
            inside = jnp.clip(self._valid, jnp.nanmin(self._train, 0), jnp.nanmax(self._train, 0))
            self._valid = jnp.where(real_columns(visible), inside, self._valid)

    def score(self, dbn: DBN, num_updates: int, ladder: Ladder | None) -> Score:
        """Score `dbn`, at a cost in proportion to the length of its training."""
        steps = min(max(num_updates // _UPDATES_PER_AIS_STEP, _FEWEST_AIS_STEPS), _MOST_AIS_STEPS)
        effort = Effort(_EXACT_TERMS, _AIS_CHAINS, steps, num_draws=2)
        partition_key, train_key, valid_key = jax.random.split(self._key, 3)
        log_z = log_partition(partition_key, dbn, self._train, effort)
        if ladder is not None and log_z.ess is not None:
            # Either estimate is too low if it misses a cluster, which would reward a bad model.
            value = max(log_z.value, float(ladder.log_z[-1]))
            log_z = log_z._replace(value=value, stderr=max(log_z.stderr, _LADDER_STDERR))
        train = mean_bound(train_key, dbn, self._train, None, effort)
        if self._valid is None:
            return Score(train.value - log_z.value, None, math.hypot(log_z.stderr, train.stderr))
        valid = mean_bound(valid_key, dbn, self._valid, None, effort)
        stderr = math.hypot(log_z.stderr, valid.stderr)
        return Score(train.value - log_z.value, valid.value - log_z.value, stderr)

    def rows_at_top(self, dbn: DBN) -> tuple[Array, Array]:
        """The training and validation rows, as the top RBM sees them."""
        train_key, valid_key = jax.random.split(self._lift_key)
        return at_top(train_key, dbn, self._train), at_top(valid_key, dbn, self._valid)

    def score_units(self, units: Units) -> float:
        """The training log-likelihood of independent units."""
        rows = self._train
        return float(log_marginal(units, rows, jnp.zeros_like(rows), ~jnp.isnan(rows)).mean())
