"""Rules between two columns that every row keeps, and that chance would often break.

An RBM gives every state some probability, and blurs a boundary that runs across its bins. So cells
that break such a rule are drawn again.
"""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from rbmjax.tables.column import HOLE, Column
from rbmjax.tables.dates import DAYS, in_days

_FEWEST_BREAKS_BY_CHANCE = 15  # none then has odds of 1 in 3 million, so many pairs can be tried
_FEWEST_ROWS_A_LABEL = 5
_FIRST_ROWS = 64  # which rule out most pairs at once
_MOST_GROUPS, _LEAST_EXPLAINED = 10, 0.5  # the second is a share of the holes' variance


def with_relations(columns: Sequence[Column], numbers: np.ndarray) -> list[Column]:
    """`numbers` has a column for each, at its position."""
    binned = [x for x in columns if x.bins and not x.labels]
    labelled = [x for x in columns if x.labels and x.kind != HOLE]
    orders, lookups = [*_orders(binned, numbers)], [*_lookups(labelled, numbers)]

    def related(column: Column) -> Column:
        if column.kind == HOLE:
            return dataclasses.replace(column, predicted_by=_predictor(column, columns, numbers))
        at_most = tuple(high for low, high in orders if low == column.position)
        implies = tuple((place, codes) for i, place, codes in lookups if i == column.position)
        return dataclasses.replace(column, at_most=at_most, implies=implies)

    return [*map(related, columns)]


def broken_cells(pieces: Sequence[tuple[Column, Any, Any]]) -> Any:
    """Flags on the free cells of states that break a rule. Each column has its cells and flags."""
    own = {x.position: (x, cells) for x, cells, _ in pieces if x.kind != HOLE}
    is_hole = {x.position: cells[..., :1] > 0.5 for x, cells, _ in pieces if x.kind == HOLE}
    is_broken: dict[int, Any] = {}
    for position, (column, cells) in own.items():
        for place, codes in [*column.implies, *((place, None) for place in column.at_most)]:
            if codes is None:
                breaks = _exceeds(column, cells, *own[place])
            else:
                wanted = jnp.array(codes)[_code(column, cells)]
                breaks = (wanted >= 0) & (wanted != _code(*own[place]))
            is_hidden = jnp.logical_or(is_hole.get(position, False), is_hole.get(place, False))
            for i in (position, place):
                is_broken[i] = is_broken.get(i, False) | breaks[..., None] & ~is_hidden
    flags = [
        jnp.broadcast_to(is_free & (x.kind != HOLE) & is_broken.get(x.position, False), cells.shape)
        for x, cells, is_free in pieces
    ]
    return jnp.concatenate(flags, axis=-1)


def within_rules(
    columns: Sequence[Column], known: dict[int, np.ndarray], guesses: dict[int, np.ndarray]
) -> dict[int, np.ndarray]:
    """Numbers by position, with each guess moved as far as its row's other cells demand."""
    own = {x.position: x for x in columns if x.kind != HOLE}
    found = {i: np.where(np.isnan(known[i]), x, known[i]) for i, x in guesses.items()}
    pairs = [(low, high) for low in own for high in own[low].at_most]
    for others, (low, high) in itertools.product((known, found), pairs):
        for moved, fixed, sign in ((high, low, 1), (low, high, -1)):
            bound = _first_past(own[moved], _comparable(own[fixed], others[fixed]), sign)
            is_moved = np.isnan(known[moved]) & (sign * (bound - found[moved]) > 0)
            found[moved] = np.where(is_moved, bound, found[moved])
    for position, column in own.items():
        for place, codes in column.implies:
            wanted = np.array([*codes, -1])[np.nan_to_num(found[position], nan=-1).astype(int)]
            found[place] = np.where(np.isnan(known[place]) & (wanted >= 0), wanted, found[place])
    return found


def _orders(columns: Sequence[Column], numbers: np.ndarray) -> Iterator[tuple[int, int]]:
    x = np.transpose([_comparable(column, numbers[:, column.position]) for column in columns])
    for i, low in enumerate(columns):
        for j in np.flatnonzero(~(x[:_FIRST_ROWS, [i]] > x[:_FIRST_ROWS]).any(axis=0)).tolist():
            a, b = x[:, [i, j]][~np.isnan(x[:, i] + x[:, j])].T
            is_kept = (a <= b).all() and (a < b).any() and bool(low.unit) == bool(columns[j].unit)
            if is_kept and np.searchsorted(np.sort(b), a).mean() >= _FEWEST_BREAKS_BY_CHANCE:
                yield low.position, columns[j].position


