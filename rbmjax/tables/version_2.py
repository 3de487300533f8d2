"""The tables that format version 2 made. Its checkpoints hold no bins, so resuming one takes these.

Nothing here may change: a checkpoint knows its data by a hash of their states.
"""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from rbmjax._core.cures import drop
from rbmjax.tables.bins import Bins, as_floats, places_of
from rbmjax.tables.column import Column
from rbmjax.tables.kinds import (
    checked_cells,
    declared_bounds,
    has_few_levels,
    is_a_pair,
    likely_kind,
    with_all_labels,
)

_FEWEST_ROWS = 30  # that show a column's shape
_MOST_DECIMALS = 6
_FALSE_ALARM_RATE = 0.01
_DEVIATIONS_FROM_A_BOUND = 5
_SEGMENTS_PER_BIN, _FEWEST_ROWS_PER_SEGMENT = 4, 25
_UNSEEN = 0.1  # rows, in a stretch of possible values that has none
_MOST_GAPS, _FEWEST_BINS = 4, 3
# A bin past each end of the data lets new rows be scored, but is too light ever to be drawn. These
# are its share of the rows, how far its segments go, and the part of it that lies beyond each.
_TAIL_SHARE = 1e-8
_TAIL_EDGES, _TAIL_BEYOND = np.r_[0, 4.0 ** np.arange(8)], np.r_[0.5 ** np.arange(8), 0]


def survey_columns(frame: Any, kinds: Mapping[Any, Any], was_pandas: bool) -> tuple[Column, ...]:
    if not was_pandas:  # a polars Enum had no order
        frame = frame.apply(lambda x: x.cat.as_unordered() if x.dtype == "category" else x)
    columns = [_survey_column(name, series, kinds.get(name)) for name, series in frame.items()]
    most = max(column.bins.num_bins if column.bins else 0 for column in columns)
    columns = [
        dataclasses.replace(column, num_bins=most if column.bins else 0, position=position)
        for position, column in enumerate(columns)
    ]
    return tuple(sorted(columns, key=lambda column: column.unit_type) if most else columns)


def _survey_column(name: Any, series: Any, kind: Any) -> Column:
    values = checked_cells(name, series, kind)
    column = Column(name, str(values.dtype))
    if isinstance(kind, list) or kind in ("binary", "category") or values.dtype.kind not in "iuf":
        column = with_all_labels(column, values, kind)
        is_ordinal = (
            len(values) >= _FEWEST_ROWS if kind is None else kind not in ("binary", "category")
        )
        if not (column.ordered and is_ordinal and len(column.labels) > 2):
            return column
        bins = _of_levels(np.arange(len(column.labels)), column.encode(values).sum(axis=0))
        return dataclasses.replace(column, kind="ordinal", bins=bins)
    if kind is None and values.isin([0, 1]).all():
        return dataclasses.replace(column, labels=(0, 1), kind="binary")
    return _of_numbers(column, values, kind)


def _of_numbers(column: Column, values: Any, kind: Any) -> Column:
    x = column.encode(values)[:, 0]
    levels, counts = np.unique(x[np.isfinite(x)], return_counts=True)
    if not len(levels):
        raise ValueError(f"Column {column.name!r} has no finite value. {drop(column.name)}.")
    is_integer, is_short = values.dtype.kind in "iu", counts.sum() < _FEWEST_ROWS
    decimals = 0 if is_integer else _decimals(levels, values.dtype.itemsize)
    decimals = None if is_short and decimals else decimals
    if kind is None:
        low, high = _likely_bounds(levels, decimals)
        kind = _likely_kind(levels, counts, decimals, low, high)
        if kind in ("count", "amount", "bounded"):
            low = 0
    else:
        low, high = declared_bounds(column.name, levels, kind)
        low, high = levels[[0, -1]] if kind == "bounded" else (low, high)
        kind, decimals = "bounded" if is_a_pair(kind) else kind, 0 if kind == "count" else decimals
    bins, step = None, _step(decimals)
    if kind == "ordinal":
        bins, low, high = _of_levels(levels, counts), -math.inf, math.inf
    elif kind != "gaussian":
        num_bins = int(np.clip(1.25 * counts.sum() ** (1 / 3), 4, 16))
        is_atom = np.isin(levels, (low, 0, high)) & (counts > 1)
        if not step:  # or else a frequent value has a step's width to itself
            is_atom |= _is_frequent(counts, num_bins) & (counts * num_bins > counts.sum())
        if kind == "count":
            is_atom = has_few_levels(counts) | (counts * num_bins > counts.sum())
        ends = low - step / 2, np.nextafter(high + step / 2, math.inf)
        bins = _of_values(levels, counts, is_atom, step, ends, num_bins)
    low, high = (float(x) if math.isfinite(x) else None for x in (low, high))
    return dataclasses.replace(column, kind=kind, low=low, high=high, decimals=decimals, bins=bins)


