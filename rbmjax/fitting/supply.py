"""Getting batches to the devices: the whole table once, or a window of steps at a time."""

import functools
import sys
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from rbmjax._hosts import to_host
from rbmjax._mesh import ROWS, count_shards, spread
from rbmjax._source import Source, has_missing
from rbmjax.training.batches import Cursor, Feed
from rbmjax.training.loop import rows_ahead, rows_to_begin

_CELLS_PER_WINDOW, _MOST_STEPS_PER_WINDOW = 2**23, 1024  # the cells are for each device


class Supply:
    """The feeds for a run with this key. Streamed or not, a step gets the same rows."""

    def __init__(self, key: Array, feed: Feed, source: Source) -> None:
        self._key, self._source, self.batch_size = key, source, feed.batch_size
        # A stand-in for the flags, whose presence decides the rows to start from.
        self._blank = spread(feed.replace(data=None, observed=has_missing(source) or None))
        cells = _CELLS_PER_WINDOW * count_shards(ROWS)
        steps = cells // (feed.batch_size * source.shape[1])
        self._length = min(max(steps, 1), _MOST_STEPS_PER_WINDOW)
        self._rows: dict[int, np.ndarray] = {}  # by window, for this one and the next
        self._feeds: dict[int, Feed] = {}

    def to_begin(self) -> Feed:
        if not self._source.is_streamed:
            return self._whole
        return self._filled(
            self._source.on_devices(to_host(rows_to_begin(self._key, self._blank))[None])
        )

    def steps_left(self, step: int) -> int:
        """How many steps the feed for this one serves."""
        return self._length - step % self._length if self._source.is_streamed else sys.maxsize

    def at(self, step: int) -> Feed:
        if not self._source.is_streamed:
            return self._whole
        now = step // self._length
        # The next window's indices too, since the device will be busy when they are wanted.
        self._rows = {
            i: self._rows[i] if i in self._rows else self._find(i) for i in (now, now + 1)
        }
        self._feeds = {i: feed for i, feed in self._feeds.items() if i in self._rows}
        return self._read(now)

    def read_ahead(self) -> None:
        """Fill the next window, while the device works through this one."""
        if self._rows:
            self._read(max(self._rows))

    def release(self) -> None:
        self._rows, self._feeds = {}, {}
        vars(self).pop("_whole", None)

    @functools.cached_property
    def _whole(self) -> Feed:
        return self._filled(spread(jnp.asarray(self._source[:])))

    def _find(self, window: int) -> np.ndarray:
        cursor: Any = divmod(window * self._length * self.batch_size, self._blank.num_rows)
        return to_host(rows_ahead(self._key, self._blank, Cursor(*cursor), self._length))

    def _read(self, window: int) -> Feed:
        if window not in self._feeds:
            self._feeds[window] = self._filled(self._source.on_devices(self._rows[window]))
        return self._feeds[window]

    def _filled(self, data: Array) -> Feed:
        observed = None if self._blank.observed is None else ~jnp.isnan(data)
        return self._blank.replace(data=data, observed=observed)
