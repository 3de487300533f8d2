"""Finding rows in a mode that no chain of AIS has reached."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from rbmjax._core.hosts import to_host
from rbmjax._core.mesh import shard
from rbmjax.rbm.model import RBM
from rbmjax.sampling.gibbs import gibbs_step
from rbmjax.units.scaling import Scaling

_SWEEPS = 50  # to warm up, and as many to average over
_FAR = 4  # times the usual squared distance from one of AIS's chains to the nearest other


def far_from_chains(key: Array, rbm: RBM, rows: np.ndarray, ends: Array) -> np.ndarray:
    """The places of the rows whose Gibbs chains stay far from all that start at AIS's `ends`."""
    from scipy.spatial.distance import cdist

    of_rows, of_ends = np.split(to_host(_mean_states(key, rbm, rows, ends)), [len(rows)])
    usual = np.median(np.sort(cdist(of_ends, of_ends, "sqeuclidean"))[:, 1])
    nearest = cdist(of_rows, of_ends, "sqeuclidean").min(axis=1)
    return np.flatnonzero(nearest > _FAR * usual + 0.5)  # and by more than half a cell


@jax.jit
def _mean_states(key: Array, rbm: RBM, rows: Array, ends: Array) -> Array:
    standardize = Scaling.of(rbm.visible).standardize

    def sweep(index: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        v = gibbs_step(jax.random.fold_in(key, index), rbm, carry[0])
        return v, carry[1] + (index >= _SWEEPS) * standardize(v) / _SWEEPS

    v = jnp.vstack([rows.astype(ends.dtype), ends])
    return shard(lax.fori_loop(0, 2 * _SWEEPS, sweep, (v, jnp.zeros_like(v)))[1])
