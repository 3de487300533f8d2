"""The conditional RBM: its parameters, and the RBM that it is given a context."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from rbmjax._core.checks import check_count, check_shape
from rbmjax._core.linalg import precise_matmul
from rbmjax._core.memory import check_fits
from rbmjax._core.printing import Brief, model_summary
from rbmjax._core.registry import register_type
from rbmjax.crbm.encoder import Encoder, as_encoder
from rbmjax.data.arguments import Context, compiled
from rbmjax.data.arrays import ArrayInput
from rbmjax.rbm.init import init_rbm
from rbmjax.rbm.model import RBM, check_rbm, has_real_units
from rbmjax.rbm.rescaling import rescale
from rbmjax.tables.frames import Names
from rbmjax.units.parts import describe
from rbmjax.units.protocol import Units
from rbmjax.units.scaling import Scaling, real_columns


@register_type
class CRBM(Brief):
    """An RBM whose biases depend on a context (Taylor, Hinton and Roweis 2007).

    With c the context, or the `encoder`'s features of it, less `origin`, the biases are a + A'c and
    b + B'c. Real-valued units have no bias: they move by A'c, so `rbm` models v - A'c.

    Attributes:
        rbm: The model at c = 0.
        to_visible: A, of shape `(features, visible)`.
        to_hidden: B, of shape `(features, hidden)`.
        origin: `(features,)`. The first training sets it to their mean.
        encoder: None, or an object whose `function` is the one that you gave, as trained.
        context_size: The number of columns in the context.
        context_names: Their names, if `fit` was given a DataFrame. Later frames are read by those.
    """

    rbm: RBM
    to_visible: Array
    to_hidden: Array
    origin: Array
    encoder: Encoder | None
    context_size: int = struct.field(pytree_node=False)
    context_names: Names | None = struct.field(pytree_node=False, default=None)

    @property
    def visible(self) -> Units:
        """The units of the data's columns."""
        return self.rbm.visible

    def _summary(self) -> str:
        return model_summary(self, describe_parts(self))


def describe_parts(crbm: CRBM) -> list[str]:
    context = f"context of {crbm.context_size}"
    context += f" encoded as {len(crbm.origin)}" if crbm.encoder else ""
    return [describe(crbm.rbm.visible), describe(crbm.rbm.hidden), context]


def init_crbm(
    key: Array,
    visible: int | Units,
    hidden: int | Units,
    context_size: int,
    *,
    data: ArrayInput = None,
    encoder: Any = None,
    mask: ArrayInput = None,
) -> CRBM:
    """A conditional RBM with small random weights, on which the context has no effect yet.

    Args:
        key: A random key.
        visible: Units, or an int for that many Bernoulli ones.
        hidden: The same.
        context_size: The number of columns in the context.
        data: `(rows, visible)`, as in `init_rbm`.
        encoder: A function from one row of context to a vector of features, in which the biases are
            then linear. Training fits the `Param`s of a Flax NNX module, or the float arrays of any
            other callable pytree, such as `jax.tree_util.Partial(apply, parameters)`. Nothing else
            in it changes, so it should have no dropout or batch statistics.
        mask: As in `init_rbm`. If it is all False, the columns are independent given the context.

    Returns:
        The model.

    Examples:
        >>> rj.init_crbm(key, 3, 2, 6)
        CRBM(3 Bernoulli, 2 Bernoulli, context of 6; 47 float32 parameters)
    """
    check_count("context_size", context_size)
    rbm = init_rbm(key, visible, hidden, data=data, mask=mask)
    encoder = None if encoder is None else as_encoder(encoder)
    count = _count_features(encoder, int(context_size), rbm.dtype)
    what = f"The weights from {count:,} columns of context"
    check_fits(what, count * sum(rbm.weights.shape), rbm.dtype, "Use fewer, or an encoder.", 1)
    weights = [jnp.zeros((count, size), rbm.dtype) for size in rbm.weights.shape]
    return CRBM(
        rbm, weights[0], weights[1], jnp.zeros(count, rbm.dtype), encoder, int(context_size)
    )


