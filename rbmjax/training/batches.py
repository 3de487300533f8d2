"""Cutting batches from data that are shuffled anew each epoch."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array, lax

from rbmjax._checks import check_count, check_shape
from rbmjax._labels import Labels, check_one_a_row
from rbmjax.sampling.missing import blank
from rbmjax.units.matching import match, parameter_dtype
from rbmjax.units.protocol import Units
from rbmjax.units.scaling import real_columns

_FEISTEL_ROUNDS = 6
ROWS_TO_START_FROM = 2048
# Weights become whole lengths, because a running sum in float32 would lose the small ones.
_LINE_LENGTH = 2**30

Lift = Callable[[Array, Array, Array | None], Array]


class Cursor(NamedTuple):
    """Where the next batch starts."""

    epoch: Array
    offset: Array


class Feed(struct.PyTreeNode):
    """An endless stream of rows: one shuffled epoch after another.

    A batch runs on into the next epoch, so every batch is full. An epoch holds every row once or,
    with weights, as often as its weight over the mean weight, rounded up or down at random.
    `lift(key, rows, observed)`, a `jax.tree_util.Partial`, carries rows up to the training layer,
    where their `labels` join them.
    """

    data: Array
    batch_size: int = struct.field(pytree_node=False)
    marks: Array | None  # where each row ends, on a line whose lengths are the weights
    observed: Array | None
    lift: Lift | None
    labels: Labels | None

    def next_rows(self, salt: Array, cursor: Cursor) -> tuple[Array, Cursor]:
        """The indices of the next batch, and the cursor after it."""
        ahead = cursor.offset + jnp.arange(self.batch_size + 1, dtype=jnp.int32)
        laps, places = jnp.divmod(ahead, len(self.data))
        epochs = cursor.epoch + laps
        return self._rows_at(salt, epochs[:-1], places[:-1]), Cursor(epochs[-1], places[-1])

    def take(self, key: Array, rows: Array) -> tuple[Array, Array | None, Array | None]:
        """These rows' values, weights and flags."""
        batch, observed = self.data[rows], None if self.observed is None else self.observed[rows]
        if self.lift is not None:
            batch, observed = self.lift(key, batch, observed), None
        if self.labels is not None:
            batch, observed = self.labels.at(rows).beside(batch, observed)
        # Drawn by weight, rows count alike, unless there was no weight to draw by.
        weight = (
            None if self.marks is None else jnp.full(len(rows), self.marks[-1] > 0, jnp.float32)
        )
        return batch, weight, observed

    def starting_rows(self, key: Array, units: Units) -> Array:
        """What a trainer starts from: the data if they serve as they are, or else a fair sample."""
        if all(x is None for x in (self.marks, self.observed, self.lift, self.labels)):
            return self.data
        salt_key, lift_key, fill_key = jax.random.split(key, 3)
        places = jnp.divmod(jnp.arange(ROWS_TO_START_FROM), len(self.data))
        values, _, observed = self.take(lift_key, self._rows_at(make_salt(salt_key), *places))
        if observed is None:
            return values
        return _fill_independently(fill_key, units, blank(values, observed))

    def _rows_at(self, salt: Array, epochs: Array, places: Array) -> Array:
        epoch_salt = _scramble(_scramble(epochs.astype(jnp.uint32) ^ salt[0]) + salt[1])
        slots = _shuffle(epoch_salt, places.astype(jnp.uint32), len(self.data))
        if self.marks is None:
            return slots
        # Systematic resampling: evenly spaced points, turned round the line by each epoch. The
        # whole strides of the turn are undone, so that equal weights change nothing.
        length = jnp.maximum(self.marks[-1], 1)
        stride = (length - 1) // len(self.data) + 1
        turn = epoch_salt % length
        slots = (slots + len(self.data) - turn // stride) % len(self.data)
        return jnp.searchsorted(self.marks, (slots * stride + turn) % length, side="right")


def make_feed(
    data: Array,
    batch_size: int,
    sample_weight: Any = None,
    observed: Array | None = None,
    lift: Lift | None = None,
    labels: Labels | None = None,
) -> Feed:
    check_count("batch_size", batch_size)
    check_shape("sample_weight", sample_weight, (len(data),), "one weight a row")
    check_shape("observed", observed, data.shape, "one flag a cell")
    check_one_a_row("labels", labels, len(data))
    marks = None
    if sample_weight is not None:
        weight = jnp.asarray(sample_weight, jnp.float32)
        lengths = jnp.nan_to_num(weight / weight.mean()) * (_LINE_LENGTH // len(data))
        marks = jnp.cumsum(lengths.round().astype(jnp.uint32))
    return Feed(data, min(batch_size, len(data)), marks, observed, lift, labels)


def make_salt(key: Array) -> Array:
    return jax.random.bits(key, (2,), jnp.uint32)


def _fill_independently(key: Array, units: Units, rows: Array) -> Array:
    """Replace NaNs with draws that keep each column's mean and variance, even if that is 0."""
    draws = match(units, rows).sample(key, jnp.zeros(rows.shape, parameter_dtype(units)))
    least, most = jnp.nanmin(rows, axis=0), jnp.nanmax(rows, axis=0)
    draws = jnp.where(real_columns(units) & (least == most), least, draws)
    return jnp.where(jnp.isnan(rows), draws, rows)


def _shuffle(epoch_salt: Array, places: Array, num_rows: int) -> Array:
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
