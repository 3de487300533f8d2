"""Penalties for `cd` and `pcd`, as plain functions to scale and add.

rj.pcd(optimizer, penalty=lambda rbm: 1e-3 * rj.penalties.l2(rbm))
"""

import jax.numpy as jnp
from jax import Array

from rbmjax._data import ArrayInput
from rbmjax.rbm import RBM, hidden_mean

__all__ = ["activity", "l1", "l1_squared", "l2"]


def l2(rbm: RBM) -> Array:
    """Half the sum of the squared weights."""
    return jnp.sum(rbm.weights**2) / 2


def l1(rbm: RBM) -> Array:
    """The sum of the weights' absolute values, which makes them sparse."""
    return jnp.sum(_magnitudes(rbm))


def l1_squared(rbm: RBM) -> Array:
    """The sum over hidden units of (the sum of their |W|)^2, over twice the visible size.

    Unlike `l1` it eases as a unit's weights shrink, so that units become sparse and do not die
    (Tubiana, Cocco and Monasson 2019).
    """
    return jnp.sum(_magnitudes(rbm).sum(axis=0) ** 2) / (2 * len(rbm.weights))


def activity(rbm: RBM, batch: ArrayInput, *, target: float) -> Array:
    """Half the sum over hidden units of (their mean over the rows of `batch` - target)^2.

    A penalty that takes two arguments gets each batch as its second.
    """
    return jnp.sum((hidden_mean(rbm, batch).mean(axis=0) - target) ** 2) / 2


def _magnitudes(rbm: RBM) -> Array:
    return jnp.sign(rbm.weights) * rbm.weights  # abs has a slope of 1 at zero, and this has 0
