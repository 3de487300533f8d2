"""The model that training starts from, and how far its sites resemble each other."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from rbmjax.data.entries import Entries
from rbmjax.kernels.draws import normal
from rbmjax.rbm.init import INITIAL_WEIGHT_SCALE
from rbmjax.rbm.model import RBM
from rbmjax.rbm.rowwise import RowwiseRBM
from rbmjax.rowwise.training import uncentered
from rbmjax.units.matching import neutral
from rbmjax.units.protocol import Moments
from rbmjax.units.scaling import unit_lengths

_MOST_PRIOR_ENTRIES = 20
_SLOWER_VARIANCE = 4  # it takes so many times the entries to tell one site's from another's


class Pooled(NamedTuple):
    moments: Moments
    prior_entries: float  # that the mean of all sites counts as, in that of each


def pooled(entries: Entries, weight: np.ndarray, num_sites: int) -> Pooled:
    """By empirical Bayes, so sites that differ far more than they vary keep their own moments."""
    x, width = entries.values, entries.values.shape[1]
    means, spreads, counts = entries.moments(weight, num_sites * width).reshape(3, -1, width)
    total, squares, has_several = counts[:, 0].sum(), counts * spreads, counts[:, 0] > 1
    overall = np.sum(counts * means, axis=0) / total
    variances = (squares / np.maximum(counts - 1, 1))[has_several]
    within = np.median(variances, axis=0) if has_several.any() else x.var(axis=0)
    within = np.where(within > 0, within, squares.sum(axis=0) / total)
    between = np.sum(counts * (means - overall) ** 2 - (counts > 0) * within) / total
    prior = min(within.sum() / between, _MOST_PRIOR_ENTRIES) if between > 0 else _MOST_PRIOR_ENTRIES
    prior, slower = max(prior, 1e-30), max(_SLOWER_VARIANCE * prior, 1e-30)
    mean = (counts * means + prior * overall) / (counts + prior)
    variance = (squares + slower * within) / (np.maximum(counts - 1, 0) + slower)
    return Pooled(Moments(*(x.ravel() for x in (mean, variance, counts + 1))), float(prior))


def init_rowwise(key: Array, like: RBM, moments: Moments) -> RowwiseRBM:
    """With the layers' kinds and names of `like`."""
    visible = like.visible.matched(Moments(*(jnp.asarray(x, like.dtype) for x in moments)))
    weights = INITIAL_WEIGHT_SCALE * normal(key, like.weights.shape, like.dtype)
    return uncentered(visible, neutral(like.hidden), weights / unit_lengths(visible)[:, None])
