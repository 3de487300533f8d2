"""Tables that stay where the user keeps them, and are read a few rows at a time."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rbmjax._core.hosts import gathered, spans_processes
from rbmjax._core.mesh import ROWS, count_shards, mesh_in_force, sharding

Chunks = Iterator[tuple[slice, np.ndarray]]

_T = TypeVar("_T")

_CELLS_PER_CHUNK = 2**20
_CELLS_IN_A_SAMPLE, _FEWEST_IN_A_SAMPLE = 2**23, 128
_MOST_BYTES_TO_COPY = 2**28


class Source:
    """A NumPy array, perhaps memory-mapped, or a SciPy CSR matrix. Indexing gives dense rows."""

    def __init__(self, table: Any, *, is_mapped: bool = False) -> None:
        self._table, self._is_dense = table, isinstance(table, np.ndarray)
        self.shape: tuple[int, ...] = table.shape
        self.dtype = self._read_as = table.dtype.newbyteorder("=")
        if (
            self.dtype.kind in "iu"
            and self.dtype.itemsize == 8
            and (is_mapped or not self._is_dense)
        ):
            self._read_as = np.float64  # JAX would wrap large ones round to 32 bits
        self.is_shared = spans_processes()  # each process then reads only its own chunks
        is_small = self._is_dense and table.nbytes <= _MOST_BYTES_TO_COPY
        self.is_streamed = is_mapped or self.is_shared or not is_small

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice | np.ndarray) -> np.ndarray:
        cells = self._table[rows] if self._is_dense else self._table[rows].toarray()
        return cells.astype(self._read_as, copy=False)

    def on_devices(self, rows: np.ndarray) -> Array:
        """These rows, split along the last axis of `rows`. A process reads only its devices'."""

        def read(index: Any) -> np.ndarray:
            own = rows[index[: rows.ndim]]
            return self[own.ravel()].reshape(*own.shape, -1)

        if mesh_in_force() is None:
            return jax.device_put(read(np.s_[:, :]))
        last = None if rows.shape[-1] % count_shards(ROWS) else ROWS
        layout = sharding(*[None] * (rows.ndim - 1), last)
        return jax.make_array_from_callback((*rows.shape, self.shape[1]), layout, read)

    @functools.cached_property
    def missing_counts(self) -> np.ndarray:
        """The NaNs in each column."""
        zeros = np.zeros(self.shape[1], int)

        def count(chunks: Chunks) -> np.ndarray:
            holes = (np.isnan(cells) for _, cells in chunks)
            return sum((hole.sum(axis=0) for hole in holes if hole.any()), zeros)

        is_float = jnp.issubdtype(self.dtype, jnp.floating)
        return np.sum(map_chunks(self, count), axis=0) if is_float else zeros


def sample_size(num_rows: int, width: int) -> int:
    """The size of a sample to hold in memory: this many rows, or fewer if they are wide."""
    return min(num_rows, max(_CELLS_IN_A_SAMPLE // width, _FEWEST_IN_A_SAMPLE))


def row_chunks(rows: Any) -> Iterator[slice]:
    """Slices of up to a million cells, for bounded memory, whose length devices can share."""
    length = 1 << max((_CELLS_PER_CHUNK // rows.shape[1]).bit_length() - 1, 0)
    return (slice(start, start + length) for start in range(0, len(rows), length))


def map_chunks(table: Any, function: Callable[[Chunks], _T]) -> list[_T]:
    """One pass over a table: what `function` makes of each process's chunks."""
    chunks = list(row_chunks(table))
    if not getattr(table, "is_shared", False):
        return [function((rows, table[rows]) for rows in chunks)]
    own = chunks[jax.process_index() :: jax.process_count()]
    return gathered(function((rows, table[rows]) for rows in own))


def has_missing(rows: Any) -> bool:
    if isinstance(rows, Source):
        return bool(rows.missing_counts.any())
    return jnp.issubdtype(rows.dtype, jnp.floating) and bool((rows != rows).any())
