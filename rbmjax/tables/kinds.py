"""Choosing what kind of column a DataFrame's is, from its cells or from the user's word.

`version_2.py` calls some of these, so what those return must not change.
"""

import dataclasses
import math
from typing import Any

import numpy as np

from rbmjax._core.cures import cure, drop, give_kind
from rbmjax._core.printing import cut
from rbmjax.tables import dates
from rbmjax.tables.binning import bins_of_levels, bins_of_values
from rbmjax.tables.column import OTHER, Column
from rbmjax.tables.grid import Grid, grid_of
from rbmjax.tables.labels import MOST_LABELS, check_text, plain_labels, warn_of_identifiers
from rbmjax.tables.types import holds_numbers, known_cells, type_name

KINDS = (
    *("binary", "category", "ordinal", "date"),
    *("count", "amount", "bounded", "continuous", "gaussian"),
)

_MOST_LEVELS, _MOST_DECLARED_LEVELS = 16, 100
_FEWEST_ROWS_A_LEVEL = 4  # on average
_RARE_LEVEL = 0.05
_LARGEST_EXACT_FLOAT = 2**53

_Surveyed = tuple[Column, np.ndarray]


def survey_column(name: Any, series: Any, kind: Any, min_count: int) -> _Surveyed:
    """The column, and its `numbers` for the cells that are no holes.

    `kind` is one of `KINDS`, a pair of bounds, a list of labels, a date's format, or None.
    """
    values = checked_cells(name, series, kind)
    column = Column(name, type_name(series))
    if _is_a_spelling(kind) or kind == "date" or (kind is None and dates.holds_times(values)):
        spelling = dates.spelling_for(name, values, None if kind == "date" else kind)
        return _of_dates(column, values, spelling, min_count)
    is_plain = kind is None and values.dtype != "category"
    if is_plain and (spelling := dates.spelling_of(name, values)):
        return _of_dates(column, values, spelling, min_count)
    is_numeric = values.dtype != "category" and holds_numbers(values)
    if not is_numeric or isinstance(kind, list) or kind in ("binary", "category"):
        return _of_labels(column, values, kind, min_count)
    x = column.numbers(values)
    if kind is None and np.isin(x, [0, 1]).all():
        return dataclasses.replace(column, labels=(0, 1, OTHER), kind="binary", num_pooled=0), x
    if kind is None and _are_long_codes(values):
        return _of_labels(column, values, "category", min_count)
    return _of_numbers(column, x, values.dtype, kind, min_count), x


def plain_kinds(frame: Any) -> dict[Any, str]:
    """Gaussians and one-hots, with no bins."""
    numbers = frame.infer_objects().select_dtypes("number")
    kinds = {name: "gaussian" for name, x in numbers.items() if not x.dropna().isin([0, 1]).all()}
    return kinds | dict.fromkeys(frame.select_dtypes("category"), "category")


def checked_cells(name: Any, series: Any, kind: Any) -> Any:
    if not isinstance(name, str | int):
        raise TypeError(f"The column name {name!r} is neither text nor an int. Rename it.")
    if (values := known_cells(series)).empty:
        raise ValueError(f"Column {name!r} is missing in every row. {drop(name)}.")
    is_named = kind is None or kind in KINDS or _is_a_spelling(kind)
    if not (is_named or isinstance(kind, list) or is_a_pair(kind)):
        raise ValueError(
            f"The kind of column {name!r} is {kind!r}, but must be one of {', '.join(KINDS)}, a "
            "date's format such as %d/%m/%Y, "
            + cure(
                "a tuple (low, high), or a list of labels in order.",
                in_flags="a range 0..10, or labels as a<b<c.",
            )
        )
    return values


def is_a_pair(kind: Any) -> bool:
    return isinstance(kind, tuple) and len(kind) == 2 and all(map(np.isreal, kind))


def has_few_levels(counts: np.ndarray) -> bool:
    return len(counts) <= min(_MOST_LEVELS, counts.sum() / _FEWEST_ROWS_A_LEVEL)


def likely_kind(levels: np.ndarray, counts: np.ndarray, decimals: int | None) -> str:
    is_whole = decimals == 0 and 0 <= levels[0] <= _MOST_LEVELS
    if has_few_levels(counts) and len(levels) > 1:
        rare = _RARE_LEVEL * counts.sum() if levels[0] == 0 else _FEWEST_ROWS_A_LEVEL
        return "count" if is_whole and counts[-1] < rare else "ordinal"
    if levels[0] >= 0 and 0.8 < levels[-1] <= 1:
        return "bounded"
    return "count" if is_whole else "amount" if levels[0] >= 0 else "continuous"


def declared_bounds(name: Any, levels: np.ndarray, kind: Any) -> tuple[Any, Any]:
    low, high = kind if is_a_pair(kind) else (-math.inf, math.inf)
    low = 0 if kind in ("count", "amount") else low
    is_odd = (levels < low) | (levels > high) | (kind == "count") & (levels % 1 != 0)
    if is_odd.any():
        raise ValueError(
            f"Column {name!r} has the value {levels[is_odd][0]:g}, which its kind, {kind!r}, "
            f"cannot take. Mend that cell, or give another {cure('kind', in_flags='--kind')}."
        )
    if kind == "ordinal" and not 1 < len(levels) <= _MOST_DECLARED_LEVELS:
        raise ValueError(
            f"Column {name!r} has {len(levels)} different values, but an ordinal one takes 2 to "
            f"{_MOST_DECLARED_LEVELS}. If they are numbers, {give_kind(name, 'continuous')}."
        )
    return low, high