def _decimals(levels: np.ndarray, num_bytes: int) -> int | None:
    """The fewest that write every value, if those are far fewer than its type could hold."""
    error = 2 * np.finfo(f"f{num_bytes}").eps * abs(levels)
    for count in range(_MOST_DECIMALS + 1):
        if (abs(levels.round(count) - levels) <= error).all() and error.max() < 10.0**-count / 50:
            return count
    return None


def _step(decimals: int | None) -> float:
    return 0 if decimals is None else 10.0**-decimals


def _likely_bounds(levels: np.ndarray, decimals: int | None) -> tuple[Any, Any]:
    """A column keeps its sign, and a share stays one."""
    step = _step(decimals)
    if levels[0] < 0:
        return -math.inf, math.inf if levels[-1] > 0 else -step * bool(levels[-1])
    return step * bool(levels[0]), 1 if 0.8 < levels[-1] <= 1 else math.inf


def _likely_kind(
    levels: np.ndarray, counts: np.ndarray, decimals: int | None, low: float, high: float
) -> str:
    is_short = len(levels) == 1 or counts.sum() < _FEWEST_ROWS
    is_gaussian = not (has_few_levels(counts) and len(levels) > 1) and (
        is_short or (decimals != 0 and _is_normal(levels.repeat(counts), low, high))
    )
    return "gaussian" if is_gaussian else likely_kind(levels, counts, decimals)


def _is_normal(x: np.ndarray, low: float, high: float) -> bool:
    """By the test of Jarque and Bera (1980), and with no bound near and few ties."""
    z = (x - x.mean()) / x.std()
    statistic = len(x) / 6 * (np.mean(z**3) ** 2 + (np.mean(z**4) - 3) ** 2 / 4)
    is_free = min(x.mean() - low, high - x.mean()) > _DEVIATIONS_FROM_A_BOUND * x.std()
    has_ties = 2 * len(np.unique(x)) < len(x)
    return is_free and not has_ties and math.exp(-statistic / 2) > _FALSE_ALARM_RATE


def _of_levels(levels: np.ndarray, counts: np.ndarray) -> Bins:
    edges = np.r_[levels[0] - 1, np.repeat((levels[1:] + levels[:-1]) / 2, 2), levels[-1] + 1]
    pieces = np.insert(np.maximum(counts, _UNSEEN), np.arange(1, len(counts)), 0)
    return Bins(*as_floats(edges, np.arange(len(levels)).repeat(2), levels, pieces))


def _of_values(
    values: np.ndarray,
    counts: np.ndarray,
    is_atom: np.ndarray,
    step: float,
    bounds: tuple[float, float],
    num_bins: int,
) -> Bins:
    intervals, scale = _intervals(values, counts, is_atom, step, num_bins)
    rows_below = np.repeat(np.r_[0, counts.cumsum()], 2)[1:-1]
    is_knot = _knots(counts, is_atom, num_bins)
    is_kept = is_knot | _corners(intervals, counts, scale, num_bins)
    edges = intervals[is_kept]
    rows = np.maximum(np.diff(rows_below[is_kept]), _UNSEEN) * (np.diff(edges) > 0)
    starts_atom = np.kron(is_atom, [1, 0])[is_kept][:-1]
    starts_bin = np.r_[True, is_knot[is_kept][1:-1]]

    low, low_rows = _tail(edges[0], -scale, bounds[0], _TAIL_SHARE * counts.sum())
    high, high_rows = _tail(edges[-1], scale, bounds[1], _TAIL_SHARE * counts.sum())
    tails = len(low_rows), len(high_rows)
    places, pieces = places_of(
        np.r_[low_rows[::-1], rows, high_rows],
        np.pad(starts_atom, tails),
        np.r_[np.arange(tails[0]) == 0, starts_bin, np.arange(tails[1]) == 0],
    )
    return Bins(*as_floats(np.r_[low[:0:-1], edges, high[1:]], places, values[is_atom], pieces))


