"""Chains over all of a DBM's layers."""

from collections.abc import Sequence

import jax
from jax import Array
from jax.sharding import Mesh

from rbmjax._core.mesh import takes_mesh
from rbmjax.data.arguments import compiled
from rbmjax.data.arrays import ArrayInput
from rbmjax.dbm.model import DBM, as_rbm, by_parity, check_dbm, interleaved
from rbmjax.rbm.energies import sample_hidden, sample_visible
from rbmjax.sampling import chains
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
        mesh: Devices to split the work over, as in `fit`.

    Returns:
        States of shape `(num_samples, visible)`.

    Examples:
        >>> rj.dbm.sample(key, rj.init_dbm(key, (3, 2, 2)), num_samples=4, num_steps=10).shape
        (4, 3)
    """
    rbm = as_rbm(dbm)
    ends = chains.sample(key, rbm, num_samples=num_samples, num_steps=num_steps, sampler=sampler)
    return ends[:, : dbm.visible.size]
