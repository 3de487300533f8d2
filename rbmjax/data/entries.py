"""Tables that are mostly holes, as lists of the sites that they do have."""

import functools
from typing import Any, Literal, NamedTuple

import numpy as np

from rbmjax.data.source import Source, row_chunks
from rbmjax.data.sparse import moments_of_cells

Unstored = Literal["zero", "missing"] | None


class Entries(NamedTuple):
    """In the order of the rows. `values` has the columns of one site."""

    rows: np.ndarray
    sites: np.ndarray
    values: np.ndarray

    def at(self, places: Any) -> "Entries":
        return Entries(*(x[places] for x in self))

    def moments(self, weight: np.ndarray, num_columns: int) -> np.ndarray:
        """Each column's mean, variance and weight, in float64. `weight` has one for each row."""
        width = self.values.shape[1]
        columns = self.sites[:, None] * width + np.arange(width)
        weight = weight[self.rows].repeat(width)
        return moments_of_cells(columns.ravel(), self.values.ravel(), weight, np.zeros(num_columns))

    def dense(self, num_rows: int, num_sites: int) -> np.ndarray:
        table = np.full((num_rows, num_sites, self.values.shape[1]), np.nan, self.values.dtype)
        table[self.rows, self.sites] = self.values
        return table.reshape(num_rows, -1)


class Holed(Source):
    """A sparse matrix in which a site that stores nothing is missing. Its rows have NaN there."""

    def __init__(self, name: str, matrix: Any, site_of_column: np.ndarray) -> None:
        cells = matrix.tocsr(copy=True)
        cells.sum_duplicates()
        if cells.nnz < matrix.nnz:
            raise ValueError(
                f"{name} stores {matrix.nnz - cells.nnz} cells more than once, and SciPy would add "
                "those up. Keep one value for each, such as the latest."
            )
        super().__init__(cells.astype(np.promote_types(cells.dtype, np.float32)))
        self.is_sparse = False  # whose zeros cost nothing, and so are passed over
        self._site_of_column = site_of_column

    def __getitem__(self, rows: slice | np.ndarray) -> np.ndarray:
        cells = self._table[rows].tocoo()
        is_stored = np.zeros((cells.shape[0], self._site_of_column[-1] + 1), bool)
        is_stored[cells.row, self._site_of_column[cells.col]] = True
        return np.where(is_stored[:, self._site_of_column], cells.toarray(), np.nan)

    @functools.cached_property
    def missing_counts(self) -> np.ndarray:
        cells, site_of = self._table.tocoo(), self._site_of_column
        is_known = cells.data == cells.data
        rows, sites = cells.row[is_known], site_of[cells.col[is_known]]
        counts = np.bincount(sites[_starts_a_site(rows, sites)], minlength=site_of[-1] + 1)
        return len(self) - counts[site_of]

    def entries(self, width: int) -> Entries:
        cells = self._table.tocoo()
        rows, (sites, levels) = cells.row.astype(int), np.divmod(cells.col.astype(int), width)
        is_start = _starts_a_site(rows, sites)
        values = np.zeros((is_start.sum(), width), self.dtype)
        values[is_start.cumsum() - 1, levels] = cells.data
        return Entries(rows[is_start], sites[is_start], values).at(~np.isnan(values).all(axis=1))


def _starts_a_site(rows: np.ndarray, sites: np.ndarray) -> np.ndarray:
    """For cells in order, as `sum_duplicates` leaves them."""
    return (np.diff(rows, prepend=-1) != 0) | (np.diff(sites, prepend=-1) != 0)


def entries_of(table: Source, width: int) -> Entries:
    """For sites that all have this many columns."""
    if isinstance(table, Holed):
        return table.entries(width)

    def of_chunk(chunk: slice) -> Entries:
        cells = table[chunk].reshape(-1, table.shape[1] // width, width)
        rows, sites = np.nonzero(~np.isnan(cells[..., 0]))
        return Entries(chunk.start + rows, sites, cells[rows, sites])

    return Entries(*map(np.concatenate, zip(*map(of_chunk, row_chunks(table)), strict=True)))