def with_all_labels(column: Column, values: Any, kind: Any) -> Column:
    name, is_ordered = column.name, isinstance(kind, list)
    if is_ordered:
        labels = plain_labels(name, kind := [*dict.fromkeys(kind)])
        for label in values[~values.astype(object).isin(labels)].iloc[:1]:
            raise ValueError(
                f"Column {name!r} has the label {cut(repr(label))}, which its kind does not list. "
                "Add it, or mend that cell."
            )
    elif values.dtype == "category":
        labels, is_ordered = plain_labels(name, values.cat.categories.tolist()), values.cat.ordered
    elif values.dtype.kind == "b":
        labels = (False, True)
    else:
        labels = plain_labels(name, values.unique().tolist())
        labels = tuple(sorted(labels, key=None if holds_numbers(values) else str))
    if kind is None:
        check_text(name, labels, len(values), is_declared=values.dtype == "category")
    elif kind not in ("binary", "category", "ordinal" if is_ordered else "", [*labels]):
        raise ValueError(
            f"Column {name!r} holds labels, such as {labels[0]!r}, so its kind cannot be {kind!r}. "
            f"List its labels in order, or {give_kind(name, 'category')}"
            + cure(", or convert it with pd.to_numeric.", in_flags=".")
        )
    kind = "binary" if len(labels) == 2 else "category"
    return dataclasses.replace(column, labels=labels, ordered=bool(is_ordered), kind=kind)


def _is_a_spelling(kind: Any) -> bool:
    return isinstance(kind, str) and "%" in kind


def _are_long_codes(values: Any) -> bool:
    """Whole numbers that a float would round, and that repeat as labels do."""
    is_long = values.dtype.kind != "f" and max(values.max(), -values.min()) >= _LARGEST_EXACT_FLOAT
    return is_long and values.nunique() <= min(MOST_LABELS, len(values) / 2)


def _of_labels(column: Column, values: Any, kind: Any, min_count: int) -> _Surveyed:
    """Labels in an order are the user's own list, so only others are pooled."""
    column = with_all_labels(column, values, kind)
    codes = column.numbers(values).astype(int)
    if values.dtype.kind == "b":
        return column, codes
    counts = np.bincount(codes, minlength=len(column.labels))
    if column.ordered and kind not in ("binary", "category"):
        bins = bins_of_levels(np.arange(len(counts)), counts, 1)
        return dataclasses.replace(column, kind="ordinal", bins=bins, step=1), codes
    is_rare = (np.maximum(counts, 1) < min_count) & (not column.ordered)
    is_rare |= np.array([label == OTHER for label in column.labels])
    labels = (*(x for x, rare in zip(column.labels, is_rare, strict=True) if not rare), OTHER)
    column = dataclasses.replace(column, labels=labels, num_pooled=int(counts[is_rare].sum()))
    return column, np.where(is_rare, len(labels) - 1, np.cumsum(~is_rare) - 1)[codes]


def _of_dates(column: Column, values: Any, spelling: str | None, min_count: int) -> _Surveyed:
    times = dates.as_times(values, spelling)
    unit = dates.unit_of(times)
    x = dates.as_numbers(times, unit)
    levels, counts = np.unique(x, return_counts=True)
    grid = dates.grid_of_dates(levels, unit)
    bins = bins_of_values(np.sort(x), grid, has_few_levels(counts), min_count)
    column = dataclasses.replace(column, kind="date", unit=unit, spelling=spelling, bins=bins)
    return dataclasses.replace(column, **grid._asdict()), x


def _of_numbers(column: Column, x: np.ndarray, dtype: Any, kind: Any, min_count: int) -> Column:
    if not np.isfinite(x).any():
        raise ValueError(f"Column {column.name!r} has no finite value. {drop(column.name)}.")
    x = np.sort(x[np.isfinite(x)])
    grid = grid_of(np.unique(x), dtype.itemsize if dtype.kind == "f" else 8)
    levels, counts = np.unique(x := grid.nearest(x), return_counts=True)
    low, high = declared_bounds(column.name, levels, kind)
    if kind is None:
        warn_of_identifiers(column.name, levels, counts)
    kind = "bounded" if is_a_pair(kind) else kind or likely_kind(levels, counts, grid.decimals)
    if kind == "gaussian":
        bins, low, high = None, *_signs(levels, grid)
    else:
        bins = bins_of_values(x, grid, kind == "ordinal" or has_few_levels(counts), min_count)
    low, high = (float(x) if math.isfinite(x) else None for x in (low, high))
    return dataclasses.replace(column, kind=kind, low=low, high=high, bins=bins, **grid._asdict())


def _signs(levels: np.ndarray, grid: Grid) -> tuple[float, float]:
    """The bounds that keep a column on its side of 0."""
    low = grid.offset or grid.step * bool(levels[0]) if levels[0] >= 0 else -math.inf
    high = grid.offset - grid.step * bool(levels[-1]) if levels[-1] <= 0 else math.inf
    return low, high
