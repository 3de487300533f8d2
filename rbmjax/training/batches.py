"""Cutting batches from data that are shuffled anew each epoch."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from rbmjax._checks import check_count, check_shape
from rbmjax._labels import Labels, check_one_a_row
from rbmjax._memory import check_fits
from rbmjax._mesh import by_rows
from rbmjax._source import sample_size
from rbmjax._weights import MOST_ROWS, are_counts
from rbmjax.sampling.missing import blank
from rbmjax.training.shuffling import salt_of_epochs, shuffle
from rbmjax.units.matching import draw_states, match, parameter_dtype
from rbmjax.units.protocol import Units
from rbmjax.units.scaling import real_columns

_ROWS_TO_START_FROM = 2048
# Weights become whole lengths, because a running sum in float32 would lose the small ones.
_LINE_LENGTH = MOST_ROWS

Lift = Callable[[Array, Array, Array | None], Array]


class Cursor(NamedTuple):
    """Where the next batch starts."""

    epoch: Array
    offset: Array


class Feed(struct.PyTreeNode):
    """An endless stream of rows: one shuffled epoch after another.

    A batch runs on into the next epoch, so every batch is full. An epoch holds every row once or,
    with weights, as often as its weight over the mean weight, rounded up or down at random. Counts
    that the host knows give the very batches that copies of the rows would.

    `lift(key, rows, observed)`, a `jax.tree_util.Partial`, carries rows up to the training layer,
    where their `labels` join them. Before that, given the units that they are `drawn_as`, means
    such as grey levels become states.

    `data` and `observed` are whole tables or else windows, of shape `(steps, batch, columns)`,
    which the host has filled with the batches of the steps to come.
    """

    data: Any
    num_rows: int = struct.field(pytree_node=False)
    width: int = struct.field(pytree_node=False)
    batch_size: int = struct.field(pytree_node=False)
    marks: Array | None  # where each row ends, on a line whose lengths are the weights
    observed: Array | None
    lift: Lift | None
    labels: Labels | None
    drawn_as: Units | None = None
    is_counted: bool = struct.field(pytree_node=False, default=False)  # so num_rows counts copies

    def rows_from(self, salt: Array, cursor: Cursor, num_batches: int) -> Array:
        """The indices of the next batches, of shape `(num_batches, batch_size)`."""
        ahead = self._after(cursor, jnp.arange(num_batches * self.batch_size, dtype=jnp.int32))
        return self._rows_at(salt, *ahead).reshape(num_batches, -1)

    def after_batch(self, cursor: Cursor) -> Cursor:
        return self._after(cursor, self.batch_size)

    def take(self, key: Array, rows: Array, step: Any) -> tuple[Array, Array | None, Array | None]:
        """The values, weights and flags of these rows, which are this step's."""
        batch, observed = jax.tree.map(
            lambda x: by_rows(x[step % len(x)] if x.ndim == 3 else x[by_rows(rows)]),
            (self.data, self.observed),
        )
        if self.drawn_as is not None:
            key, draw_key = jax.random.split(key)
            batch = draw_states(draw_key, self.drawn_as, batch)
        if self.lift is not None:
            batch, observed = self.lift(key, batch, observed), None
        if self.labels is not None:
            batch, observed = self.labels.at(rows).beside(batch, observed)
        # Drawn by weight, rows count alike, unless there was no weight to draw by.
        weight = None
        if self.marks is not None and not self.is_counted:
            weight = jnp.full(len(rows), self.marks[-1] > 0, jnp.float32)
        return by_rows((batch, weight, observed))

    def starting_rows(self, salt: Array) -> Array:
        """The indices of what a trainer starts from: few rows as they are, or a fair sample."""
        is_plain = all(x is None for x in (self.observed, self.lift, self.labels))
        count = sample_size(_ROWS_TO_START_FROM, self.width)
        if is_plain and self.num_rows <= count:
            return self._by_weight(salt[0], jnp.arange(self.num_rows, dtype=jnp.uint32))
        return self._rows_at(salt, *jnp.divmod(jnp.arange(count), self.num_rows))

    def take_complete(self, key: Array, rows: Array, units: Units) -> Array:
        """The values of the first step's rows, with independent draws in their missing cells."""
        lift_key, fill_key = jax.random.split(key)
        values, _, observed = self.take(lift_key, rows, 0)
        if observed is None:
            return values
        return _fill_independently(fill_key, units, blank(values, observed))

    def _after(self, cursor: Cursor, count: Any) -> Cursor:
        laps, offset = jnp.divmod(cursor.offset + count, self.num_rows)
        return Cursor(cursor.epoch + laps, offset)

    def _rows_at(self, salt: Array, epochs: Array, places: Array) -> Array:
        epoch_salt = salt_of_epochs(salt, epochs)
        return self._by_weight(
            epoch_salt, shuffle(epoch_salt, places.astype(jnp.uint32), self.num_rows)
        )

    def _by_weight(self, epoch_salt: Array, slots: Array) -> Array:
        """The row that fills each of an epoch's slots."""
        if self.marks is None:
            return slots
        if self.is_counted:
            return jnp.searchsorted(self.marks, slots, side="right")
        # Systematic resampling: evenly spaced points, turned round the line by each epoch. The
        # whole strides of the turn are undone, so that equal weights change nothing.
        length = jnp.maximum(self.marks[-1], 1)
        stride = (length - 1) // self.num_rows + 1
        turn = epoch_salt % length
        slots = (slots + self.num_rows - turn // stride) % self.num_rows
        return jnp.searchsorted(self.marks, (slots * stride + turn) % length, side="right")


def make_feed(
    data: Any,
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
    if len(data) > _LINE_LENGTH:
        raise ValueError(f"data has {len(data):,} rows, but the limit is 2^30. Train on a sample.")
    is_counted = are_counts(sample_weight)
    num_rows = int(sample_weight.sum()) if is_counted else len(data)
    batch_size = min(batch_size, num_rows)
    what = f"A batch of {batch_size:,} rows"
    check_fits(what, batch_size * data.shape[1], jnp.float32, "Lower batch_size.")
    marks = None
    if is_counted:
        marks = jnp.asarray(np.cumsum(sample_weight), jnp.uint32)
    elif sample_weight is not None:
        weight = jnp.asarray(sample_weight, jnp.float32)
        lengths = jnp.nan_to_num(weight / weight.mean()) * (_LINE_LENGTH // len(data))
        marks = jnp.cumsum(lengths.round().astype(jnp.uint32))
    return Feed(
        data, num_rows, data.shape[1], batch_size, marks, observed, lift, labels, None, is_counted
    )


def _fill_independently(key: Array, units: Units, rows: Array) -> Array:
    """Replace NaNs with draws that keep each column's mean and variance, even if that is 0."""
    draws = match(units, rows).sample(key, jnp.zeros(rows.shape, parameter_dtype(units)))
    least, most = jnp.nanmin(rows, axis=0), jnp.nanmax(rows, axis=0)
    draws = jnp.where(real_columns(units) & (least == most), least, draws)
    return jnp.where(jnp.isnan(rows), draws, rows)
