"""A CRBM's features as its optimiser sees them, and its start at the linear forecast."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from rbmjax._core.linalg import precise_matmul
from rbmjax.crbm.model import CRBM, features, movement
from rbmjax.rbm.rescaling import rescale
from rbmjax.units.scaling import Scaling, is_real

_MOST_FEATURES, _FEWEST_ROWS_A_FEATURE = 256, 4  # for a covariance
_LEAST_VARIANCE = 1e-4  # of a direction of the standardized features, and of a forecast's error


class Whitening(NamedTuple):
    """The features are z @ `colour`, for white z. Each array is a matrix, or just its diagonal."""

    colour: Array
    inverse: Array

    @classmethod
    def none(cls, crbm: CRBM) -> Self:
        return cls(*[jnp.ones_like(crbm.origin)] * 2)

    def inward(self, weights: Array) -> Array:
        """From weights on the features to those on z."""
        return _times(self.colour, weights)

    def outward(self, weights: Array) -> Array:
        return _times(self.inverse, weights)


def prepared(crbm: CRBM, data: Array, context: Array) -> tuple[CRBM, Whitening]:
    """The model to train from, and the whitening of its features in these rows.

    A new model gets its origin. If its units are real, it also starts as their linear regression:
    a series' past frames are nearly collinear, and its errors far smaller than its spread.
    """
    c = jax.vmap(features, (None, 0))(crbm, context)
    start, c = crbm.replace(origin=crbm.origin + c.mean(axis=0)), c - c.mean(axis=0)
    whitening = Whitening.none(crbm)
    if crbm.encoder is None:
        # A rare 1 would be blown up by its column's spread.
        is_plain = ((context == 0) | (context == 1)).all(axis=0) | (jnp.ptp(c, axis=0) == 0)
        spread = jnp.where(is_plain, 1, c.std(axis=0))
        whitening = Whitening(spread, 1 / spread)
        most = min(_MOST_FEATURES, len(c) // _FEWEST_ROWS_A_FEATURE)
        if is_real(crbm.visible) and crbm.context_size <= most:
            whitening = _decorrelated(c / spread * ~is_plain, spread, is_plain)
            start = _regressed(start, data, precise_matmul(c, whitening.inverse), whitening)
    is_new = ~(crbm.to_visible.any() | crbm.to_hidden.any())
    return jax.tree.map(lambda new, old: jnp.where(is_new, new, old), start, crbm), whitening


def _decorrelated(standard: Array, spread: Array, is_plain: Array) -> Whitening:
    covariance = precise_matmul(standard.T, standard) / len(standard) + jnp.diag(1.0 * is_plain)
    variances, axes = jnp.linalg.eigh(covariance)
    lengths = jnp.sqrt(jnp.maximum(variances, _LEAST_VARIANCE))
    root, inverse = (precise_matmul(axes * x, axes.T) for x in (lengths, 1 / lengths))
    return Whitening(root * spread, inverse / spread[:, None])


def _regressed(crbm: CRBM, data: Array, z: Array, whitening: Whitening) -> CRBM:
    """With A from a ridge regression, and the real units as narrow as its errors."""
    mean = (data := data.astype(z.dtype)).mean(axis=0)
    v = movement(crbm.visible, data - mean)
    gram = precise_matmul(z.T, z) + jnp.eye(z.shape[1], dtype=z.dtype)
    slopes = jnp.linalg.solve(gram, precise_matmul(z.T, v))
    share = jnp.nan_to_num((v - precise_matmul(z, slopes)).var(axis=0) / v.var(axis=0), nan=1)
    ratio = jnp.sqrt(jnp.maximum(share, _LEAST_VARIANCE))
    ones = jnp.ones(crbm.rbm.hidden.size, z.dtype)
    rbm = rescale(crbm.rbm, Scaling(mean * (1 - ratio), ratio), Scaling(0 * ones, ones))
    return crbm.replace(rbm=rbm, to_visible=whitening.outward(slopes))


def _times(factor: Array, weights: Array) -> Array:
    return factor[:, None] * weights if factor.ndim == 1 else precise_matmul(factor, weights)