@compiled()
def given(crbm: CRBM, context: Context) -> RBM:
    """The RBM of p(v, h | context), for one row of context. For many, use `jax.vmap`.

    Args:
        crbm: The model.
        context: One row, of shape `(context_size,)`.

    Returns:
        An RBM, which every function of the library takes. Its weights are those of `crbm.rbm`.

    Examples:
        >>> crbm = rj.init_crbm(key, 3, 2, 6)
        >>> log_z = lambda context: rj.exact_log_partition(rj.crbm.given(crbm, context))
        >>> jax.vmap(log_z)(np.eye(6)).shape
        (6,)
    """
    check_crbm(crbm)
    check_shape("context", context, (crbm.context_size,), "one row. For many, use jax.vmap")
    return shifted(crbm.rbm, *shifts(crbm, context))


def with_encoder(crbm: CRBM, encoder: Any) -> CRBM:
    """A loaded model, with the code of its encoder, which no file holds.

    Args:
        crbm: What `rj.load` returned.
        encoder: One like that given to `init_crbm`. The saved parameters take the place of its own.

    Returns:
        The model as it was saved.

    Examples:
        >>> rj.save('crbm.safetensors', rj.init_crbm(key, 3, 2, 6, encoder=jnp.tanh))
        >>> rj.crbm.with_encoder(rj.load('crbm.safetensors'), jnp.tanh)
        CRBM(3 Bernoulli, 2 Bernoulli, context of 6 encoded as 6; 47 float32 parameters)
    """
    check_crbm(crbm)
    if crbm.encoder is None:
        raise ValueError("crbm was made without an encoder, so it is ready to use as it is.")
    new = as_encoder(encoder)
    ours, theirs = (
        f"parameters of shapes {[x.shape for x in own.parameters]} and {count} features"
        for own, count in [
            (crbm.encoder, len(crbm.origin)),
            (new, _count_features(new, crbm.context_size, crbm.rbm.dtype)),
        ]
    )
    if ours != theirs:
        raise ValueError(f"encoder has {theirs}, but the model's had {ours}. Build it as before.")
    return crbm.replace(encoder=new.replace(parameters=crbm.encoder.parameters))


def features(crbm: CRBM, context: Array) -> Array:
    """c, for one row of context."""
    context = context.astype(crbm.origin.dtype)
    return (context if crbm.encoder is None else crbm.encoder(context)) - crbm.origin


def shifts(crbm: CRBM, context: Array) -> tuple[Array, Array]:
    """A'c and B'c, for one row of context."""
    c = features(crbm, context)
    return precise_matmul(c, crbm.to_visible), precise_matmul(c, crbm.to_hidden)


def shifted(rbm: RBM, visible: Array, hidden: Array) -> RBM:
    """The RBM with these added to its biases or, for real-valued units, to the units' states.

    As a field, a forecast would have to grow as the square of its own precision.
    """
    pairs = (rbm.visible, visible), (rbm.hidden, hidden)
    below, above = (units.shifted(x - movement(units, x)) for units, x in pairs)
    rbm = RBM(below, above, rbm.weights)
    if not has_real_units(rbm):
        return rbm
    moves = (Scaling(movement(units, x), jnp.ones(units.size, x.dtype)) for units, x in pairs)
    return rescale(rbm, *moves)


def movement(units: Units, shift: Array) -> Array:
    """The part of a shift that moves the units' states."""
    return jnp.where(real_columns(units), shift, 0)


def check_crbm(crbm: CRBM) -> None:
    if not isinstance(crbm, CRBM):
        raise TypeError(f"crbm is a {type(crbm).__name__}, but must be a CRBM, from rj.init_crbm.")
    check_rbm(crbm.rbm, "crbm.rbm")
    count = len(crbm.origin) if crbm.encoder else crbm.context_size
    check_shape("crbm.origin", crbm.origin, (count,), "(features,)")
    for side, size in zip(("visible", "hidden"), crbm.rbm.weights.shape, strict=True):
        check_shape(
            f"crbm.to_{side}", getattr(crbm, f"to_{side}"), (count, size), f"(features, {side})"
        )


def _count_features(encoder: Encoder | None, context_size: int, dtype: Any) -> int:
    if encoder is None:
        return context_size
    found = jax.eval_shape(Encoder.__call__, encoder, jax.ShapeDtypeStruct((context_size,), dtype))
    if getattr(found, "ndim", None) != 1:
        raise ValueError(
            f"encoder gives {found} for one row of context, but must give one vector of features."
        )
    return found.size
