"""Finding rows in a mode that no chain of AIS has reached."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rbmjax._core.hosts import to_host
from rbmjax.rbm.model import RBM
from rbmjax.sampling.chains import mean_states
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
    v = jnp.vstack([rows.astype(ends.dtype), ends])
    return Scaling.of(rbm.visible).standardize(mean_states(key, rbm, v, _SWEEPS))
