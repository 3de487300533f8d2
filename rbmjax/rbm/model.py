"""The restricted Boltzmann machine: its parameters, and checks that they fit together."""

from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from rbmjax import couplings
from rbmjax._core.checks import check_real, check_shape
from rbmjax._core.mesh import by_hidden_units, shard
from rbmjax._core.printing import Brief, model_summary
from rbmjax._core.registry import register_type
from rbmjax.units.parts import describe, unshared
from rbmjax.units.protocol import Units
from rbmjax.units.scaling import binary_coding, is_real

_Tree = TypeVar("_Tree")


@register_type
class RBM(Brief):
    """Two layers of units, `visible` and `hidden`, and the `(visible, hidden)` `weights` W.

    p(v, h) = exp(-E(v, h)) / Z, where E(v, h) = U_v(v) + U_h(h) - v'Wh.
    """

    visible: Units
    hidden: Units
    weights: couplings.Weights

    @property
    def dtype(self) -> jnp.dtype:
        """The type of the weights, in which computation runs."""
        return self.weights.dtype

    def _sharded(self) -> "RBM":
        return RBM(shard(self.visible), shard(self.hidden), by_hidden_units(self.weights))

    def _summary(self) -> str:
        return model_summary(self, map(describe, (self.visible, self.hidden)))


def transpose(rbm: RBM) -> RBM:
    """The same distribution, with the layers' roles swapped.

    Args:
        rbm: The model.

    Returns:
        An RBM whose visible layer is this one's hidden layer.

    Examples:
        >>> rj.transpose(rj.init_rbm(key, 3, 2)).weights.shape
        (2, 3)
    """
    check_rbm(rbm)
    return RBM(rbm.hidden, rbm.visible, couplings.transposed(rbm.weights))


def to_dense(rbm: RBM) -> RBM:
    """The same distribution, with a plain matrix for weights, and no shared biases.

    Args:
        rbm: The model.

    Returns:
        An RBM whose `weights` is a `(visible, hidden)` array.

    Examples:
        >>> rbm = rj.init_rbm(key, 2, 2, mask=[[1, 1], [0, 1]])
        >>> float(rj.to_dense(rbm).weights[1, 0])
        0.0
    """
    check_rbm(rbm)
    return RBM(unshared(rbm.visible), unshared(rbm.hidden), couplings.dense(rbm.weights))


def has_real_units(rbm: RBM) -> bool:
    return is_real(rbm.visible) or is_real(rbm.hidden)


def in_one_dtype(parameters: _Tree) -> _Tree:
    """All parameters in the widest type among them."""
    dtype = jnp.result_type(*jax.tree.leaves(parameters))
    return jax.tree.map(lambda x: jnp.asarray(x, dtype), parameters)


def check_rbm(rbm: RBM, name: str = "rbm") -> None:
    """Require an RBM whose parts fit. A constructor cannot, as `vmap` builds RBMs of stand-ins."""
    if not isinstance(rbm, RBM):
        raise TypeError(
            f"{name} is a {type(rbm).__name__}, but must be an RBM. rj.score, rj.generate, "
            "rj.impute and rj.transform take any model. For the rest, use rj.dbn or rj.dbm, or "
            "pass an RBM such as dbn.layers[-1] or rj.crbm.given(crbm, context)."
        )
    for side in ("visible", "hidden"):
        if not hasattr(getattr(rbm, side), "cgf"):
            raise TypeError(f"{name}.{side} must be units, such as rj.Bernoulli(bias).")
    for x in jax.tree.leaves(rbm, is_leaf=lambda node: isinstance(node, list)):
        check_real(name, x)
        if getattr(x, "dtype", None) not in (jnp.float32, jnp.float64):
            raise TypeError(
                f"{name} has a parameter of type {getattr(x, 'dtype', type(x).__name__)}, but all "
                "must be float32 or float64 arrays. For bfloat16 speed, see rj.gibbs."
            )
    sizes = rbm.visible.size, rbm.hidden.size
    check_shape(f"{name}.weights", rbm.weights, sizes, "(visible, hidden)")
    if not couplings.scales_each_unit(rbm.weights) and _has_uneven_units(rbm):
        raise TypeError(
            f"{name} has units of different scales, so its kind of weights needs a method "
            "scaled(visible, hidden). See rj.Couplings."
        )
    if rbm.visible.sites is None and rbm.hidden.sites is None:
        raise ValueError(
            f"{name} has {describe(rbm.visible)} units facing {describe(rbm.hidden)} ones. With "
            "unbounded units on both sides, Z can be infinite. Give one of the two layers only "
            "Bernoulli, Spin or Categorical units."
        )


def _has_uneven_units(rbm: RBM) -> bool:
    gaps = (binary_coding(units).spread for units in (rbm.visible, rbm.hidden))
    return has_real_units(rbm) or any(map(np.ptp, gaps))
