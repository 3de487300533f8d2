"""Work on CSR rows, sorted and without duplicates, at the cost of their stored entries."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array, lax
from jax.sharding import PartitionSpec

from rbmjax._core.mesh import ROWS, mesh_in_force

_CELLS_AT_ONCE = 2**20


def count_by_row(cells: Any, test: Callable[[np.ndarray], Any], site_width: int) -> np.ndarray:
    """The cells of each row at which `test` of dense rows is True. It must treat sites alike."""
    width = cells.shape[1]

    def count(sites: np.ndarray) -> np.ndarray:
        side_by_side = np.resize(sites, (sites.size // width + 1, width))
        return np.asarray(test(side_by_side)).reshape(-1, site_width)[: len(sites)].sum(axis=1)

    if site_width == 1:
        counts, bounds = count(cells.data), cells.indptr
    else:
        sites, kinds, bounds = _distinct_sites(cells, site_width)
        step = _CELLS_AT_ONCE // site_width + 1
        pieces = (sites[i : i + step].toarray() for i in range(0, sites.shape[0] + 1, step))
        counts = np.concatenate([*map(count, pieces)])[kinds]
    in_stored_sites = np.diff(np.append(0, counts.cumsum())[bounds])
    num_empty_sites = width // site_width - np.diff(bounds)
    return in_stored_sites + num_empty_sites * count(np.zeros((1, site_width), cells.dtype))


def _distinct_sites(cells: Any, site_width: int) -> tuple[Any, np.ndarray, np.ndarray]:
    """The sites that store anything, as the rows of a matrix that has each one-hot only once.

    With it come each site's row of that matrix, and where each row of `cells` starts among them.
    """
    site, level = np.divmod(cells.indices, site_width)
    is_start = np.diff(site, prepend=-1, append=-1) != 0
    is_start[cells.indptr] = True
    starts = np.flatnonzero(is_start)
    sites = type(cells)((cells.data, level, starts), shape=(len(starts) - 1, site_width))
    firsts = starts[:-1]
    is_one_hot = (np.diff(starts) == 1) & (cells.data[firsts] == 1)
    names = np.where(is_one_hot, level[firsts], site_width + firsts)
    _, distinct, kinds = np.unique(names, return_index=True, return_inverse=True)
    return sites[distinct], kinds, np.searchsorted(starts, cells.indptr)


def column_moments(cells: Any, weight: np.ndarray) -> np.ndarray:
    """`moments_of_cells` for these rows, with the zeros that they do not store."""
    w = weight.repeat(np.diff(cells.indptr))
    count, total = (np.bincount(cells.indices, x, cells.shape[1]) for x in (w > 0, w))
    # A full column must get exactly 0, or rounding would give a constant one a spread.
    zeros = np.where(count < np.count_nonzero(weight), np.maximum(weight.sum() - total, 0), 0)
    return moments_of_cells(cells.indices, cells.data, w, zeros)


def moments_of_cells(
    columns: np.ndarray, values: np.ndarray, weight: np.ndarray, weight_of_zeros: np.ndarray
) -> np.ndarray:
    """Each column's mean, variance and weight, in float64. NaNs are skipped."""

    def total(terms: np.ndarray) -> np.ndarray:
        return np.bincount(columns, terms, len(weight_of_zeros))

    x, w = np.where(np.isnan(values), 0, [values.astype(np.float64), weight])
    count = weight_of_zeros + total(w)
    divisor = np.where(count > 0, count, 1)
    mean = total(w * x) / divisor
    squares = total(w * (x - mean[columns]) ** 2) + weight_of_zeros * mean**2
    return np.array([mean, squares / divisor, count])


class SparseWindow(struct.PyTreeNode):
    """The batches of some steps. Each shard of a batch has its rows' entries end to end."""

    starts: Any  # (shards, steps, rows): where each row's entries begin
    lengths: Any  # the same shape
    columns: Any  # (shards, capacity)
    values: Any  # the same shape
    width: int = struct.field(pytree_node=False)
    block: int = struct.field(pytree_node=False)  # entries to scatter at once

    @classmethod
    def of(cls, cells: Any, places: np.ndarray, capacity: int, block: int) -> "SparseWindow":
        """One shard on the host, whose batches are the rows `places` of `cells`."""
        indices = cells.indptr[places], np.diff(cells.indptr)[places], cells.indices
        starts, lengths, columns = (x.astype(np.int32, copy=False) for x in indices)
        columns, values = (np.pad(x, (0, capacity - len(x))) for x in (columns, cells.data))
        return cls(starts[None], lengths[None], columns[None], values[None], cells.shape[1], block)

    def batch(self, step: Any) -> Array:
        """This step's rows, dense."""
        if len(self.values) == 1:
            return self._scatter(step)
        split, whole = PartitionSpec(ROWS), PartitionSpec()
        return jax.shard_map(  # so that no device waits on another's count of entries
            SparseWindow._scatter,
            mesh=mesh_in_force(),
            in_specs=(split, whole),
            out_specs=split,
            check_vma=False,
        )(self, jnp.asarray(step))

    def _scatter(self, step: Any) -> Array:
        starts, lengths = (x[0, step % x.shape[1]] for x in (self.starts, self.lengths))
        ends = lengths.cumsum()
        shifts = starts - (ends - lengths)

        def add_block(index: Array, dense: Array) -> Array:
            entries = index * self.block + jnp.arange(self.block)
            rows = jnp.searchsorted(ends, entries, side="right")  # past the last, for the surplus
            places = entries + shifts[rows]
            return dense.at[rows, self.columns[0, places]].set(self.values[0, places], mode="drop")

        zeros = jnp.zeros((len(starts), self.width), self.values.dtype)
        return lax.fori_loop(0, -(-ends[-1] // self.block), add_block, zeros)