def _lookups(
    columns: Sequence[Column], numbers: np.ndarray
) -> Iterator[tuple[int, int, tuple[int, ...]]]:
    """Columns whose label tells another's, as a town does its country."""
    x = numbers[:, [column.position for column in columns]]
    for i, column in enumerate(columns):
        keys = np.where(x[:, i] < len(column.labels) - column.is_open, x[:, i], np.nan)
        order = np.argsort(keys[:_FIRST_ROWS])
        steps = abs(np.diff(x[order], axis=0))[np.diff(keys[order]) == 0]
        for j in np.flatnonzero(~(steps > 0).any(axis=0) & (np.arange(len(columns)) != i)).tolist():
            is_known = ~np.isnan(keys + x[:, j])
            counts = np.zeros((len(column.labels), len(columns[j].labels)))
            np.add.at(counts, (keys[is_known].astype(int), x[is_known, j].astype(int)), 1)
            is_sure = counts.sum(axis=1) >= _FEWEST_ROWS_A_LABEL
            others = 1 - counts.sum(axis=0) / max(counts.sum(), 1)
            by_chance = np.maximum(counts[is_sure] - 1, 0).sum(axis=0) @ others
            if (counts > 0).sum(axis=1).max() == 1 and by_chance >= _FEWEST_BREAKS_BY_CHANCE:
                codes = np.where(is_sure, counts.argmax(axis=1), -1)
                yield column.position, columns[j].position, tuple(codes.tolist())


def _predictor(hole: Column, columns: Sequence[Column], numbers: np.ndarray) -> int | None:
    """The column whose values best tell where the holes are, each row being left out in turn."""
    is_hole = np.isnan(numbers[:, hole.position])

    def explained(column: Column) -> float:
        x = numbers[:, column.position]
        x, y = x[~np.isnan(x)], is_hole[~np.isnan(x)]
        if not y.any() or y.all():
            return 0
        if not column.labels:  # by its quantiles, and by the range that the holes have
            quantiles = np.quantile(x, np.linspace(0, 1, _MOST_GROUPS + 1))
            cuts = np.sort([*quantiles, x[y].min(), x[y].max()])
            x = np.searchsorted(cuts, x, "left") + np.searchsorted(cuts, x, "right")
        groups = x.astype(int)
        holes, rows = np.bincount(groups, y)[groups], np.bincount(groups)[groups]
        return 1 - np.mean((y - (holes - y + y.mean()) / rows) ** 2) / y.var()

    shares = {x.position: explained(x) for x in columns if x.kind != HOLE}
    best = max(shares, key=shares.__getitem__)
    return best if shares[best] > _LEAST_EXPLAINED else None


def _comparable(column: Column, x: Any) -> Any:
    return in_days(x, column.unit) if column.unit else x


def _first_past(column: Column, bound: np.ndarray, sign: int) -> np.ndarray:
    """The column's nearest number that is at least the bound or, with a sign of -1, at most."""
    rough = bound / DAYS.get(column.unit or "", 1)
    near = column.grid.nearest(rough + sign * column.step * np.arange(-2, 3)[:, None])
    is_past = sign * (_comparable(column, near) - bound) >= 0
    return np.take_along_axis(near, is_past.argmax(axis=0)[None], axis=0)[0]


def _exceeds(column: Column, cells: Any, other: Column, its_cells: Any) -> Any:
    """Whether one value is above the other, once `Column.decode` has put each on its grid."""
    (start, rise), (its_start, its_rise) = _value(column, cells), _value(other, its_cells)
    slack = min(x.step * DAYS.get(x.unit or "", 1) for x in (column, other)) / 100  # for rounding
    return rise - its_rise > its_start - start + min(slack, 0.5)


def _value(column: Column, cells: Any) -> tuple[float, Any]:
    """A comparable start, and how far above it the value lies, which float32 can hold."""
    assert column.bins is not None
    bins, place = column.bins, cells.sum(axis=-1)
    start = column.grid.nearest(np.float64(bins.edges[0]))
    rise = jnp.interp(place, np.array(bins.places), np.array(bins.edges) - start)
    for knot, atom in zip(bins.knots_of_atoms, bins.atoms, strict=True):
        rise = jnp.where(place == knot, atom - start, rise)
    rise = jnp.round(rise / column.step) * column.step if column.step else rise
    if column.unit in ("weekday", "month"):  # which are uneven, but few
        return 0, _comparable(column, start + rise)
    return _comparable(column, start), _comparable(column, rise)


def _code(column: Column, cells: Any) -> Any:
    is_thermometer = column.bins is not None or len(column.labels) == 2
    return cells.sum(axis=-1).round().astype(int) if is_thermometer else cells.argmax(axis=-1)
