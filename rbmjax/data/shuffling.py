"""A new order of the rows for each epoch, of which any place can be worked out alone."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

_FEISTEL_ROUNDS = 6


def make_salt(key: Array) -> Array:
    return jax.random.bits(key, (2,), jnp.uint32)


def salt_of_epochs(salt: Array, epochs: Array) -> Array:
    return _scramble(_scramble(epochs.astype(jnp.uint32) ^ salt[0]) + salt[1])


def shuffle(epoch_salt: Array, places: Array, num_rows: int) -> Array:
    """Where each place goes, under the permutation that its epoch's salt stands for.

    A Feistel network permutes a square just large enough, and a place that lands past the last
    row goes through it again (Black and Rogaway 2002). Unlike a sort, this needs no memory and no
    pause between epochs, and a run can resume from its cursor alone.
    """
    side = math.isqrt(num_rows - 1) + 1

    def permute(index: Array) -> Array:
        def mix(round_index: Array, halves: tuple[Array, Array]) -> tuple[Array, Array]:
            left, right = halves
            noise = _scramble(_scramble(epoch_salt + round_index.astype(jnp.uint32)) ^ right)
            return right, (left + noise % side) % side

        left, right = lax.fori_loop(0, _FEISTEL_ROUNDS, mix, jnp.divmod(index, side))
        return left * side + right

    def walk(state: tuple[Array, Array]) -> tuple[Array, Array]:
        index, pending = state
        index = jnp.where(pending, permute(index), index)
        return index, index >= num_rows

    start = places, jnp.ones(places.shape, bool)
    return lax.while_loop(lambda state: state[1].any(), walk, start)[0]


def _scramble(x: Array) -> Array:
    """The finaliser of Appleby's MurmurHash3: each bit of `x` flips about half of the result's."""
    x = (x ^ x >> 16) * np.uint32(0x85EBCA6B)
    x = (x ^ x >> 13) * np.uint32(0xC2B2AE35)
    return x ^ x >> 16
