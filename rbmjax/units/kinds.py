"""Choosing what kind of column a DataFrame's is, from its cells or from the user's word."""

import dataclasses
import math
from typing import Any

import numpy as np

from rbmjax.units.bins import Bins, is_frequent
from rbmjax.units.column import Column
from rbmjax.units.labels import check_text, plain_labels, warn_of_identifiers

KINDS = "binary", "category", "ordinal", "count", "amount", "bounded", "continuous", "gaussian"

_FEWEST_ROWS = 30  # that show a column's shape
_MOST_LEVELS, _MOST_DECLARED_LEVELS = 16, 100
_FEWEST_ROWS_A_LEVEL = 4  # on average
_RARE_LEVEL = 0.05
_MOST_DECIMALS = 6
_FALSE_ALARM_RATE = 0.01
_DEVIATIONS_FROM_A_BOUND = 5
_FEWEST_BINS, _MOST_BINS = 4, 16


def survey_column(name: Any, series: Any, kind: Any) -> Column:
    """`kind` is one of `KINDS`, a pair of bounds, a list of labels in order, or None."""
    if not isinstance(name, str | int):
        raise TypeError(f"The column name {name!r} is neither text nor an int. Rename it.")
    values = series.dropna().infer_objects()
    if values.empty:
        raise ValueError(f"Column {name!r} is missing in every row. Drop it.")
    if not (kind is None or isinstance(kind, list) or _is_a_pair(kind) or kind in KINDS):
        raise ValueError(
            f"The kind of column {name!r} is {kind!r}, but must be one of {', '.join(KINDS)}, a "
            "tuple (low, high), or a list of labels in order."
        )
    column = Column(name, str(values.dtype))
    kind = "category" if kind == "binary" else kind
    if isinstance(kind, list) or kind == "category" or values.dtype.kind not in "iuf":
        return _of_labels(column, values, kind)
    if kind is None and values.isin([0, 1]).all():
        return dataclasses.replace(column, labels=(0, 1), kind="binary")
    return _of_numbers(column, values, kind)


def plain_kinds(frame: Any) -> dict[Any, str]:
    """Those that give the units of format version 1: Gaussians and one-hots, with no bins."""
    numbers = frame.infer_objects().select_dtypes("number")
    kinds = {name: "gaussian" for name, x in numbers.items() if not x.dropna().isin([0, 1]).all()}
    return kinds | dict.fromkeys(frame.select_dtypes("category"), "category")


def summary_of(column: Column) -> str:
    """What a column may hold, in a few words."""
    if column.labels or (column.kind == "ordinal" and column.bins):
        levels = column.labels or [f"{x:g}" for x in column.bins.atoms]  # type: ignore[union-attr]
        return (" < " if column.kind == "ordinal" else ", ").join(map(str, levels))
    step = _step(column.decimals)
    low, high = column.bounds
    if column.bins is not None:
        low, high = np.round(column.bins.range + np.array([step, -step]) / 2, 12)
    words = [f"{word} {x + 0:g}" for word, x in (("from", low), ("to", high)) if math.isfinite(x)]
    return " ".join(words + [f"in steps of {step:g}"] * bool(step))


def _is_a_pair(kind: Any) -> bool:
    return isinstance(kind, tuple) and len(kind) == 2 and all(map(np.isreal, kind))


def _of_labels(column: Column, values: Any, kind: Any) -> Column:
    name, is_ordered = column.name, isinstance(kind, list)
    if is_ordered:
        labels = plain_labels(name, [*dict.fromkeys(kind)])
    elif values.dtype == "category":
        labels, is_ordered = plain_labels(name, values.cat.categories.tolist()), values.cat.ordered
    elif values.dtype.kind == "b":
        labels = (False, True)
    else:
        labels = plain_labels(name, values.unique().tolist())
        labels = tuple(sorted(labels, key=None if values.dtype.kind in "iuf" else str))
    if kind is None:
        check_text(name, labels, len(values), is_declared=values.dtype == "category")
    elif kind != "category" and not (is_ordered and (kind == "ordinal" or isinstance(kind, list))):
        raise ValueError(
            f"Column {name!r} holds labels, such as {labels[0]!r}, so its kind cannot be {kind!r}. "
            "Give 'category' or a list of its labels in order, or convert it with pd.to_numeric."
        )
    column = dataclasses.replace(column, labels=labels, ordered=bool(is_ordered))
    is_ordinal = is_ordered and (
        len(values) >= _FEWEST_ROWS if kind is None else kind != "category"
    )
    if len(labels) <= 2 or not is_ordinal:
        return dataclasses.replace(column, kind="binary" if len(labels) == 2 else "category")
    bins = Bins.of_levels(np.arange(len(labels)), column.encode(values).sum(axis=0))
    return dataclasses.replace(column, kind="ordinal", bins=bins)


