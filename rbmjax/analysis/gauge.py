"""The one choice of a categorical site's parameters in which they can be read and compared."""

import jax.numpy as jnp

from rbmjax.data.arguments import compiled
from rbmjax.rbm.model import RBM, in_one_dtype, to_dense, transpose
from rbmjax.units.categorical import Categorical
from rbmjax.units.parts import each_part, map_parts
from rbmjax.units.protocol import Units


@compiled()
def zero_sum_gauge(rbm: RBM) -> RBM:
    """The same distribution, with weights and biases that sum to zero over each site's categories.

    One category of a site is always on, so adding a number to all its weights to a unit only shifts
    that unit's bias. Training leaves such numbers arbitrary.

    Args:
        rbm: The model. Units of other types, in either layer, only have their biases shifted.

    Returns:
        An RBM with a plain matrix of weights.

    Examples:
        >>> rbm = rj.RBM(rj.Categorical.init(1, 2), rj.Bernoulli.init(1), jnp.array([[3.0], [1.0]]))
        >>> rbm = rj.zero_sum_gauge(rbm)
        >>> rbm.weights.ravel().tolist(), rbm.hidden.bias.tolist()
        ([1.0, -1.0], [2.0])
    """
    return transpose(_centered(transpose(_centered(in_one_dtype(to_dense(rbm))))))


def _centered(rbm: RBM) -> RBM:
    """Center the weights over visible categories, and the biases over hidden ones."""
    blocks, field = [], jnp.zeros(rbm.hidden.size, rbm.dtype)
    for part, columns in each_part(rbm.visible, jnp.asarray(rbm.weights).T):
        if isinstance(part, Categorical):
            means = columns.reshape(-1, *part.bias.shape).mean(axis=2)
            columns = columns - means.repeat(part.bias.shape[1], 1)
            field = field + means.sum(axis=1)
        blocks.append(columns.T)
    hidden = map_parts(_with_zero_sum_bias, rbm.hidden.shifted(field))
    return RBM(rbm.visible, hidden, jnp.vstack(blocks))


def _with_zero_sum_bias(part: Units) -> Units:
    if not isinstance(part, Categorical):
        return part
    return part.replace(bias=part.bias - part.bias.mean(axis=1, keepdims=True))
