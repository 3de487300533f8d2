"""Penalties for `cd` and `pcd`, as plain functions to scale and add.

rj.pcd(optimizer, penalty=lambda rbm: 1e-3 * rj.penalties.l2(rbm))
"""

import jax
import jax.numpy as jnp
from jax import Array

from rbmjax import couplings
from rbmjax.data.arrays import ArrayInput
from rbmjax.rbm.energies import hidden_mean
from rbmjax.rbm.model import RBM
from rbmjax.units.parts import shared_mean

__all__ = ["activity", "l1", "l1_squared", "l2"]


def l2(rbm: RBM) -> Array:
    """Half the sum of the squared weights. One that is shared counts once.

    Args:
        rbm: The model.

    Returns:
        A scalar.

    Examples:
        >>> rbm = rj.init_rbm(key, 2, 1).replace(weights=jnp.array([[3.0], [-1.0]]))
        >>> float(rj.penalties.l2(rbm))
        5.0
    """
    return jnp.sum(_parameters(rbm) ** 2) / 2


def l1(rbm: RBM) -> Array:
    """The sum of the weights' absolute values, which makes them sparse.

    Args:
        rbm: The model.

    Returns:
        A scalar.

    Examples:
        >>> rbm = rj.init_rbm(key, 2, 1).replace(weights=jnp.array([[3.0], [-1.0]]))
        >>> float(rj.penalties.l1(rbm))
        4.0
    """
    return jnp.sum(_magnitudes(_parameters(rbm)))


def l1_squared(rbm: RBM) -> Array:
    """The sum over hidden units of (the sum of their |W|)^2, over twice the visible size.

    Unlike `l1` it eases as a unit's weights shrink, so that units become sparse and do not die
    (Tubiana, Cocco and Monasson 2019).

    Args:
        rbm: The model.

    Returns:
        A scalar.

    Examples:
        >>> rbm = rj.init_rbm(key, 2, 1).replace(weights=jnp.array([[3.0], [-1.0]]))
        >>> float(rj.penalties.l1_squared(rbm))
        4.0
    """
    magnitudes = _magnitudes(couplings.receptive_fields(rbm.weights))
    return jnp.sum(magnitudes.sum(axis=0) ** 2) / (2 * len(magnitudes))


def activity(rbm: RBM, batch: ArrayInput, *, target: float) -> Array:
    """Half the sum over hidden units of (their mean over the rows of `batch` - target)^2.

    A penalty that takes two arguments gets each batch as its second. In a convolutional RBM the
    mean is over a map's positions too.

    Args:
        rbm: The model.
        batch: Rows of shape `(rows, visible)`.
        target: The mean that each hidden unit should have.

    Returns:
        A scalar.

    Examples:
        >>> rbm = rj.RBM(rj.Bernoulli.init(3), rj.Bernoulli.init(2), jnp.zeros((3, 2)))
        >>> round(float(rj.penalties.activity(rbm, np.eye(3), target=0.1)), 3)
        0.16
    """
    means = shared_mean(rbm.hidden, hidden_mean(rbm, batch).mean(axis=0))
    return jnp.sum((means - target) ** 2) / 2


def _parameters(rbm: RBM) -> Array:
    first, *others = jax.tree.leaves(rbm.weights)
    return jnp.hstack([x.ravel() for x in (first, *others)]) if others else jnp.asarray(first)


def _magnitudes(weights: Array) -> Array:
    return jnp.sign(weights) * weights  # abs has a slope of 1 at zero, and this has 0