def _of_numbers(column: Column, values: Any, kind: Any) -> Column:
    x = column.encode(values)[:, 0]
    levels, counts = np.unique(x[np.isfinite(x)], return_counts=True)
    if not len(levels):
        raise ValueError(f"Column {column.name!r} has no finite value. Drop it.")
    is_integer, is_short = values.dtype.kind in "iu", counts.sum() < _FEWEST_ROWS
    decimals = 0 if is_integer else _decimals(levels, values.dtype.itemsize)
    decimals = None if is_short and decimals else decimals
    if kind is None:
        warn_of_identifiers(column.name, levels, counts)
        low, high = _likely_bounds(levels, decimals)
        kind = _likely_kind(levels, counts, decimals, low, high)
        if kind in ("count", "amount", "bounded"):
            low = 0
    else:
        low, high = _declared_bounds(column.name, levels, kind)
        kind, decimals = "bounded" if _is_a_pair(kind) else kind, 0 if kind == "count" else decimals
    bins, step = None, _step(decimals)
    if kind == "ordinal":
        bins, low, high = Bins.of_levels(levels, counts), -math.inf, math.inf
    elif kind != "gaussian":
        num_bins = int(np.clip(1.25 * counts.sum() ** (1 / 3), _FEWEST_BINS, _MOST_BINS))
        is_atom = np.isin(levels, (low, 0, high)) & (counts > 1)
        if not step:  # or else a frequent value has a step's width to itself
            is_atom |= is_frequent(counts, num_bins) & (counts * num_bins > counts.sum())
        if kind == "count":
            is_atom = _has_few_levels(counts) | (counts * num_bins > counts.sum())
        ends = low - step / 2, np.nextafter(high + step / 2, math.inf)
        bins = Bins.of_values(levels, counts, is_atom, step, ends, num_bins)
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


def _has_few_levels(counts: np.ndarray) -> bool:
    return len(counts) <= min(_MOST_LEVELS, counts.sum() / _FEWEST_ROWS_A_LEVEL)


def _likely_bounds(levels: np.ndarray, decimals: int | None) -> tuple[Any, Any]:
    """A column keeps its sign, and a share stays one."""
    step = _step(decimals)
    if levels[0] < 0:
        return -math.inf, math.inf if levels[-1] > 0 else -step * bool(levels[-1])
    return step * bool(levels[0]), 1 if 0.8 < levels[-1] <= 1 else math.inf


def _likely_kind(
    levels: np.ndarray, counts: np.ndarray, decimals: int | None, low: float, high: float
) -> str:
    is_whole = decimals == 0 and 0 <= levels[0] <= _MOST_LEVELS
    if _has_few_levels(counts) and len(levels) > 1:
        fades = counts[-1] < (
            _RARE_LEVEL * counts.sum() if levels[0] == 0 else _FEWEST_ROWS_A_LEVEL
        )
        return "count" if is_whole and fades else "ordinal"
    if len(levels) == 1 or counts.sum() < _FEWEST_ROWS:
        return "gaussian"
    if decimals != 0 and _is_normal(levels.repeat(counts), low, high):
        return "gaussian"
    if high == 1:
        return "bounded"
    return "count" if is_whole else "amount" if levels[0] >= 0 else "continuous"


def _is_normal(x: np.ndarray, low: float, high: float) -> bool:
    """By the test of Jarque and Bera (1980), and with no bound in reach and few ties."""
    z = (x - x.mean()) / x.std()
    statistic = len(x) / 6 * (np.mean(z**3) ** 2 + (np.mean(z**4) - 3) ** 2 / 4)
    is_free = min(x.mean() - low, high - x.mean()) > _DEVIATIONS_FROM_A_BOUND * x.std()
    has_ties = 2 * len(np.unique(x)) < len(x)
    return is_free and not has_ties and math.exp(-statistic / 2) > _FALSE_ALARM_RATE


def _declared_bounds(name: Any, levels: np.ndarray, kind: Any) -> tuple[Any, Any]:
    low, high = kind if _is_a_pair(kind) else (-math.inf, math.inf)
    if kind == "bounded":
        low, high = levels[[0, -1]]
    low = 0 if kind in ("count", "amount") else low
    is_odd = (levels < low) | (levels > high) | (kind == "count") & (levels % 1 != 0)
    if is_odd.any():
        raise ValueError(
            f"Column {name!r} has the value {levels[is_odd][0]:g}, which its kind, {kind!r}, "
            "cannot take. Mend that cell, or give another kind."
        )
    if kind == "ordinal" and not 1 < len(levels) <= _MOST_DECLARED_LEVELS:
        raise ValueError(
            f"Column {name!r} has {len(levels)} different values, but an ordinal one takes 2 to "
            f"{_MOST_DECLARED_LEVELS}. Give it the kind 'continuous'."
        )
    return low, high
