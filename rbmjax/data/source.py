"""Tables that stay where the user keeps them, and are read a few rows at a time."""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rbmjax._core.hosts import gathered, spans_processes
from rbmjax._core.mesh import ROWS, count_shards, mesh_in_force, sharding
from rbmjax.data.sparse import SparseWindow, count_by_row
from rbmjax.units.parts import site_width
from rbmjax.units.protocol import Units

Chunks = Iterator[tuple[slice, Any]]  # dense rows, unless a pass asks to keep them sparse

_T = TypeVar("_T")

_CELLS_PER_CHUNK = 2**20
_CELLS_IN_A_SAMPLE, _FEWEST_IN_A_SAMPLE = 2**23, 128
_MOST_BYTES_TO_COPY = 2**28


class Source:
    """A NumPy array, perhaps memory-mapped, or a SciPy CSR matrix. Indexing gives dense rows."""

    def __init__(self, table: Any, *, is_mapped: bool = False) -> None:
        self._table, self.is_sparse = table, not isinstance(table, np.ndarray)
        self.shape: tuple[int, ...] = table.shape
        self.dtype = self._read_as = table.dtype.newbyteorder("=")
        if self.dtype.kind in "iu" and self.dtype.itemsize == 8 and (is_mapped or self.is_sparse):
            self._read_as = np.float64  # JAX would wrap large ones round to 32 bits
        self.is_shared = spans_processes()  # each process then reads only its own chunks
        is_small = not self.is_sparse and table.nbytes <= _MOST_BYTES_TO_COPY
        self.is_streamed = is_mapped or self.is_shared or not is_small

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice | np.ndarray) -> np.ndarray:
        cells = self._table[rows].toarray() if self.is_sparse else self._table[rows]
        return cells.astype(self._read_as, copy=False)

    def stored(self, rows: slice | np.ndarray) -> Any:
        """These rows of a sparse table, with their entries sorted and any duplicates summed."""
        cells = self._table[rows]  # a copy, so the user's matrix stays as it is
        cells.sum_duplicates()
        return cells.astype(self._read_as, copy=False)

    def stored_chunks(self) -> list[slice]:
        """Slices of a sparse table with about a million entries each."""
        indptr = self._table.indptr
        cuts = np.searchsorted(indptr, np.arange(0, indptr[-1], _CELLS_PER_CHUNK)).tolist()
        return [slice(*pair) for pair in itertools.pairwise(sorted({0, *cuts, len(self)}))]

    @functools.cached_property
    def most_entries(self) -> np.ndarray:
        """The most that 1, 2, 3 and so on different rows of a sparse table store."""
        return np.sort(np.diff(self._table.indptr))[::-1].cumsum()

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

    def sparse_window(self, rows: np.ndarray) -> SparseWindow:
        """These `(steps, batch)` rows of a sparse table on the devices, each with its own share.

        Its shapes do not depend on which rows they are. They are powers of two, so that like tables
        share a compiled program too.
        """
        shards = 1 if rows.shape[1] % count_shards(ROWS) else count_shards(ROWS)
        # A row that comes up again is not sent again, so weights cannot overfill the window.
        capacity = _power_of_two(self.most_entries[: rows.size // shards][-1])
        block = _power_of_two(self.most_entries[-1] * rows.shape[1] // (shards * len(self)))

        @functools.cache
        def read(shard: int) -> SparseWindow:
            own = np.split(rows, shards, axis=1)[shard]
            distinct, places = np.unique(own.ravel(), return_inverse=True)
            return SparseWindow.of(
                self.stored(distinct), places.reshape(own.shape), capacity, block
            )

        if mesh_in_force() is None:
            return jax.device_put(read(0))
        layout = sharding(ROWS if shards > 1 else None)
        indices: Any = layout.addressable_devices_indices_map((shards,))
        pieces = [jax.device_put(read(i.start or 0), device) for device, (i,) in indices.items()]
        return jax.tree.map(
            lambda *x: jax.make_array_from_single_device_arrays(
                (shards, *x[0].shape[1:]), layout, list(x)
            ),
            *pieces,
        )

    @functools.cached_property
    def missing_counts(self) -> np.ndarray:
        """The NaNs in each column."""
        zeros = np.zeros(self.shape[1], int)

        def count(chunks: Chunks) -> np.ndarray:
            if self.is_sparse:
                columns = (cells.indices[np.isnan(cells.data)] for _, cells in chunks)
                return sum((np.bincount(x, minlength=len(zeros)) for x in columns), zeros)
            holes = (np.isnan(cells) for _, cells in chunks)
            return sum((hole.sum(axis=0) for hole in holes if hole.any()), zeros)

        is_float = jnp.issubdtype(self.dtype, jnp.floating)
        return np.sum(map_chunks(self, count, keep_sparse=True), axis=0) if is_float else zeros

    @property
    def is_mostly_missing(self) -> bool:
        return bool(self.missing_counts.mean() > len(self) / 2)


class Transformed(Source):
    """Another source's dense rows, which pass through a function as they are read."""

    def __init__(self, source: Source, function: Callable[[np.ndarray], np.ndarray]) -> None:
        super().__init__(source._table, is_mapped=source.is_streamed)
        self.is_sparse = False  # or its stored cells would be read without the function
        self._source, self._function = source, function

    def __getitem__(self, rows: slice | np.ndarray) -> np.ndarray:
        return self._function(self._source[rows])


def _power_of_two(least: int) -> int:
    return 1 << max(int(least) - 1, 0).bit_length()


def sample_size(num_rows: int, width: int) -> int:
    """The size of a sample to hold in memory: this many rows, or fewer if they are wide."""
    return min(num_rows, max(_CELLS_IN_A_SAMPLE // width, _FEWEST_IN_A_SAMPLE))


def row_chunks(rows: Any) -> Iterator[slice]:
    """Slices of up to a million cells, for bounded memory, whose length devices can share."""
    length = 1 << max((_CELLS_PER_CHUNK // rows.shape[1]).bit_length() - 1, 0)
    return (slice(start, start + length) for start in range(0, rows.shape[0], length))


def map_chunks(
    table: Any, function: Callable[[Chunks], _T], *, keep_sparse: bool = False
) -> list[_T]:
    """One pass over a table: what `function` makes of each process's chunks."""
    if keep_sparse and getattr(table, "is_sparse", False):
        chunks, read = table.stored_chunks(), table.stored
    else:
        chunks, read = list(row_chunks(table)), table.__getitem__
    if not getattr(table, "is_shared", False):
        return [function((rows, read(rows)) for rows in chunks)]
    own = chunks[jax.process_index() :: jax.process_count()]
    return gathered(function((rows, read(rows)) for rows in own))


def find_cells(
    cells: Any, test: Callable[[np.ndarray], Any], part: Units | None = None
) -> tuple[int, int]:
    """The number of a chunk's cells at which `test` is True, and the row of the first.

    `test` judges each cell alone or, if these are the columns of a `part`, each of its sites.
    """
    if isinstance(cells, np.ndarray):
        found = np.asarray(test(cells))
        count = int(np.count_nonzero(found))
        return count, int(found.argmax()) // found.shape[1] if count else 0
    if part is None or type(part).__module__.startswith("rbmjax."):
        counts = count_by_row(cells, test, 1 if part is None else site_width(part))
    else:  # a user's units may allow other values at each site
        dense = (cells[rows].toarray() for rows in row_chunks(cells))
        counts = np.concatenate([np.sum(test(rows), axis=1) for rows in dense])
    return int(counts.sum()), int(np.argmax(counts > 0))


def has_missing(rows: Any) -> bool:
    """Traced rows of floats may have."""
    if isinstance(rows, Source):
        return bool(rows.missing_counts.any())
    if not jnp.issubdtype(rows.dtype, jnp.floating):
        return False
    return isinstance(found := (rows != rows).any(), jax.core.Tracer) or bool(found)
