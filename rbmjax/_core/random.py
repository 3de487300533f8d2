"""Random draws that fuse with the arithmetic around them."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike

from rbmjax._core.compiling import low_effort_jit

# Threefry-2x32 (Salmon, Moraes, Dror and Shaw 2011).
_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_KEY_PARITY = np.uint32(0x1BD11BDA)


@functools.partial(low_effort_jit, static_argnames="count")
def split_keys(key: Array, count: int = 2) -> list[Array]:
    """The keys of `jax.random.split`. On the host, unpacking those would compile twice."""
    return list(jax.random.split(key, count))


fold_in = low_effort_jit(jax.random.fold_in)


def numpy_generator(key: Array) -> np.random.Generator:
    """For draws on the host."""
    return np.random.default_rng(np.asarray(_seed(key)))


def systematic_draws(weights: np.ndarray, count: int, offset: float) -> np.ndarray:
    """Indices in proportion to `weights`, by evenly spaced points, for an offset from 0 to 1."""
    ends = weights.cumsum()
    return np.searchsorted(ends, (np.arange(count) + offset) * ends[-1] / count)


@low_effort_jit
def _seed(key: Array) -> Array:
    return jax.random.bits(key, (4,), np.uint32)


def threefry_bits(words: Array, shape: tuple[int, ...]) -> Array:
    """The bits of `jax.random.bits`, for the key with these two words.

    On a CPU, JAX runs the 20 rounds as a loop over whole arrays, which costs almost as much as a
    sweep's products. Written out, they fuse into one pass that stays in registers.
    """
    schedule = (words[0], words[1], words[0] ^ words[1] ^ _KEY_PARITY)
    left = schedule[0]
    right = schedule[1] + lax.iota(np.uint32, math.prod(shape)).reshape(shape)
    for block in range(1, 6):
        for rotation in _ROTATIONS[(block - 1) % 2]:
            left = left + right
            right = left ^ (right << rotation | right >> (32 - rotation))
        left = left + schedule[block % 3]
        right = right + (schedule[(block + 1) % 3] + block)
    return left ^ right


@jax.jit(static_argnames=("shape", "dtype"))
def uniform(key: Array, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Uniform draws for comparing with probabilities of type `dtype`; float32 at the least."""
    words = jax.random.key_data(key)
    if dtype == np.float64:
        return jax.random.uniform(key, shape, dtype)
    count = math.prod(shape)
    can_fuse = words.shape == (2,) and not jax.export.is_symbolic_dim(count) and count < 2**32
    bits = threefry_bits(words, shape) if can_fuse else jax.random.bits(key, shape, np.uint32)
    # The midpoints of 2^23 bins, so that neither 0 nor 1 is ever drawn.
    odd = (bits >> 8 | 1).astype(jnp.int32)
    return odd.astype(jnp.float32) * 2.0**-24


def normal(key: Array, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    return math.sqrt(2) * lax.erf_inv(2 * uniform(key, shape, dtype) - 1)
