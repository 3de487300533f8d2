"""Rows' weights. Whole ones are counts of copies, and any others are proportions."""

from typing import Any

import jax
import numpy as np
from jax import Array

from rbmjax._data import as_array
from rbmjax._source import Source, sample_size

MOST_ROWS = 2**30


def checked_weights(sample_weight: Any, num_rows: int) -> np.ndarray | None:
    """None if they change nothing, ints if they are counts, or else floats with a mean of 1."""
    if sample_weight is None:
        return None
    weight = np.asarray(as_array("sample_weight", sample_weight), np.float64)
    if weight.shape != (num_rows,):
        raise ValueError(
            f"sample_weight has shape {weight.shape}, but expected ({num_rows},): one weight a row."
        )
    bad = np.flatnonzero(~np.isfinite(weight) | (weight < 0))
    if bad.size:
        raise ValueError(
            f"sample_weight is negative, NaN or infinite in {bad.size} of its rows; the first is "
            f"{weight[bad[0]]} at row {bad[0]}. Use finite weights of 0 or more."
        )
    if not weight.any():
        raise ValueError("sample_weight is zero in every row. Give at least one row some weight.")
    if not (weight % 1).any() and weight.sum() <= MOST_ROWS:
        return None if (weight == 1).all() else weight.astype(np.int64)
    return weight / weight.mean() if np.ptp(weight) else None


def are_counts(weight: Any) -> bool:
    return isinstance(weight, np.ndarray) and weight.dtype.kind == "i"


def count_rows(data: Any, weight: Any) -> int:
    """The number of rows that the data stand for."""
    if weight is None:
        return len(data)
    return int(weight.sum() if are_counts(weight) else np.count_nonzero(weight))


def some_rows(key: Array, data: Source, weight: np.ndarray | None, limit: int) -> np.ndarray:
    return data[some_places(key, data, weight, limit)]


def some_places(key: Array, data: Source, weight: np.ndarray | None, limit: int) -> np.ndarray:
    """Every row if they are few, or else `limit` of them. Only its weight repeats a row."""
    total = count_rows(data, weight)
    if weight is not None and not are_counts(weight):  # so that the lightest row comes once
        total = round(weight.sum() / max(weight[weight > 0].min(), 1 / MOST_ROWS))
    count = min(total, sample_size(limit, data.shape[1]))
    rng = np.random.default_rng(np.asarray(jax.random.bits(key, (4,), np.uint32)))
    if weight is not None and not are_counts(weight):  # systematic resampling, in a random order
        order = rng.permutation(np.flatnonzero(weight))
        ends = np.cumsum(weight[order])
        return order[np.searchsorted(ends, (np.arange(count) + rng.random()) * ends[-1] / count)]
    places = np.arange(total) if count == total else rng.choice(total, count, replace=False)
    return places if weight is None else np.searchsorted(np.cumsum(weight), places, side="right")