def _intervals(
    values: np.ndarray, counts: np.ndarray, is_atom: np.ndarray, step: float, num_bins: int
) -> tuple[np.ndarray, float]:
    """The two ends of the stretch that each value stands for, and the most that it may extend."""
    low, high = np.quantile(values, [0.1, 0.9])
    scale = max((high - low) / 10, step) or abs(values[0]) / 10 or 1.0
    halves = np.minimum(np.diff(values, prepend=values[0], append=values[-1]) / 2, scale)
    sides = np.c_[halves[:-1], halves[1:]]
    sides[is_atom | _is_frequent(counts, num_bins) & (step > 0)] = 0
    if step:  # so that no possible value lies on an edge
        sides = (np.maximum(np.floor(sides / step - 0.5), 0) + 0.5) * step
    ends = values[:, None] + sides * [-1, 1]
    ends[:, 1] = np.maximum(ends[:, 1], np.nextafter(values, np.inf))
    is_shared = ends[1:, 0] - ends[:-1, 1] <= max(step / 2, 1e-9 * scale)
    ends[1:, 0] = np.where(is_shared, ends[:-1, 1], ends[1:, 0])
    return ends.ravel(), scale


def _is_frequent(counts: np.ndarray, num_bins: int) -> np.ndarray:
    """Whether each value has enough rows for a segment of its own."""
    return counts >= _rows_per_segment(counts, num_bins)


def _rows_per_segment(counts: np.ndarray, num_bins: int) -> float:
    return max(counts.sum() / (num_bins * _SEGMENTS_PER_BIN), _FEWEST_ROWS_PER_SEGMENT)


def _ends_near(counts: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Flags on the intervals' ends, at the upper ones nearest to these shares of the rows."""
    nearest = abs(counts.cumsum()[:-1] - shares[:, None] * counts.sum())
    return np.isin(np.arange(2 * len(counts)), 2 * nearest.argmin(1) + 1 if nearest.size else [])


def _knots(counts: np.ndarray, is_atom: np.ndarray, num_bins: int) -> np.ndarray:
    """Around each atom, and at the other rows' quantiles, which lie closer in the tails."""
    count = max(num_bins - is_atom.sum(), _FEWEST_BINS)
    even = np.arange(1, count) / count
    shares = (even + np.sin(even * np.pi / 2) ** 2) / 2
    on_atoms = is_atom.repeat(2)
    return on_atoms if is_atom.all() else on_atoms | _ends_near(counts * ~is_atom, shares)


def _corners(intervals: np.ndarray, counts: np.ndarray, scale: float, num_bins: int) -> np.ndarray:
    """At even quantiles, around frequent values and the widest gaps, and at the two ends."""
    is_corner = _is_frequent(counts, num_bins).repeat(2)
    share = _rows_per_segment(counts, num_bins) / counts.sum()
    is_corner |= _ends_near(counts, np.arange(share, 1 - share / 2, share))
    gaps = np.diff(intervals)[1::2]
    widest = np.argsort(-gaps)[:_MOST_GAPS]
    widest = widest[gaps[widest] > scale]
    is_corner[[0, -1, *(2 * widest + 1), *(2 * widest + 2)]] = True
    return is_corner


def _tail(edge: float, scale: float, bound: float, rows: float) -> tuple[np.ndarray, np.ndarray]:
    """Edges from the data's last outwards, as far as any bound, and the rows between them."""
    edges = edge + scale * _TAIL_EDGES
    if math.isfinite(bound):
        edges = np.append(edges[(bound - edges) / scale > 1e-9], bound)[: len(edges)]
    return edges, -np.diff(np.append(_TAIL_BEYOND[: len(edges) - 1], 0)) * rows
