"""Random draws, by a kernel on a CPU, where XLA is slow to compile them and to run them."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike

from rbmjax._core.random import threefry_draws, uniform_from
from rbmjax.kernels.primitive import call, kernels_take, with_kernel


@jax.jit(static_argnames=("shape", "dtype", "for_coins"))
def uniform(key: Array, shape: tuple[int, ...], dtype: DTypeLike, for_coins: bool = False) -> Array:
    """Uniform draws for comparing with probabilities of type `dtype`; float32 at the least.

    Those `for_coins`, which only decide between two outcomes, take a kernel a quarter as long.
    """
    if dtype == np.float64:
        return jax.random.uniform(key, shape, dtype)
    words, count = jax.random.key_data(key), math.prod(shape)
    is_symbolic = jax.export.is_symbolic_dim(count)
    if words.shape != (2,) or (not is_symbolic and count >= 2**32):
        return uniform_from(jax.random.bits(key, shape, np.uint32))

    def kernel(words: Array) -> Array:
        like = jax.ShapeDtypeStruct((count,), np.float32)
        return call("rbmjax_draws", like, words, is_for_coins=for_coins).reshape(shape)

    definition = functools.partial(threefry_draws, shape=shape, is_for_coins=for_coins)
    has_kernel = not is_symbolic and kernels_take(key)
    return with_kernel(kernel, definition, words) if has_kernel else definition(words)


def normal(key: Array, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    return (math.sqrt(2) * lax.erf_inv(2 * uniform(key, shape, dtype) - 1)).astype(dtype)


def categorical(key: Array, logits: Array, shape: tuple[int, ...] | None = None) -> Array:
    """As `jax.random.categorical`: indices along the last axis, by the Gumbel trick."""
    shape = logits.shape if shape is None else (*shape, logits.shape[-1])
    return jnp.argmax(logits - jnp.log(-jnp.log(uniform(key, shape, logits.dtype))), axis=-1)
