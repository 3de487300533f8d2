"""Independent units with the moments of a table, which may be too large to read at once."""

import functools
import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from rbmjax.data.arrays import is_traced
from rbmjax.data.batch import Batch
from rbmjax.data.entries import Holed
from rbmjax.data.source import Chunks, Source, map_chunks
from rbmjax.data.sparse import column_moments
from rbmjax.units.matching import match, moments, parameter_dtype, resolved_moments
from rbmjax.units.parts import each_part, site_width, unshared
from rbmjax.units.protocol import Units


def match_table(units: Units, data: Batch) -> Units:
    """`match`, which also takes a `Source`. Weights for one must be counts, or have a mean of 1."""
    table, sample_weight = data.values, data.weight
    if not isinstance(table, Source):
        return match(units, table, sample_weight)
    if isinstance(table, Holed) and len(list(each_part(units))) == 1:  # whose sites are alike
        entries = table.entries(site_width(unshared(units)))
        weight = np.ones(len(table)) if sample_weight is None else sample_weight
        found = jnp.asarray(entries.moments(weight, units.size), parameter_dtype(units))
        return units.matched(resolved_moments(*found))
    if not table.is_streamed or is_traced(sample_weight):
        return match(units, table[:], sample_weight)
    shaped = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), units)  # on no mesh's devices

    def of_chunk(rows: slice, cells: Any) -> np.ndarray:
        weight = np.ones(cells.shape[0]) if sample_weight is None else sample_weight[rows]
        if table.is_sparse:
            return column_moments(cells, weight)
        if not weight.any():
            return np.zeros((3, units.size))
        found = np.array(moments(shaped, cells, weight / weight.mean()), np.float64)
        return found * [[1], [1], [weight.mean()]]

    def of_chunks(chunks: Chunks) -> np.ndarray:
        found = itertools.starmap(of_chunk, chunks)
        return functools.reduce(_pooled, found, np.zeros((3, units.size)))

    with jax.ensure_compile_time_eval():
        pooled = functools.reduce(_pooled, np.array(map_chunks(table, of_chunks, keep_sparse=True)))
    return units.matched(resolved_moments(*jnp.asarray(pooled, parameter_dtype(units))))


def _pooled(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The moments of two sets of rows together (Chan, Golub and LeVeque 1979)."""
    count = first[2] + second[2]
    fraction, gap = second[2] / np.where(count > 0, count, 1), second[0] - first[0]
    variance = (1 - fraction) * (first[1] + fraction * gap**2) + fraction * second[1]
    return np.array([first[0] + fraction * gap, variance, count])
