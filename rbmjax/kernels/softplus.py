"""Sums of log(1 + e^x), by a kernel that takes one logarithm for many terms."""

import jax
import jax.numpy as jnp
from jax import Array

from rbmjax.kernels.primitive import call, kernels_take, with_kernel


@jax.custom_jvp
def sum_softplus(x: Array) -> Array:
    """Over the last axis."""
    if x.dtype == jnp.float32 and kernels_take(x):
        return with_kernel(_kernel, _definition, x)
    return _definition(x)


@sum_softplus.defjvp
def _jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    (x,), (dx,) = primals, tangents
    return sum_softplus(x), jnp.sum(jax.nn.sigmoid(x) * dx, axis=-1)


def _definition(x: Array) -> Array:
    # Three times as fast as log1p on a CPU, and a sum of logs needs only absolute accuracy.
    return jnp.sum(jnp.maximum(x, 0) + jnp.log(1 + jnp.exp(-jnp.abs(x))), axis=-1)


def _kernel(x: Array) -> Array:
    return call("rbmjax_softplus", jax.ShapeDtypeStruct(x.shape[:-1], x.dtype), x)
