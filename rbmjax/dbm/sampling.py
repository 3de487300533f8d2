"""Chains over all of a DBM's layers."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.sharding import Mesh

from rbmjax._core.checks import check_count
from rbmjax._core.mesh import takes_mesh
from rbmjax.data.arguments import CellMask, StartingStates, compiled
from rbmjax.data.arrays import ArrayInput
from rbmjax.dbm.inference import fit_mean_field
from rbmjax.dbm.model import DBM, as_rbm, by_parity, check_dbm, interleaved
from rbmjax.dbm.posterior import draw_mean_field
from rbmjax.kernels.keys import split
from rbmjax.rbm.energies import sample_hidden, sample_visible
from rbmjax.sampling import chains
from rbmjax.sampling.missing import checked_holes, impute_in_rbm
from rbmjax.sampling.protocol import Sampler
from rbmjax.units.concat import Concat

_MEAN_FIELD_STEPS = 10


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
    rbm, (odd_key, even_key) = as_rbm(dbm), jax.random.split(key)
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
    """The visible layer at the ends of chains, which `rj.sample` runs in `as_rbm(dbm)`.

    The counts and the sampler are static.

    Args:
        key: A random key.
        dbm: The model.
        num_samples: The number of chains.
        num_steps: Steps of `sampler` that each takes.
        sampler: The Markov chain; by default one Gibbs sweep a step.
        start: `(visible,)` for all chains, or `(num_samples, visible)`. The hidden layers then
            start from mean field.
        clamp: True at the cells that keep their value in `start`. The others may be NaN there.
        mesh: Devices to split the work over, as in `fit`.

    Returns:
        States of shape `(num_samples, visible)`.

    Examples:
        >>> rj.dbm.sample(key, rj.init_dbm(key, (3, 2, 2)), num_samples=4, num_steps=10).shape
        (4, 3)
    """
    rbm, size = as_rbm(dbm), dbm.visible.size
    check_count("num_samples", num_samples)
    start = chains.checked_start(start, clamp, num_samples, size)
    if start is not None:
        key, start_key = split(key)
        start = _even_layers(start_key, dbm, start.astype(rbm.dtype))
    if clamp is not None:
        padding = [(0, 0), (0, rbm.visible.size - size)]
        clamp = jnp.pad(jnp.broadcast_to(clamp, (num_samples, size)), padding)
    options: dict[str, Any] = {"sampler": sampler, "start": start, "clamp": clamp}
    ends = chains.sample(key, rbm, num_samples=num_samples, num_steps=num_steps, **options)
    return ends[:, :size]


def impute(
    key: Array,
    dbm: DBM,
    v: ArrayInput,
    *,
    num_samples: int = 100,
    num_steps: int = 50,
    sampler: Sampler | None = None,
    draws: bool = False,
) -> Array:
    """Replace each NaN by its mean given the rest of its row, as `rj.impute` does in `as_rbm(dbm)`.

    The options are static.

    Args:
        key: A random key.
        dbm: The model.
        v: Rows with NaN at missing cells, of shape `(..., visible)`.
        num_samples: Chains for each row.
        num_steps: Steps of `sampler` that each takes.
        sampler: The Markov chain; by default one Gibbs sweep a step.
        draws: Whether to return the chains' states instead of the means.

    Returns:
        `v` with its holes filled or, with `draws`, states of shape `(num_samples, ..., visible)`.

    Examples:
        >>> rj.dbm.impute(key, rj.init_dbm(key, (3, 2, 2)), [1, np.nan, 0]).round(1).tolist()
        [1.0, 0.5, 0.0]
    """
    check_dbm(dbm)
    v = checked_holes(v, dbm.visible)
    return impute_in_rbm(key, as_rbm(dbm), v, num_samples, num_steps, sampler, draws)


def _even_layers(key: Array, dbm: DBM, v: Array) -> Array:
    """`v`, beside draws from mean field of the other even layers."""
    observed = ~jnp.isnan(v)
    q = fit_mean_field(dbm, v, observed, _MEAN_FIELD_STEPS)
    return jnp.hstack([v, *draw_mean_field(key, dbm, q, observed)[2::2]])
