"""Cutting batches from data that are shuffled anew each epoch."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from rbmjax._core.checks import MOST_ROWS, check_count
from rbmjax._core.cures import option
from rbmjax._core.memory import check_fits
from rbmjax._core.mesh import by_rows
from rbmjax.data.batch import Batch
from rbmjax.data.shuffling import make_salt, salt_of_epochs, shuffle
from rbmjax.data.source import sample_size
from rbmjax.data.sparse import SparseWindow
from rbmjax.kernels.keys import split
from rbmjax.units.matching import draw_states, match, parameter_dtype
from rbmjax.units.protocol import Units
from rbmjax.units.scaling import real_columns

_ROWS_TO_START_FROM = 2048

# From a key, rows and their mask to the states of a higher layer, as a `jax.tree_util.Partial`.
UpwardPass = Callable[[Array, Array, Array | None], Array]


class Cursor(NamedTuple):
    """Where the next batch starts."""

    epoch: Array
    offset: Array


class Minibatches(struct.PyTreeNode):
    """An endless stream of rows: one shuffled epoch after another.

    A batch runs on into the next epoch, so every batch is full. An epoch holds every row once or,
    with weights, as often as its weight over the mean weight, rounded up or down at random. Counts
    give the very batches that copies of the rows would.

    The values and any context of `table` are whole, or else a window that the host has filled with
    the batches of the steps to come: an array of shape `(steps, batch, columns)`, or a
    `SparseWindow`. A scalar in place of the mask says that NaN marks the missing cells.
    """

    table: Batch
    cumulative_weights: Array | None
    num_rows: int = struct.field(pytree_node=False)  # in an epoch
    width: int = struct.field(pytree_node=False)
    batch_size: int = struct.field(pytree_node=False)
    has_counts: bool = struct.field(pytree_node=False)
    drawn_as: Units | None = None  # by which means, such as grey levels, become states
    upward_pass: UpwardPass | None = None  # to the layer in training, where labels join the rows

    @jax.jit(static_argnums=3)
    def rows_from(self, key: Array, cursor: Cursor, num_batches: int) -> Array:
        """The indices of the next batches, of shape `(num_batches, batch_size)`."""
        ahead = self._after(cursor, jnp.arange(num_batches * self.batch_size, dtype=jnp.int32))
        return self._rows_at(make_salt(key), *ahead).reshape(num_batches, -1)

    @jax.jit
    def starting_rows(self, key: Array) -> Array:
        """The indices of what a trainer starts from: few rows as they are, or a fair sample."""
        salt, count = make_salt(key), sample_size(_ROWS_TO_START_FROM, self.width)
        is_plain = all(
            x is None for x in (self.table.observed, self.table.labels, self.upward_pass)
        )
        if is_plain and self.num_rows <= count:
            return self._by_weight(salt[0], jnp.arange(self.num_rows, dtype=jnp.uint32))
        return self._rows_at(salt, *jnp.divmod(jnp.arange(count), self.num_rows))

    def after_batch(self, cursor: Cursor) -> Cursor:
        return self._after(cursor, self.batch_size)

    def take(self, key: Array, rows: Array, step: Any) -> Batch:
        """These rows, which are this step's, as the layer in training sees them."""

        def cut(x: Any) -> Array:
            if isinstance(x, SparseWindow):
                return by_rows(x.batch(step))
            return by_rows(x[step % len(x)] if x.ndim == 3 else x[by_rows(rows)])

        values, observed = cut(self.table.values), self.table.observed
        if observed is not None:
            observed = cut(observed) if jnp.ndim(observed) else ~jnp.isnan(values)
        if self.drawn_as is not None:
            key, draw_key = split(key)
            values = draw_states(draw_key, self.drawn_as, values)
        if self.upward_pass is not None:
            values, observed = self.upward_pass(key, values, observed), None
        weight, labels = None, self.table.labels and self.table.labels.at(rows)
        if self.cumulative_weights is not None and not self.has_counts:
            # Drawn by weight, rows count alike, unless there was no weight to draw by.
            weight = jnp.full(len(rows), self.cumulative_weights[-1] > 0, jnp.float32)
        context = None if self.table.context is None else cut(self.table.context)
        return by_rows(Batch(values, weight, observed, labels, context).with_label_columns())

    def take_complete(self, key: Array, rows: Array, units: Units) -> Array:
        """The values of the first step's rows, with independent draws in their missing cells."""
        upward_key, fill_key = split(key)
        batch = self.take(upward_key, rows, 0)
        if batch.observed is None:
            return batch.values
        return _fill_independently(fill_key, units, with_nans(batch.values, batch.observed))

    def _after(self, cursor: Cursor, count: Any) -> Cursor:
        laps, offset = jnp.divmod(cursor.offset + count, self.num_rows)
        return Cursor(cursor.epoch + laps, offset)

    def _rows_at(self, salt: Array, epochs: Array, places: Array) -> Array:
        salt = salt_of_epochs(salt, epochs)
        return self._by_weight(salt, shuffle(salt, places.astype(jnp.uint32), self.num_rows))

    def _by_weight(self, epoch_salt: Array, slots: Array) -> Array:
        """The row that fills each of an epoch's slots."""
        if self.cumulative_weights is None:
            return slots
        if not self.has_counts:
            # Systematic resampling: evenly spaced points, turned round the line by each epoch. The
            # whole strides of the turn are undone, so that equal weights change nothing.
            length = jnp.maximum(self.cumulative_weights[-1], 1)
            stride, turn = (length - 1) // self.num_rows + 1, epoch_salt % length
            slots = (slots + self.num_rows - turn // stride) % self.num_rows
            slots = (slots * stride + turn) % length
        return jnp.searchsorted(self.cumulative_weights, slots, side="right")


def make_minibatches(data: Batch, batch_size: int, **options: Any) -> Minibatches:
    check_count("batch_size", batch_size)
    length, width = data.values.shape
    num_rows = data.num_rows if data.has_counts else length
    batch_size = min(batch_size, num_rows)
    advice = f"Lower {option('batch_size')}."
    check_fits(f"A batch of {batch_size:,} rows", batch_size * width, "float32", advice)
    ends = None
    if data.has_counts:
        ends = jnp.asarray(data.weight.cumsum(), jnp.uint32)
    elif data.weight is not None:  # in whole numbers, as a running float32 sum loses small terms
        weight = jnp.asarray(data.weight, jnp.float32)
        lengths = jnp.nan_to_num(weight / weight.mean()) * (MOST_ROWS // length)
        ends = jnp.cumsum(lengths.round().astype(jnp.uint32))
    table = data.replace(weight=None)
    return Minibatches(table, ends, num_rows, width, batch_size, data.has_counts, **options)


def with_nans(rows: Array, observed: Array) -> Array:
    return jnp.where(observed, rows, jnp.nan)


def _fill_independently(key: Array, units: Units, rows: Array) -> Array:
    """Replace NaNs with draws that keep each column's mean and variance, even if that is 0."""
    draws = match(units, rows).sample(key, jnp.zeros(rows.shape, parameter_dtype(units)))
    least, most = jnp.nanmin(rows, axis=0), jnp.nanmax(rows, axis=0)
    draws = jnp.where(real_columns(units) & (least == most), least, draws)
    return jnp.where(jnp.isnan(rows), draws, rows)
