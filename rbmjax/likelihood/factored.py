"""The free energies of all visible states, with no exponential for each pair of state and unit.

A state is a start plus a change in the leading sites, so its field is y + x, from two short
tables. For hidden units with the two values a and b,

    G(y + x) = G(y) + a.x + log of the product over units of p(a | y) + p(b | y) exp((b - a) x),

which takes two multiplications a unit, and one logarithm for each group of units.
"""

import functools
import operator
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from rbmjax import couplings
from rbmjax._core.device import by_device
from rbmjax._core.linalg import precise_matmul
from rbmjax.rbm.model import RBM
from rbmjax.units.parts import each_part, map_sites
from rbmjax.units.protocol import Units
from rbmjax.units.states import block_length, count_states, states_at

_CHANGES = 256
_GROUP = 16
_MOST_EXPONENT = 80  # of a group's product; float32 ends at 87
_FEWEST_TERMS = 2**23  # below which compiling this takes longer than it saves


def pays_off(rbm: RBM) -> bool:
    runs = rbm.hidden.sites or ()
    has_two_values = bool(runs) and all(run.values.shape == (2, 1) for run in runs)
    return has_two_values and count_states(rbm.visible) * rbm.hidden.size >= _FEWEST_TERMS


def log_masses(rbm: RBM, length: int, plainly: Callable[[], Array]) -> Array:
    """The log of the sum of exp(-F) over each run of `length` visible states.

    `plainly` gives the same, for weights under which a product could overflow.
    """
    visible, hidden, dtype = rbm.visible, rbm.hidden, rbm.dtype
    total, runs = int(count_states(visible)), hidden.sites or ()
    a, b = np.hstack([np.tile(run.values, run.number) for run in runs]).astype(dtype)
    energy_gap = _site_energies(hidden, b) - _site_energies(hidden, a)

    first = states_at(visible, jnp.arange(block_length(visible, _CHANGES)), dtype)
    middle = first.mean(axis=0)  # measured from here, the changes' fields are half as large
    x = couplings.up(rbm.weights, first - middle)
    of_changes = precise_matmul(x, jnp.asarray(a)) - visible.energy(first)
    exponents = _in_groups((b - a) * x, 0)
    is_safe = abs(exponents).max(axis=2).sum(axis=1).max() < _MOST_EXPONENT
    factors = jnp.exp(exponents)

    def add_group(sums: Array, group: tuple[Array, Array, Array]) -> tuple[Array, None]:
        terms = (p[:, None] + q[:, None] * factor for p, q, factor in zip(*group, strict=True))
        return sums + jnp.log(functools.reduce(operator.mul, terms)), None

    def of_block(indices: Array) -> Array:
        starts = states_at(visible, indices, dtype)
        y = couplings.up(rbm.weights, starts - first[0] + middle)
        of_starts = hidden.cgf(y) - (visible.energy(starts) - visible.energy(first[0]))
        log_odds = _in_groups((b - a) * y - energy_gap, -jnp.inf)
        groups = jax.nn.sigmoid(-log_odds), jax.nn.sigmoid(log_odds), factors
        sums, _ = lax.scan(add_group, jnp.zeros((len(starts), len(first)), dtype), groups)
        return jax.nn.logsumexp((of_starts[:, None] + of_changes + sums).reshape(-1, length), 1)

    most_starts = by_device(cpu=256, accelerator=8192)
    block = max(block_length(visible, most_starts * len(first)), block_length(visible))
    blocks = jnp.arange(0, total, len(first)).reshape(-1, block // len(first))
    return lax.cond(is_safe, lambda: lax.map(of_block, blocks).ravel(), plainly)


def _site_energies(units: Units, x: np.ndarray) -> Array:
    terms = [map_sites(lambda site, own: site.energy(own), *piece) for piece in each_part(units, x)]
    return jnp.concatenate(terms)


def _in_groups(x: Array, padding: float) -> Array:
    """`(rows, units)` as `(groups, _GROUP, rows)`. Neighbours, being alike, go to other groups."""
    x = jnp.pad(x, [(0, 0), (0, -x.shape[1] % _GROUP)], constant_values=padding)
    return x.reshape(len(x), _GROUP, -1).T
