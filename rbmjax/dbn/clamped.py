"""A DBN with some cells held, as the annealer's `Target`.

It is no RBM, since the hidden units of a directed layer explain each other away. So a move redraws
some of them under the slope of log f, as Gibbs sampling would if that were straight, and a
Metropolis test corrects it (Zhang, Liu and Liu 2022).
"""

import itertools
from typing import Self

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array, lax

from rbmjax.dbn.exact import enumerated_log_f, enumeration_cost
from rbmjax.dbn.model import DBN, downward, top_log_f, upward
from rbmjax.dbn.passes import draw_down, draw_up
from rbmjax.kernels.draws import uniform
from rbmjax.kernels.keys import split
from rbmjax.likelihood.clamped import ClampedRBM, matched, sweep_cost
from rbmjax.likelihood.sums import over_hidden_states
from rbmjax.rbm.energies import sample_visible, visible_field, visible_mean
from rbmjax.rbm.model import RBM, in_one_dtype
from rbmjax.rbm.target import Start, Sum
from rbmjax.units.concat import join
from rbmjax.units.parts import log_conditional, log_marginal, site_of_each_column, unshared
from rbmjax.units.protocol import Units
from rbmjax.units.scaling import variance
from rbmjax.units.states import count_states

_LEAST_SHARE = 1 / 32  # of the sites, that a move redraws
_SWEEPS_ON_TOP, _PASSES_UP, _CLEAR_GAIN = 10, 3, 10.0  # nats
_COST_OF_A_MOVE = 4  # times that of a Gibbs sweep through the same weights
_MOST_TERMS_ABOVE = 2**28  # terms, in the sums over the layers above the first hidden one


