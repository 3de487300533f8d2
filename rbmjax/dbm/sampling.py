"""Chains over all of a DBM's layers."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import Array
from jax.sharding import Mesh

from rbmjax._core.mesh import takes_mesh
from rbmjax.data.arguments import CellMask, StartingStates, compiled
from rbmjax.data.arrays import ArrayInput
from rbmjax.dbm.model import DBM, as_rbm, by_parity, check_dbm, interleaved
from rbmjax.dbm.posterior import draw_even_layers
from rbmjax.inference.drawing import anneals, draw_rows, held_cells
from rbmjax.kernels.keys import split
from rbmjax.rbm.energies import sample_hidden, sample_visible
from rbmjax.sampling.chains import chain_ends, check_sampling, checked_start
from rbmjax.sampling.protocol import Sampler
from rbmjax.units.concat import Concat


def gibbs_step(key: Array, dbm: DBM, states: Sequence[ArrayInput]) -> tuple[Array, ...]:
    """One sweep from `(v, h1, ..., hL)`: draw the odd layers given the even, then the even.

    Args:
        key: A random key.
        dbm: The model.
        states: `(v, h1, ..., hL)`, each of shape `(..., width)`.

    Returns:
        The new state of each layer.

    Examples:
        >>> states = np.eye(3), [0, 1], [1, 1]
        >>> [x.shape for x in rj.dbm.gibbs_step(key, rj.init_dbm(key, (3, 2, 2)), states)]
        [(3, 3), (3, 2), (3, 2)]
    """
    check_dbm(dbm)
    return _sweep(key, dbm, by_parity(dbm, states)[0])


@jax.jit
def _sweep(key: Array, dbm: DBM, even: Array) -> tuple[Array, ...]:
    rbm, (odd_key, even_key) = as_rbm(dbm), split(key)
    assert isinstance(rbm.visible, Concat) and isinstance(rbm.hidden, Concat)
    odd = sample_hidden(odd_key, rbm, even)
    even = sample_visible(even_key, rbm, odd)
    return interleaved(
        [x for _, x in rbm.visible.split(even)], [x for _, x in rbm.hidden.split(odd)]
    )


@takes_mesh
@compiled("num_samples", "num_steps", "sampler")
def sample(
    key: Array,
    dbm: DBM,
    *,
    num_samples: int,
    num_steps: int = 1000,
    sampler: Sampler | None = None,
    start: StartingStates = None,
    clamp: CellMask = None,
    mesh: Mesh | None = None,
) -> Array:
    """Draw the visible layer, as `rj.sample` does. The counts and the sampler are static.

    Args:
        key: A random key.
        dbm: The model.
        num_samples: The number of draws.
        num_steps: The most sweeps that a chain may spend.
        sampler: A Markov chain, for plain chains in `as_rbm(dbm)`.
        start: `(visible,)` for all draws, or `(num_samples, visible)`. The hidden layers of plain
            chains then start from mean field.
        clamp: True at the cells that keep their value in `start`. The others may be NaN there.
        mesh: Devices to split the work over, as in `fit`.

    Returns:
        States of shape `(num_samples, visible)`.

    Examples:
        >>> rj.dbm.sample(key, rj.init_dbm(key, (3, 2, 2)), num_samples=4, num_steps=10).shape
        (4, 3)
    """
    rbm, size = as_rbm(dbm), dbm.visible.size
    check_sampling(num_samples, num_steps, rbm)
    starts = checked_start(start, clamp, num_samples, size)
    if anneals(num_steps, sampler, start, clamp):
        return draw_rows(key, dbm, num_samples, num_steps, held_cells(start, clamp))
    if starts is not None:
        key, start_key = split(key)
        starts = draw_even_layers(start_key, dbm, starts.astype(rbm.dtype), starts == starts)
    if clamp is not None:
        padding = [(0, 0), (0, rbm.visible.size - size)]
        clamp = jnp.pad(jnp.broadcast_to(clamp, (num_samples, size)), padding)
    return chain_ends(key, rbm, num_samples, num_steps, sampler, starts, clamp)[:, :size]
