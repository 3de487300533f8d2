"""Missing cells, which are drawn given the others as if they were hidden units."""

import jax.numpy as jnp
from jax import Array, lax

from rbmjax._core.compiling import low_effort_jit
from rbmjax.data.minibatches import with_nans
from rbmjax.rbm.labelled import Labelled, count_labels
from rbmjax.rbm.model import RBM
from rbmjax.sampling.chains import chain_ends

_FILLING_SWEEPS = 10


@low_effort_jit
def fill(key: Array, rbm: RBM, rows: Array, observed: Array) -> Array:
    """One quick draw of the cells that are not observed, which is exact if all are labels."""
    rows = with_nans(rows.astype(rbm.dtype), observed)
    width = rbm.visible.size - count_labels(rbm)

    def by_sampling() -> Array:
        start = jnp.where(observed, rows, jnp.nanmean(rows, axis=0))
        return chain_ends(key, rbm, len(rows), _FILLING_SWEEPS, None, start, observed)

    def exactly() -> Array:
        return jnp.where(observed, rows, Labelled.split(rbm).completed(key, rows[:, :width]))

    if width == rbm.visible.size:
        return by_sampling()
    return lax.cond(observed[:, :width].all(), exactly, by_sampling)


def fill_any(key: Array, rbm: RBM, rows: Array, observed: Array) -> Array:
    """`fill`, for rows of floats that often have no hole, and then need no chains."""
    return lax.cond(observed.all(), lambda: rows, lambda: fill(key, rbm, rows, observed))
