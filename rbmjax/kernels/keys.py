"""The keys of `jax.random`, by a kernel: XLA takes a dozen small programs to derive any."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rbmjax._core.compiling import low_effort_jit
from rbmjax.kernels.primitive import call, kernels_take, with_kernel

_THREEFRY = "threefry2x32"


def split(key: Array, shape: int | tuple[int, ...] = 2) -> Array:
    """`jax.random.split`, whose key number i is that of `fold_in(key, i)`."""
    if not _can_derive(key):
        return jax.random.split(key, shape)
    shape = shape if isinstance(shape, tuple) else (shape,)
    return _derive(key, jnp.arange(math.prod(shape), dtype=np.uint32)).reshape(shape)


@low_effort_jit
def fold_in(key: Array, number: Any) -> Array:
    """`jax.random.fold_in`."""
    if not _can_derive(key):
        return jax.random.fold_in(key, number)
    return _derive(key, jnp.asarray(number, np.uint32)[None])[0]


def split_keys(key: Array, count: int = 2) -> list[Array]:
    """The keys of `split`, for the host: one program serves every count."""
    return [fold_in(key, number) for number in range(count)]


def numpy_generator(key: Array) -> np.random.Generator:
    """For draws on the host."""
    return np.random.default_rng(np.asarray(jax.random.key_data(fold_in(key, 0))))


def _can_derive(key: Array) -> bool:
    is_typed = isinstance(key, Array) and jnp.issubdtype(key.dtype, jax.dtypes.prng_key)
    is_threefry = is_typed and not key.shape and jax.random.key_impl(key) == _THREEFRY
    return is_threefry and jax.threefry_partitionable.value and kernels_take(key)


def _derive(key: Array, numbers: Array) -> Array:
    like = jax.ShapeDtypeStruct((len(numbers), 2), np.uint32)

    def definition(words: Array, numbers: Array) -> Array:
        key = jax.random.wrap_key_data(words, impl=_THREEFRY)
        return jax.random.key_data(jax.vmap(jax.random.fold_in, (None, 0))(key, numbers))

    def kernel(words: Array, numbers: Array) -> Array:
        return call("rbmjax_fold_in", like, words, numbers)

    words = with_kernel(kernel, definition, jax.random.key_data(key), numbers)
    return jax.random.wrap_key_data(words, impl=_THREEFRY)
