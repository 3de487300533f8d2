"""The model for mostly missing data, after Salakhutdinov, Mnih and Hinton (2007)."""

import jax.numpy as jnp
from jax import Array

from rbmjax import couplings
from rbmjax._core.compiling import jit
from rbmjax._core.mesh import shard
from rbmjax._core.registry import register_type
from rbmjax.kernels.keys import split
from rbmjax.rbm.energies import hidden_field, hidden_mean, sample_visible, visible_mean
from rbmjax.rbm.model import RBM


@register_type
class RowwiseRBM(RBM):
    """An `RBM` in which each row has a model of its own, over its observed cells alone.

    `fit` returns one where that predicts held-out cells better than summing the holes out. All rows
    share the parameters. A hole is no unit: the hidden layer reads it as its entry in `stand_ins`,
    of shape `(visible,)`. For a row without holes, the model is the plain RBM.
    """

    stand_ins: Array

    def _sharded(self) -> "RowwiseRBM":
        return self.replace(**vars(RBM._sharded(self)), stand_ins=shard(self.stand_ins))

    def _filled(self, rows: Array) -> Array:
        return jnp.where(jnp.isnan(rows), self.stand_ins, rows)


def rbm_of_row(model: RowwiseRBM, is_hole: Array) -> RBM:
    """Its holes are joined to nothing, so summing them out leaves the row's own model."""
    hidden = model.hidden.shifted(hidden_field(model, is_hole * model.stand_ins))
    return RBM(model.visible, hidden, couplings.scaled(model.weights, 1 - is_hole, 1))


@jit
def hidden_means(model: RowwiseRBM, rows: Array) -> Array:
    return hidden_mean(model, model._filled(rows))


@jit
def visible_means(model: RowwiseRBM, rows: Array) -> Array:
    """By mean field, which is what training fits."""
    return visible_mean(model, hidden_means(model, rows))


def visible_draws(key: Array, model: RowwiseRBM, rows: Array, count: int) -> Array:
    """Of shape `(rows, count, visible)`. A row's holes share a draw of the hidden layer."""
    (hidden_key, visible_key), field = split(key), hidden_field(model, model._filled(rows))
    h = model.hidden.sample(hidden_key, jnp.repeat(field[:, None], count, axis=1))
    return sample_visible(visible_key, model, h)
