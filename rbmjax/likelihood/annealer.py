"""AIS from inside each mode, so that no chain has to cross between them.

Each group of chains anneals from its own independent units q_k, and so measures whatever it
reaches. A chain's weight is then multiplied by its group's *claim* on its end x, which is
q_k(x)^4 / sum_j q_j(x)^4. The claims on any x add up to 1, so the sum over groups has no bias,
however many of them share a mode (Veach and Guibas 1995).
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from rbmjax.kernels.keys import fold_in, split
from rbmjax.likelihood.starts import Starts
from rbmjax.rbm.target import Start, Target
from rbmjax.units.parts import log_conditional

_POWER = 4  # a lower one leaves a share of each mode to starts that measure it badly
_CHAINS_IN_REVERSE = 2  # from each state
_MOST_CELLS_AT_ONCE = 2**24  # XLA holds a product for each start, state and unit
_DEVIATIONS_SEEN = 2.5  # above the mean, by the best of a few dozen chains
_MOST_DEVIATION = 1.2  # nats, in the log weights by which the ends are averaged or drawn


class Length(NamedTuple):
    """Of an anneal. The number of blocks may be traced, so that one program serves every length."""

    num_blocks: Array | int
    steps_per_block: int


class Round(NamedTuple):
    """One anneal of every group. Arrays begin with the axes `(groups, chains)`."""

    starts: Starts
    ends: Array
    own_log_weights: Array  # each with the mean Z, over the states that its group finds
    log_q: Array  # of each end under each start, on a last axis

    @property
    def log_claims(self) -> Array:
        nearness = _POWER * (self.log_q - self.starts.handicaps)
        return jnp.einsum("kik->ki", jax.nn.log_softmax(nearness, axis=-1))

    @property
    def log_weights(self) -> Array:
        """They add up to an estimate of Z."""
        return self.own_log_weights + self.log_claims - math.log(self.ends.shape[1])

    @property
    def log_z(self) -> Array:
        return jax.nn.logsumexp(self.log_weights)

    @property
    def log_shares(self) -> Array:
        """For each group, its start's share of Z."""
        return self._log_sums(self.log_weights) - self.log_z

    @property
    def own_log_zs(self) -> Array:
        """For each group, log Z as the chains from its start find it, where they count."""
        claims = self.log_claims
        return self._log_sums(self.own_log_weights + claims) - self._log_sums(claims)

    @property
    def spread(self) -> Array:
        """The mean of `spreads`, by mass."""
        # Chains find too little of it once their weights spread beyond what so few can sample.
        unseen = jnp.maximum(jnp.sqrt(self.spreads) - _DEVIATIONS_SEEN, 0) ** 2 / 2
        masses = jax.nn.softmax(jax.nn.logsumexp(self.log_weights, axis=1) + unseen)
        return jnp.sum(masses * self.spreads)

    @property
    def spreads(self) -> Array:
        """For each group, the variance of the log weights from its start, where they count."""
        claims = jnp.exp(self.log_claims) * self.starts.is_shared.sum(axis=1, keepdims=True)
        total, own = self._sums(claims), self.own_log_weights - self.own_log_weights.max()
        centred = own - (self._sums(claims * own) / (total + 1e-20))[:, None]
        return self._sums(claims * centred**2) / jnp.maximum(total - 1, 1)

    @property
    def chances(self) -> Array:
        """The weights, normalised and, within each start, evened out if they spread too far.

        An anneal that is far too short would otherwise leave all the weight with one chain.
        """
        power = jnp.minimum(_MOST_DEVIATION * lax.rsqrt(self.spreads), 1)[:, None]
        even = power * (self.own_log_weights - self.log_z) + self.log_claims
        return jax.nn.softmax(even + (self.log_shares - self._log_sums(even))[:, None], (0, 1))

    def _sums(self, x: Array) -> Array:
        """For each group, over all the chains that share its start."""
        return jnp.where(self.starts.is_shared, x.sum(axis=1), 0).sum(axis=1)

    def _log_sums(self, log_x: Array) -> Array:
        by_group = jax.nn.logsumexp(log_x, axis=1)
        return jax.nn.logsumexp(jnp.where(self.starts.is_shared, by_group, -jnp.inf), axis=1)


