"""Tables that are mostly holes, as lists of the sites that they do have."""

import functools
from typing import Any, Literal, NamedTuple

import numpy as np

from rbmjax.data.source import Source, row_chunks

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
        x, w = self.values.astype(np.float64), weight[self.rows, None]
        columns = self.sites[:, None] * x.shape[1] + np.arange(x.shape[1])

        def total(terms: Any) -> np.ndarray:
            return np.bincount(columns.ravel(), (w * terms).ravel(), num_columns)

        count = total(np.ones_like(x))
        mean = total(x) / (divisor := np.where(count > 0, count, 1))
        return np.array([mean, total((x - mean[columns]) ** 2) / divisor, count])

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
        cells, sites = self._table.tocoo(), self._site_of_column
        is_known = cells.data == cells.data
        pairs = np.unique(cells.row[is_known] * np.int64(len(sites)) + sites[cells.col[is_known]])
        return len(self) - np.bincount(pairs % len(sites), minlength=sites[-1] + 1)[sites]

    def entries(self, width: int) -> Entries:
        cells = self._table.tocoo()
        names, places = np.unique(
            cells.row * np.int64(self.shape[1] // width) + cells.col // width, return_inverse=True
        )
        values = np.zeros((len(names), width), self.dtype)
        values[places, cells.col % width] = cells.data
        found = Entries(*np.divmod(names, self.shape[1] // width), values)
        return found.at(~np.isnan(values).all(axis=1))


def entries_of(table: Source, width: int) -> Entries:
    """For sites that all have this many columns."""
    if isinstance(table, Holed):
        return table.entries(width)

    def of_chunk(chunk: slice) -> Entries:
        cells = table[chunk].reshape(-1, table.shape[1] // width, width)
        rows, sites = np.nonzero(~np.isnan(cells[..., 0]))
        return Entries(chunk.start + rows, sites, cells[rows, sites])

    return Entries(*map(np.concatenate, zip(*map(of_chunk, row_chunks(table)), strict=True)))
