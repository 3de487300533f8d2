"""Replica exchange: chains on a row of RBMs, the rungs, which swap states with neighbours.

The first rung is the hot end, where Gibbs sampling mixes at once, and the last is the model.
Arrays have the rungs on their first axis and the chains on their second.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from rbmjax._core.checks import check_table
from rbmjax._core.memory import check_chains_fit
from rbmjax._core.mesh import by_chains
from rbmjax.kernels.draws import uniform
from rbmjax.kernels.keys import split
from rbmjax.rbm.model import RBM, check_rbm
from rbmjax.rbm.sweep import Conditionals, sweeps
from rbmjax.sampling.gibbs import check_clamp


class Replicas(struct.PyTreeNode):
    """A state of each chain on each rung."""

    states: Array
    from_hot_end: Array  # whether a state has seen the hot end since it last saw the model
    num_steps: Array

    _sharded = by_chains

    @classmethod
    def start(cls, rbm: RBM, v: Array, num_rungs: int) -> Self:
        check_rbm(rbm)
        check_table("v", v.shape, rbm.visible.size)
        check_chains_fit("num_replicas", num_rungs * v.shape[0], rbm)
        states = jnp.broadcast_to(v.astype(rbm.dtype), (num_rungs, *v.shape))
        return cls(states, jnp.zeros(states.shape[:2], bool), jnp.zeros((), jnp.int32))

    @property
    def v(self) -> Array:
        return self.states[-1]


class Rungs(NamedTuple):
    """The RBMs that the replicas follow."""

    stacked: Any  # what differs between them, with the rungs on each array's first axis
    conditionals: Callable[[Any], Conditionals]  # of one rung of that
    hidden_fields: Callable[[Array, int], Array]  # of the states that lie this many rungs higher

    def map(self, function: Callable[..., Array], *arguments: Array) -> Array:
        """`function` of each rung's conditionals, and of its own part of the arguments."""
        of_rung = jax.vmap(lambda rung, *own: function(self.conditionals(rung), *own))
        return of_rung(self.stacked, *arguments)


class Comparison(NamedTuple):
    """For each pair of rungs, how much the log of f = exp(-F) gains if a state changes sides."""

    upward: Array
    downward: Array

    @property
    def swap_chances(self) -> Array:
        return jnp.exp(jnp.minimum(self.upward + self.downward, 0))

    @property
    def divergences(self) -> Array:
        """KL(lower || upper) + KL(upper || lower)."""
        return -jnp.mean(self.upward + self.downward, axis=1)

    @property
    def log_z_ratios(self) -> Array:
        """log(Z_upper / Z_lower), from both sides by the geometric bridge (Meng and Wong 1996)."""
        return jax.nn.logsumexp(self.upward / 2, 1) - jax.nn.logsumexp(self.downward / 2, 1)


def compare(rungs: Rungs, v: Array, distance: int = 1) -> tuple[Comparison, list[Array]]:
    """Compare rungs this far apart. Also give each rung's fields of lower, own and upper states."""
    shifts = (-distance, 0, distance)
    fields = [rungs.hidden_fields(v, shift) for shift in shifts]
    lower, own, upper = (
        rungs.map(_log_f, from_rung(v, shift), field)
        for field, shift in zip(fields, shifts, strict=True)
    )
    upward, downward = lower[distance:] - own[:-distance], upper[:-distance] - own[distance:]
    return Comparison(upward, downward), fields


def exchange(
    key: Array, rungs: Rungs, replicas: Replicas, num_sweeps: int, clamp: Array | None
) -> tuple[Replicas, Comparison, dict[str, Array]]:
    """Offer swaps to even or odd pairs in turn, then sweep on every rung.

    Taking turns keeps a state moving in one direction (Okabe, Kawata, Okamoto and Mikami 2001).
    Swaps come first, so that their products serve the first sweep too.
    """
    if clamp is not None:
        check_clamp(clamp, replicas.v)
    swap_key, sweep_key = split(key)
    states = replicas.states if clamp is None else jnp.where(clamp, replicas.v, replicas.states)
    comparison, fields = compare(rungs, states)
    chances = comparison.swap_chances
    has_turn = (jnp.arange(len(chances)) + replicas.num_steps) % 2 == 0
    swaps = has_turn[:, None] & (uniform(swap_key, chances.shape, chances.dtype) < chances)
    takes_lower, takes_upper = jnp.pad(swaps, [(1, 0), (0, 0)]), jnp.pad(swaps, [(0, 1), (0, 0)])

    def swapped(lower: Array, own: Array, upper: Array) -> Array:
        masks = [m.reshape(m.shape + (1,) * (own.ndim - 2)) for m in (takes_lower, takes_upper)]
        return jnp.where(masks[0], lower, jnp.where(masks[1], upper, own))

    keys = split(sweep_key, (num_sweeps, 2, len(replicas.states)))
    # Swapping the fields swaps the states, whose clamped cells are alike on every rung.
    states = rungs.map(
        lambda rbm, keys, v, field: sweeps(keys, rbm, v, clamp, field),
        jnp.moveaxis(keys, 2, 0),
        states,
        swapped(*fields),
    )
    from_hot_end = swapped(*(from_rung(replicas.from_hot_end, shift) for shift in (-1, 0, 1)))
    info = {"swap_rates": chances.mean(axis=1), "round_trips": from_hot_end[-1].mean()}
    from_hot_end = from_hot_end.at[0].set(True).at[-1].set(False)
    return Replicas(states, from_hot_end, replicas.num_steps + 1), comparison, info


def from_rung(x: Array, shift: int) -> Array:
    """On each rung, what lies `shift` rungs higher. What wraps round the ends is never used."""
    return jnp.roll(x, -shift, axis=0)


def _log_f(rbm: Conditionals, v: Array, field: Array) -> Array:
    return rbm.hidden.cgf(field) - rbm.visible.energy(v)