def anneal_groups(
    key: Array, target: Target, starts: Starts, group_size: int, length: Length
) -> Round:
    def group(keys: Array, start: Start) -> tuple[Array, Array]:
        x, gains = follow(keys[1], target, start, target.draw(keys[0], start, group_size), length)
        return x, start.log_z + gains

    units = jax.vmap(target.start)(starts.mean, starts.variance)
    ends, log_weights = jax.vmap(group)(split(key, (len(starts.mean), 2)), units)
    return Round(starts, ends, log_weights, log_q_of_each(target, starts, ends))


def reverse_gap(
    key: Array, target: Target, found: Round, x: Array, length: Length, log_z: Array
) -> Array:
    """How far reverse AIS from these states puts log Z above `log_z`, and the error of that.

    A state goes back to its nearest start, and checks the mass that the chains from there found.
    """

    def of_state(key: Array, x: Array, mean: Array, variance: Array) -> Array:
        start, chains = target.start(mean, variance), jnp.tile(x, (_CHAINS_IN_REVERSE, 1))
        gains = follow(key, target, start, chains, length, is_reverse=True)[1]
        return start.log_z - jax.nn.logsumexp(gains, b=1 / len(gains))

    starts = found.starts
    nearest = starts.leader[(log_q_of_each(target, starts, x) - starts.handicaps).argmax(axis=1)]
    keys = split(key, len(x))
    gaps = jax.vmap(of_state)(keys, x, starts.mean[nearest], starts.variance[nearest])
    gaps -= found.own_log_zs[nearest]
    members = starts.leader[:, None] == nearest
    members /= jnp.maximum(members.sum(axis=1, keepdims=True), 1)
    log_masses = jax.nn.logsumexp(found.log_weights, axis=1) + jnp.sum(members * gaps, axis=1)
    shares = jnp.sum(jax.nn.softmax(log_masses)[:, None] * members, axis=0)
    variance = jnp.sum((shares * (gaps - jnp.sum(members * gaps, axis=1)[nearest])) ** 2)
    return jnp.stack([jax.nn.logsumexp(log_masses) - log_z, jnp.sqrt(variance)])


def follow(
    key: Array, target: Target, start: Start, x: Array, length: Length, is_reverse: bool = False
) -> tuple[Array, Array]:
    """The ends and log weights of chains that go the whole path, slowly near the model."""
    total = length.num_blocks * length.steps_per_block

    def block(index: Array, chains: tuple[Array, Array]) -> tuple[Array, Array]:
        steps = index * length.steps_per_block + jnp.arange(length.steps_per_block + 1)
        # Forwards a chain ends with a move at t = 1, so in reverse it starts with one.
        left = (steps - 1).clip(0) / jnp.maximum(total - 1, 1) if is_reverse else 1 - steps / total
        ts = 1 - jnp.where(steps == total, is_reverse, left).astype(x.dtype) ** 2
        ends, gains = target.advance(fold_in(key, index), start, chains[0], ts)
        return ends, chains[1] + gains

    return lax.fori_loop(0, length.num_blocks, block, (x, jnp.zeros_like(x[:, 0])))


def log_q_of_each(target: Target, starts: Starts, x: Array) -> Array:
    """Of these states under each start, on a new last axis."""
    units = jax.vmap(target.start)(starts.mean, starts.variance).units
    if len(starts.mean) * x.size <= _MOST_CELLS_AT_ONCE:
        return jax.vmap(log_conditional, (0, None), -1)(units, x)
    return jnp.moveaxis(lax.map(lambda start: log_conditional(start, x), units), 0, -1)
