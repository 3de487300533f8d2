"""Cutting batches from data that are shuffled anew each epoch."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array, lax

from rbmjax._checks import check_count, check_shape
from rbmjax.rbm import RBM

_FEISTEL_ROUNDS = 6
_ROWS_TO_START_FROM = 2048


class Cursor(NamedTuple):
    """Where the next batch starts."""

    epoch: Array
    offset: Array


class Feed(struct.PyTreeNode):
    """An endless stream of rows: one shuffled epoch after another.

    A batch runs on into the next epoch, so every batch is full and every row is used once an
    epoch. `lift(key, rows)`, a `jax.tree_util.Partial`, carries rows up to the layer in training.
    """

    data: Array
    batch_size: int = struct.field(pytree_node=False)
    sample_weight: Array | None = None
    observed: Array | None = None
    lift: Callable[[Array, Array], Array] | None = None

    def check(self) -> None:
        check_count("batch_size", self.batch_size)
        check_shape("sample_weight", self.sample_weight, (len(self.data),), "one weight a row")
        check_shape("observed", self.observed, self.data.shape, "one flag a cell")

    def next_rows(self, salt: Array, cursor: Cursor) -> tuple[Array, Cursor]:
        """The indices of the next batch, and the cursor after it."""
        num_rows = len(self.data)
        size = min(self.batch_size, num_rows)
        laps, places = jnp.divmod(cursor.offset + jnp.arange(size + 1, dtype=jnp.int32), num_rows)
        epochs = cursor.epoch + laps
        return shuffle(salt, epochs[:-1], places[:-1], num_rows), Cursor(epochs[-1], places[-1])

    def take(self, key: Array, rows: Array) -> tuple[Array, Array | None, Array | None]:
        """These rows' values, weights and flags."""
        columns = (self.data, self.sample_weight, self.observed)
        batch, weight, observed = jax.tree.map(lambda column: column[rows], columns)
        return batch if self.lift is None else self.lift(key, batch), weight, observed

    def starting_rows(self, key: Array, rbm: RBM) -> Array:
        """What a trainer starts from: the data if they serve as they are, or else a fair sample."""
        if self.sample_weight is None and self.observed is None and self.lift is None:
            return self.data
        row_key, lift_key = jax.random.split(key)
        weight = None if self.sample_weight is None else self.sample_weight.astype(jnp.float32)
        rows = jax.random.choice(row_key, len(self.data), (_ROWS_TO_START_FROM,), p=weight)
        values, _, observed = self.take(lift_key, rows)
        return values if observed is None else blank_missing(rbm, values, observed)


def blank_missing(rbm: RBM, rows: Array, observed: Array) -> Array:
    """Overwrite missing cells with the visible units' own mean, before anything reads them."""
    mean = rbm.visible.mean(jnp.zeros(rbm.visible.size, rbm.weights.dtype))
    return jnp.where(observed, rows.astype(mean.dtype), mean)


def shuffle(salt: Array, epochs: Array, places: Array, num_rows: int) -> Array:
    """The row at each place of its epoch, under a permutation set by `salt` and the epoch.

    A Feistel network permutes a square just large enough, and a place that lands past the last
    row goes through it again (Black and Rogaway 2002). Unlike a sort, this needs no memory and no
    pause between epochs, and a run can resume from its cursor alone.
    """
    side = math.isqrt(num_rows - 1) + 1
    epoch_salt = _scramble(_scramble(epochs.astype(jnp.uint32) ^ salt[0]) + salt[1])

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

    start = places.astype(jnp.uint32), jnp.ones(places.shape, bool)
    return lax.while_loop(lambda state: state[1].any(), walk, start)[0].astype(jnp.int32)


def _scramble(x: Array) -> Array:
    """The finaliser of Appleby's MurmurHash3: each bit of `x` flips about half of the result's."""
    x = (x ^ x >> 16) * np.uint32(0x85EBCA6B)
    x = (x ^ x >> 13) * np.uint32(0xC2B2AE35)
    return x ^ x >> 16