class ClampedDBN(struct.PyTreeNode):
    """A state is the layers between the visible and the top one. The rest is summed out."""

    dbn: DBN
    row: Array  # NaN where it is free
    allowed_labels: Array | None

    @classmethod
    def of(cls, dbn: DBN, row: Array) -> Self:
        """`row` may end in the columns of a label."""
        dbn = in_one_dtype(dbn)
        row, label = jnp.split(row.astype(dbn.layers[0].dtype), [dbn.visible.size])
        return cls(dbn, row, jnp.nan_to_num(label, nan=1) if len(label) else None)

    @property
    def units(self) -> Units:
        return join([unshared(rbm.hidden) for rbm in upward(self.dbn)[:-1]])

    @property
    def undirected(self) -> RBM:
        return self.dbn.layers[-1]

    @property
    def unclamped(self) -> ClampedRBM:
        return ClampedRBM.of(self.undirected)

    @property
    def sweep_cost(self) -> float:
        return _COST_OF_A_MOVE * sum(map(sweep_cost, self.dbn.layers))

    def entered(self, key: Array, v: Array) -> Array:
        """Down from a mode of the top and, where that is clearly better, up from the held cells."""
        *lower, top = downward(self.dbn)

        def pass_up(x: Array, keys: Array) -> tuple[Array, None]:
            new = jnp.hstack(draw_up(keys[0], upward(self.dbn)[:-1], self.rows(keys[1], x))[1:])
            is_better = self.log_f(new) > self.log_f(x) + _CLEAR_GAIN
            return jnp.where(is_better[:, None], new, x), None

        top_key, up_key, *keys = split(key, 1 + len(lower))
        v = self.unclamped.swept(split(top_key, (_SWEEPS_ON_TOP, 2)), v)
        x = jnp.hstack(draw_down(keys, lower[1:], v[:, : top.visible.size]))
        return lax.scan(pass_up, x, split(up_key, (_PASSES_UP, 2)))[0]

    def log_f(self, x: Array) -> Array:
        (first, *middle, _), layers = downward(self.dbn), self._layers(x)
        field, is_held = visible_field(first, layers[0]), ~jnp.isnan(self.row)
        total = log_marginal(first.visible, jnp.nan_to_num(self.row), field, is_held)
        for rbm, (below, above) in zip(middle, itertools.pairwise(layers), strict=True):
            total += log_conditional(rbm.visible, below, visible_field(rbm, above))
        return total + top_log_f(self.dbn, layers[-1], self.allowed_labels)

    def swept(self, keys: Array, x: Array) -> Array:
        return self._follow(keys, self.units, x, jnp.ones(len(keys) + 1, x.dtype))[0]

    def moments(self, key: Array, x: Array) -> tuple[Array, Array, Array]:
        field, below = self._gains(self.units, x)[1], self._layers(x)[0]
        row = self._holding(visible_mean(self.dbn.layers[0], below))
        return self.units.mean(field), variance(self.units, field), row

    def rows(self, key: Array, x: Array) -> Array:
        return self._holding(sample_visible(key, self.dbn.layers[0], self._layers(x)[0]))

    def start(self, mean: Array, variance: Array) -> Start:
        return Start(matched(self.units, mean, variance), jnp.zeros((), mean.dtype))

    def draw(self, key: Array, start: Start, count: int) -> Array:
        return start.units.sample(key, jnp.zeros((count, self.units.size), self.row.dtype))

    def advance(self, key: Array, start: Start, x: Array, ts: Array) -> tuple[Array, Array]:
        return self._follow(split(key, (len(ts) - 1, 2)), start.units, x, ts)

    def sums(self) -> list[Sum]:
        first, *others = self.dbn.layers
        above = DBN(tuple(others), None, self.dbn.num_labels)
        if len(others) > 1 and enumeration_cost(above, 1) > _MOST_TERMS_ABOVE:
            return []
        cost = sweep_cost(others[0])
        if len(others) > 1:
            cost = count_states(others[0].hidden) * sum(others[0].weights.shape)
        prior = enumerated_log_f(above, self.allowed_labels)
        return [over_hidden_states(first, self.row, prior, cost)]

    def _follow(self, keys: Array, base: Units, x: Array, ts: Array) -> tuple[Array, Array]:
        """Along the path base(x)^(1 - t) f(x)^t."""
        sites = site_of_each_column(base)
        least_share = max(_LEAST_SHARE, 1 / (sites[-1] + 1))

        def move(chains: tuple, inputs: tuple) -> tuple[tuple, Array]:
            (x, gain, slope), (keys, before, t) = chains, inputs
            draws = uniform(keys[0], (len(x), sites[-1] + 3), x.dtype)
            is_redrawn = (draws[:, 2:] < least_share ** draws[:, :1])[:, sites]
            new = jnp.where(is_redrawn, base.sample(keys[1], t * slope), x)
            new_gain, new_slope = self._gains(base, new)
            odds = t * (new_gain - gain) - base.energy(new) + base.energy(x)
            odds += log_marginal(base, x, t * new_slope, is_redrawn)
            odds -= log_marginal(base, new, t * slope, is_redrawn)
            is_taken = jnp.log(draws[:, 1]) < odds
            pairs = zip((new, new_gain, new_slope), chains, strict=True)
            return tuple(jnp.where(is_taken, a.T, b.T).T for a, b in pairs), (t - before) * gain

        chains, gains = lax.scan(move, (x, *self._gains(base, x)), (keys, ts[:-1], ts[1:]))
        return chains[0], gains.sum(axis=0)

    def _gains(self, base: Units, x: Array) -> tuple[Array, Array]:
        """log f - log base at each state, and its slope."""
        gains, slope_of = jax.vjp(lambda x: self.log_f(x) - log_conditional(base, x), x)
        return gains, slope_of(jnp.ones_like(gains))[0]

    def _layers(self, x: Array) -> list[Array]:
        widths = [rbm.hidden.size for rbm in self.dbn.layers[:-2]]
        return jnp.split(x, [*itertools.accumulate(widths)], axis=-1)

    def _holding(self, v: Array) -> Array:
        return jnp.where(jnp.isnan(self.row), v, self.row)
