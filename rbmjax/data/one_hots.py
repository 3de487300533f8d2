"""Finding the groups of binary columns of which no two are ever on together."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from rbmjax.data.arrays import ArrayInput, as_source, check_untraced, refuse_cells
from rbmjax.data.source import Source, row_chunks
from rbmjax.units.bernoulli import Bernoulli
from rbmjax.units.categorical import Categorical
from rbmjax.units.concat import join
from rbmjax.units.pooling import MaxPooling
from rbmjax.units.protocol import Units

# Rare columns seldom meet by chance. Independent ones that should meet in this many rows fail to
# do so twice in a billion tables.
_FEWEST_EXPECTED_MEETINGS = 20


class _Columns(NamedTuple):
    """What one pass over a table finds, with an entry for each column."""

    ones: np.ndarray
    observed: np.ndarray
    # The last earlier column that is on in a row with this one, or has other holes; else -1.
    last_conflict: np.ndarray


def find_one_hots(data: ArrayInput) -> Units:
    """Visible units for a binary table, in which each one-hot group of columns is one site.

    A run of neighbouring columns with exactly one 1 in every row becomes a `Categorical` site, if
    at least 20 rows lie outside its commonest category. A run with at most one 1 becomes a
    `MaxPooling` block, if independent columns would often have broken that rule. Other columns are
    `Bernoulli`. The model then need not learn these rules, and never draws a row that breaks
    one. It still takes such a row, at a cost of about 30 nats for each 1 too many or too few.

    Args:
        data: Rows of 0, 1 or NaN, of shape `(rows, columns)`. They may be memory-mapped or sparse.

    Returns:
        Neutral units with the table's columns in their order, for `init_rbm` or `init_dbn`.

    Examples:
        >>> rows = [[1, 0, 0], [0, 1, 0], [0, 0, 1]] * 30
        >>> units = rj.find_one_hots(rows)
        >>> type(units).__name__, units.bias.shape
        ('Categorical', (1, 3))
    """
    check_untraced("find_one_hots", "units that it found beforehand", data)
    table = as_source("data", data, None)
    if len(table.shape) != 2 or 0 in table.shape:
        raise ValueError(f"data has shape {table.shape}. Pass a table of shape (rows, columns).")
    advice = "find_one_hots reads binary tables. For other columns, use rj.Table."
    refuse_cells("data", table, lambda x: (x != 0) & (x != 1) & (x == x), "neither 0 nor 1", advice)
    parts: list[Units] = []
    for (kind, width), alike in itertools.groupby(_groups(_tally(table))):
        count = len(list(alike))
        parts.append(
            kind.init(count)
            if kind is Bernoulli
            else kind.init(count, width).replace(_is_lenient=True)
        )
    return join(parts)


def _tally(table: Source) -> _Columns:
    places = np.arange(table.shape[1])
    ones, observed, last_conflict = 0 * places, 0 * places, np.full(len(places), -1)
    for rows in row_chunks(table):
        cells = table[rows]
        is_on, is_observed = cells == 1, cells == cells
        last_on = np.maximum.accumulate(np.where(is_on, places, -1), axis=1)
        met = np.where(is_on[:, 1:], last_on[:, :-1], -1).max(axis=0)
        has_other_holes = (is_observed[:, 1:] != is_observed[:, :-1]).any(axis=0)
        conflicts = np.where(has_other_holes, places[:-1], met)
        last_conflict[1:] = np.maximum(last_conflict[1:], conflicts)
        ones, observed = ones + is_on.sum(axis=0), observed + is_observed.sum(axis=0)
    return _Columns(ones, observed, last_conflict)


def _groups(columns: _Columns) -> Iterator[tuple[Any, int]]:
    """The type and the width of each site, from left to right."""
    start = 0
    while start < len(columns.ones):
        breaks = np.append(columns.last_conflict[start:] >= start, True)
        ones = columns.ones[start : start + breaks.argmax()]
        kind, width = _first_site(ones, max(columns.observed[start], 1))
        yield kind, width
        start += width


def _first_site(ones: np.ndarray, num_rows: int) -> tuple[Any, int]:
    """The site at the start of a run of columns that never meet, which have these counts of 1."""
    totals = ones.cumsum()
    is_a_choice = 0 < ones[0] < num_rows == totals[-1]
    if is_a_choice and num_rows - ones.max() >= _FEWEST_EXPECTED_MEETINGS:
        return Categorical, int(totals.argmax()) + 1
    rarest = np.minimum.accumulate(ones)
    sure = np.flatnonzero(rarest * (totals - rarest) >= _FEWEST_EXPECTED_MEETINGS * num_rows)
    return (MaxPooling, int(sure[-1]) + 1) if len(sure) else (Bernoulli, 1)
