"""Random draws that fuse with the arithmetic around them."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

# Threefry-2x32 (Salmon, Moraes, Dror and Shaw 2011).
_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_KEY_PARITY = np.uint32(0x1BD11BDA)


def systematic_draws(weights: np.ndarray, count: int, offset: float) -> np.ndarray:
    """Indices in proportion to `weights`, by evenly spaced points, for an offset from 0 to 1."""
    ends = weights.cumsum()
    return np.searchsorted(ends, (np.arange(count) + offset) * ends[-1] / count)


def threefry_blocks(words: Array, counters: Array) -> tuple[Array, Array]:
    """The two words of each counter's block, for the key with these two words.

    On a CPU, JAX runs the 20 rounds as a loop over whole arrays, which costs almost as much as a
    sweep's products. Written out, they fuse into one pass that stays in registers.
    """
    schedule = (words[0], words[1], words[0] ^ words[1] ^ _KEY_PARITY)
    left, right = schedule[0], schedule[1] + counters
    for block in range(1, 6):
        for rotation in _ROTATIONS[(block - 1) % 2]:
            left = left + right
            right = left ^ (right << rotation | right >> (32 - rotation))
        left = left + schedule[block % 3]
        right = right + (schedule[(block + 1) % 3] + block)
    return left, right


def uniform_from(bits: Array) -> Array:
    """The midpoints of 2^23 bins, so that neither 0 nor 1 is ever drawn."""
    return (bits >> 8 | 1).astype(jnp.int32).astype(jnp.float32) * 2.0**-24


@jax.jit(static_argnames=("shape", "is_for_coins"))
def threefry_draws(words: Array, shape: tuple[int, ...], is_for_coins: bool) -> Array:
    """Uniform draws in float32. Unless they are for coins, their bits are `jax.random.bits`.

    A coin's draw leads with a quarter of a block, which settles all but one comparison in 65,536.
    Its other 16 bits are the exclusive or of the four quarters, low bytes first. So each draw is
    uniform to 32 bits, and any three of a block are independent, but for two that both need a tail.
    """
    index = lax.iota(np.uint32, math.prod(shape)).reshape(shape)
    if not is_for_coins:
        return uniform_from(jnp.bitwise_xor(*threefry_blocks(words, index)))
    left, right = threefry_blocks(words, index >> 2)
    head = jnp.where(index & 2, right, left) >> ((index & 1) << 4) & 0xFFFF
    mixed = (left ^ right) ^ (left ^ right) >> 16
    tail = (mixed & 0xFF) << 8 | mixed >> 8 & 0xFF
    head, tail = (x.astype(jnp.int32).astype(jnp.float32) for x in (head, tail))
    return jnp.minimum(head * 2.0**-16 + (tail + 0.5) * 2.0**-32, 1 - 2.0**-24)
