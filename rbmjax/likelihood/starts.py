"""Where the groups of chains start: one group in each mode, and the others where the mass is.

The first start is *broad*. It answers for whatever no other start is near. A state is *near* the
start under which it is likeliest, so that no other measure of distance is needed.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from rbmjax import couplings
from rbmjax._core.linalg import precise_matmul
from rbmjax.kernels.draws import normal
from rbmjax.kernels.keys import split
from rbmjax.rbm.model import RBM
from rbmjax.rbm.target import Target
from rbmjax.sampling.path import hot_end
from rbmjax.units.parts import log_conditional
from rbmjax.units.scaling import unit_lengths

CLEARLY = 1.0  # nats, by which a state is nearer to one start than to another
HANDICAP = 4.0  # nats, by which the broad start must be nearer, or it would take each mode's tails
BROAD_SHARE = 1 / 4  # of the groups, at the least
_SCATTERING_FIELD = 4.0
_GOLDEN_ANGLE = 2.39996


class Starts(NamedTuple):
    """The moments of independent units, for each group."""

    mean: Array
    variance: Array
    leader: Array  # the first group that has the same start

    @property
    def handicaps(self) -> Array:
        return jnp.where(self.leader == 0, HANDICAP, 0)

    @property
    def is_shared(self) -> Array:
        """For each pair of groups, whether they have one start."""
        return self.leader[:, None] == self.leader


class Search(NamedTuple):
    """Where some Gibbs chains have settled, as a start for each, and their later states."""

    mean: Array
    variance: Array
    states: Array


def scattered(key: Array, rbm: RBM, count: int) -> Array:
    """Visible states of four sorts in turn, between which few modes go unseen."""
    keys, (hot_visible, hot_hidden), each = split(key, 5), hot_end(rbm), -(-count // 4)
    # From -3 to 3, so that any first few have both ends and the middle.
    densities = 3 * jnp.cos(_GOLDEN_ANGLE * jnp.arange(each, dtype=rbm.dtype))[:, None]
    lengths = unit_lengths(hot_visible)

    def along(mixtures: Array) -> Array:
        field = couplings.down(rbm.weights, mixtures * unit_lengths(rbm.hidden))
        field *= unit_lengths(rbm.visible)
        size = jnp.sqrt(jnp.mean(field**2, axis=1, keepdims=True)) + 1e-12
        return _SCATTERING_FIELD * field / size / lengths

    h = hot_hidden.sample(keys[0], 2 * densities / unit_lengths(hot_hidden))
    mixtures = normal(keys[1], h.shape, rbm.dtype)
    # Each hidden unit's own pattern and, once all have had three turns, its opposite.
    order = jnp.resize(jax.random.permutation(keys[2], rbm.hidden.size), (each,))
    signs = 1 - 2 * (jnp.arange(each) // rbm.hidden.size % 4 == 3)
    lone = along(jax.nn.one_hot(order, rbm.hidden.size, dtype=rbm.dtype) * signs[:, None])
    on_biases = jnp.stack([couplings.down(rbm.weights, h), lone * (1 + abs(densities))], axis=1)
    alone = jnp.stack([along(mixtures), 2 * densities / lengths + lone / 2], axis=1)
    sorts = rbm.visible.sample(keys[3], on_biases), hot_visible.sample(keys[4], alone)
    return jnp.concatenate(sorts, axis=1).reshape(-1, rbm.visible.size)[:count]


def search(key: Array, target: Target, v: Array, num_sweeps: int) -> Search:
    """From visible states of `target.undirected`, with this many sweeps before and after."""
    entry_key, mean_key, *keys = split(key, 4)
    x = target.swept(split(keys[0], (num_sweeps, 2)), target.entered(entry_key, v))
    mean, variance, _ = target.moments(mean_key, x)
    return Search(mean, variance, target.swept(split(keys[1], (num_sweeps, 2)), x))


def far_apart(target: Target, found: Search, count: int) -> tuple[Array, Array]:
    """The places of up to `count` chains in modes of their own, and the number of those.

    A chain is in such a mode if it stays clearly nearer to its own start than to those chosen
    before it or, for the first, to the broad one. The heaviest goes first, of those half as far off
    as the furthest.
    """
    starts = jax.vmap(target.start)(found.mean, found.variance).units
    own = jax.vmap(log_conditional)(starts, found.states)
    log_masses = target.log_f(found.states) - own

    def choose(so_far: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        gains, chosen, number = so_far
        is_far = (2 * gains >= gains.max()) & (gains > CLEARLY)
        best = jnp.argmax(jnp.where(is_far, log_masses, -jnp.inf))
        start = jax.tree.map(lambda x: x[best], starts)
        over_start = own - log_conditional(start, found.states)
        gains = jnp.minimum(jnp.where(number, gains, jnp.inf), over_start).at[best].set(0)
        return gains, chosen.at[number].set(best), number + 1

    gains = own - log_conditional(target.start(*_broad(found)).units, found.states)
    return lax.while_loop(
        lambda so_far: (so_far[0].max() > CLEARLY) & (so_far[2] < count),
        choose,
        (gains, jnp.arange(count) % len(own), jnp.array(0)),
    )[1:]


def first_starts(target: Target, found: Search, num_groups: int) -> Starts:
    """The groups go evenly to the modes that were found, but for the broad start's share."""
    most = num_groups - max(round(BROAD_SHARE * num_groups), 1)
    chosen, number = far_apart(target, found, most)
    groups = jnp.arange(num_groups)
    is_broad = (groups == 0) | (groups > most) | (number == 0)
    leader = jnp.where(is_broad, 0, 1 + (groups - 1) % jnp.maximum(number, 1))
    mean, variance = (
        jnp.vstack([broad, x[chosen]])[leader]
        for broad, x in zip(_broad(found), found[:2], strict=True)
    )
    return Starts(mean, variance, leader)


def pooled(members: Array, mean: Array, variance: Array) -> tuple[Array, Array]:
    """The moments of mixtures, each with a row of weights in `members`."""
    shares, origin = members / members.sum(axis=-1, keepdims=True), mean.mean(axis=0)
    offset = precise_matmul(shares, mean - origin)
    between = precise_matmul(shares, (mean - origin) ** 2) - offset**2
    inside = (origin + offset).clip(mean.min(axis=0), mean.max(axis=0))  # despite rounding
    return inside, precise_matmul(shares, variance) + between.clip(0)


def _broad(found: Search) -> tuple[Array, Array]:
    return pooled(jnp.ones_like(found.mean[:, 0]), found.mean, found.variance)
