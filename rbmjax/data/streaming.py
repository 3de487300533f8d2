"""Getting batches to the devices: the whole table once, or a window of steps at a time."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rbmjax._core.hosts import to_host
from rbmjax._core.mesh import ROWS, count_shards, shard
from rbmjax.data.minibatches import Cursor, Minibatches
from rbmjax.data.source import Source, has_missing

_CELLS_PER_WINDOW, _MOST_STEPS_PER_WINDOW = 2**23, 1024  # the cells are for each device


class BatchStream:
    """Minibatches of a `Source`, on the devices. Streamed or not, a step gets the same rows."""

    def __init__(self, batches: Minibatches, start_key: Array, order_key: Array) -> None:
        self._sources = batches.table.values, batches.table.context
        sources, self.batch_size = jax.tree.leaves(self._sources), batches.batch_size
        self._is_streamed = any(source.is_streamed for source in sources)
        self._start_key, self._order_key = start_key, order_key
        table = batches.table.replace(
            values=None, observed=has_missing(sources[0]) or None, context=None
        )
        self._empty = shard(batches.replace(table=table))
        steps = min(map(_rows_per_window, sources)) * count_shards(ROWS) // batches.batch_size
        self._length = min(max(steps, 1), _MOST_STEPS_PER_WINDOW)
        self._rows: dict[int, np.ndarray] = {}  # by window, for this one and the next
        self._windows: dict[int, Minibatches] = {}

    def to_begin(self) -> Minibatches:
        if not self._is_streamed:
            return self._whole
        rows = to_host(self._empty.starting_rows(self._start_key))
        return self._filled(lambda source: source.on_devices(rows[None]))

    def steps_left(self, step: int) -> int:
        """How many steps the window for this one serves."""
        return self._length - step % self._length if self._is_streamed else sys.maxsize

    def at(self, step: int) -> Minibatches:
        if not self._is_streamed:
            return self._whole
        now = step // self._length
        # The next window's indices too, since the device will be busy when they are wanted.
        self._rows = {
            i: self._rows[i] if i in self._rows else self._find(i) for i in (now, now + 1)
        }
        self._windows = {i: x for i, x in self._windows.items() if i in self._rows}
        return self._read(now)

    def read_ahead(self) -> None:
        """Fill the next window, while the device works through this one."""
        if self._rows:
            self._read(max(self._rows))

    def release(self) -> None:
        self._rows, self._windows = {}, {}
        vars(self).pop("_whole", None)

    @functools.cached_property
    def _whole(self) -> Minibatches:
        return self._filled(lambda source: shard(jnp.asarray(source[:])))

    def _find(self, window: int) -> np.ndarray:
        cursor: Any = divmod(window * self._length * self.batch_size, self._empty.num_rows)
        return to_host(self._empty.rows_from(self._order_key, Cursor(*cursor), self._length))

    def _read(self, window: int) -> Minibatches:
        if window not in self._windows:
            rows = self._rows[window]
            self._windows[window] = self._filled(
                lambda x: x.sparse_window(rows) if x.is_sparse else x.on_devices(rows)
            )
        return self._windows[window]

    def _filled(self, send: Callable[[Source], Any]) -> Minibatches:
        values, context = jax.tree.map(send, self._sources)
        return self._empty.replace(table=self._empty.table.replace(values=values, context=context))


def _rows_per_window(source: Source) -> int:
    """For each device. Of sparse rows, a power of two that fit even if they are the longest."""
    if not source.is_sparse:
        return _CELLS_PER_WINDOW // source.shape[1]
    pairs = _CELLS_PER_WINDOW // 2  # of numbers: two for an entry, and two for a row
    count = int(np.searchsorted(source.most_entries, pairs, side="right"))
    return pairs if count == len(source) else min(1 << count.bit_length() >> 1, pairs)
