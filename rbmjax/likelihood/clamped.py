"""An RBM with some visible cells held, as the annealer's `Target`."""

from typing import Self

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from rbmjax import couplings
from rbmjax.likelihood.ais import anneal
from rbmjax.likelihood.sums import over_completions, over_hidden_states
from rbmjax.rbm.energies import free_energy, hidden_field, visible_field
from rbmjax.rbm.model import RBM, in_one_dtype, transpose
from rbmjax.rbm.sweep import Conditionals, sweeps
from rbmjax.rbm.target import Start, Sum
from rbmjax.sampling.path import AnnealingPath
from rbmjax.units import scaling
from rbmjax.units.parts import each_part, log_marginal, unshared
from rbmjax.units.piecewise import Piecewise
from rbmjax.units.protocol import Moments, Units

_COST_OF_A_DRAW, _COST_OF_A_REAL_DRAW = 100, 1000  # in multiplications
_COST_OF_A_BIN = 8000  # most of it in matching each round's starts, which takes iterations
_COST_OF_LOG_F = 4  # in sweeps, which need work only for the units that change
_ROWS_IN_A_MEAN = 10_000  # that it counts as, which keeps a mean of 0 or 1 from being a certainty


class ClampedRBM(struct.PyTreeNode):
    """A state is the visible layer, and the hidden one is summed out."""

    undirected: RBM
    row: Array  # NaN where it is free

    @classmethod
    def of(cls, rbm: RBM, row: Array | None = None) -> Self:
        """`row` may have only the first columns. The others are then free."""
        rbm = in_one_dtype(RBM(unshared(rbm.visible), unshared(rbm.hidden), rbm.weights))
        row = jnp.zeros(0) if row is None else row
        padding = (0, rbm.visible.size - len(row))
        return cls(rbm, jnp.pad(row.astype(rbm.dtype), padding, constant_values=jnp.nan))

    @property
    def units(self) -> Units:
        return self.undirected.visible

    @property
    def unclamped(self) -> "ClampedRBM":
        return ClampedRBM.of(self.undirected)

    @property
    def is_held(self) -> Array:
        return ~jnp.isnan(self.row)

    @property
    def sweep_cost(self) -> float:
        return sweep_cost(self.undirected)

    def entered(self, key: Array, v: Array) -> Array:
        return self._holding(v)

    def log_f(self, x: Array) -> Array:
        return -free_energy(self.undirected, x)

    def swept(self, keys: Array, x: Array) -> Array:
        rbm = self.undirected
        return sweeps(keys, Conditionals(rbm.visible, rbm.hidden, rbm.weights), x, self.is_held)

    def moments(self, key: Array, x: Array) -> tuple[Array, Array, Array]:
        rbm = self.undirected
        field = visible_field(rbm, rbm.hidden.sample(key, hidden_field(rbm, x)))
        mean = self._holding(rbm.visible.mean(field))
        return mean, scaling.variance(rbm.visible, field), mean

    def rows(self, key: Array, x: Array) -> Array:
        return x

    @jax.jit  # each round asks for it several times, and it is slow to trace
    def start(self, mean: Array, variance: Array) -> Start:
        """The hidden units start under the field of that mean, which the weights take over."""
        rbm, mean, no_field = self.undirected, self._holding(mean), jnp.zeros_like(mean)
        variance = jnp.where(self.is_held, scaling.variance(rbm.visible, no_field), variance)
        visible = matched(rbm.visible, mean, variance)
        hidden = rbm.hidden.shifted(hidden_field(rbm, mean))
        of_held = log_marginal(visible, mean, no_field, self.is_held)
        return Start(visible, AnnealingPath(visible, hidden, rbm).first_log_z + of_held, hidden)

    def draw(self, key: Array, start: Start, count: int) -> Array:
        no_field = jnp.zeros((count, len(self.row)), self.row.dtype)
        return self._holding(start.units.sample(key, no_field))

    def advance(self, key: Array, start: Start, x: Array, ts: Array) -> tuple[Array, Array]:
        assert start.hidden is not None
        path = AnnealingPath(start.units, start.hidden, self.undirected)
        return anneal(key, path, x, ts, self.is_held)

    def sums(self) -> list[Sum]:
        rbm = self.undirected
        return [
            over_completions(rbm.visible, self.row, self.log_f, _COST_OF_LOG_F * self.sweep_cost),
            over_hidden_states(rbm, self.row, lambda h: -free_energy(transpose(rbm), h), 0),
        ]

    def _holding(self, v: Array) -> Array:
        return jnp.where(self.is_held, self.row, v)


def sweep_cost(rbm: RBM) -> float:
    parts = [part for units in (rbm.visible, rbm.hidden) for (part,) in each_part(units)]
    return couplings.cost(rbm.weights) + sum(part.size * _cost_of_a_unit(part) for part in parts)


def _cost_of_a_unit(part: Units) -> int:
    if isinstance(part, Piecewise):
        return _COST_OF_A_BIN
    return _COST_OF_A_DRAW if part.sites else _COST_OF_A_REAL_DRAW


def matched(units: Units, mean: Array, variance: Array) -> Units:
    return units.matched(Moments(mean, variance, jnp.full_like(mean, _ROWS_IN_A_MEAN)))
