"""Cutting a column into bins, at round numbers and at values that several rows share."""

from typing import Any

import numpy as np

from rbmjax.tables.bins import Bins, as_floats, places_of
from rbmjax.tables.grid import Grid

_FEWEST_BINS, _MOST_BINS, _MOST_ATOMS = 4, 16, 16
_SEGMENTS_PER_BIN, _FEWEST_ROWS_PER_SEGMENT = 4, 25
_FEWEST_REPEATS, _MOST_REPEATED = 8, 200  # of a value with a segment of its own; such values
_ROWS_FROM_AN_END = (5, 10, 20, 40, 80, 160)  # at which it is also cut, since a tail thins fast
_UNSEEN = 0.1  # rows, on a level that has none; a tail beyond an atom has half as many
_UNSEEN_IN_A_GAP, _UNSEEN_AMONG_LEVELS = 0.01, 1e-6
_MOST_GAPS, _ROWS_BESIDE_A_GAP = 4, 5


def bins_of_levels(
    levels: np.ndarray, counts: np.ndarray, step: float, beyond: Any = (0, 0)
) -> Bins:
    """A knot for each level, which also takes the values that are nearest to it."""
    middles = np.repeat((levels[1:] + levels[:-1]) / 2, 2)
    edges = np.r_[levels[0] - step / 2, middles, np.nextafter(levels[-1] + step / 2, np.inf)]
    pieces = np.insert(np.maximum(counts, _UNSEEN), np.arange(1, len(counts)), 0)
    spacing = np.ptp(levels) / max(len(levels) - 1, 1) or step or abs(levels[0]) / 10 or 1
    places = np.arange(len(levels)).repeat(2)
    return Bins(
        *as_floats(edges, places, levels, pieces, [spacing] * 2, np.add(beyond, _UNSEEN / 2))
    )


def bins_of_values(x: np.ndarray, grid: Grid, has_levels: bool, min_count: int) -> Bins:
    """For values in order. With `has_levels`, each that `min_count` rows share is an atom."""
    num_bins = int(np.clip(1.25 * len(x) ** (1 / 3), _FEWEST_BINS, _MOST_BINS))
    levels, counts = np.unique(x, return_counts=True)
    is_shared = counts >= min_count
    bounds = np.r_[_bounds(x, grid, min_count), levels[is_shared]]
    low, high = bounds.min(), bounds.max()
    inside, beyond = x.clip(low, high), np.array([np.sum(x < low), np.sum(x > high)])
    if low == high or (has_levels and np.isin(inside, levels[is_shared]).all()):
        return bins_of_levels(*np.unique(inside, return_counts=True), grid.step, beyond)
    is_repeated = is_shared & (counts >= max(_FEWEST_REPEATS, len(x) / _MOST_REPEATED))
    # Without a grid, only an atom can give one value a probability.
    is_atom = is_repeated & ((counts * num_bins > len(x)) | (levels == 0) | (not grid.step))
    is_atom &= np.argsort(np.argsort(-counts * is_atom)) < _MOST_ATOMS
    atoms = levels[is_shared if has_levels else is_atom]
    loose = inside[~np.isin(inside, atoms)]

    def sides(values: np.ndarray) -> np.ndarray:
        if not grid.step:
            return np.stack([values, np.nextafter(values, np.inf)])
        return grid.nearest(np.stack([values, values + grid.step])) - grid.step / 2

    even = np.linspace(0, 1, max(num_bins - len(atoms), _FEWEST_BINS - 1) + 1)[1:-1]
    shares = (even + np.sin(even * np.pi / 2) ** 2) / 2  # closer together in the tails
    ends = np.diag(sides(np.array([low, high])))
    knots = np.r_[ends, sides(atoms).ravel(), sides(_near(loose, shares * len(loose), grid))[0]]
    rows_per_segment = max(len(x) / (num_bins * _SEGMENTS_PER_BIN), _FEWEST_ROWS_PER_SEGMENT)
    ranks = np.arange(rows_per_segment, len(loose) - rows_per_segment / 2, rows_per_segment)
    outer = np.array([rank for rank in _ROWS_FROM_AN_END if rank < min(ranks, default=0)])
    cuts = np.r_[_near(loose, np.r_[outer, ranks, len(loose) - outer], grid), _gaps(inside, grid)]
    repeated = levels[is_repeated & (grid.step > 0)]
    edges = np.unique(np.r_[knots, sides(cuts)[0], sides(repeated).ravel()])
    edges = edges[(edges != high) | (high in atoms)]  # without a grid, that would cut off one value

    unseen = _UNSEEN_AMONG_LEVELS if has_levels else _UNSEEN_IN_A_GAP
    rows = np.maximum(np.histogram(inside, edges)[0], unseen)
    on_atom, starts_piece = np.isin(edges[:-1], sides(atoms)[0]), np.isin(edges[:-1], knots)
    tail_scales = np.maximum(np.diff(edges)[[0, -1]] / 2, max(grid.step, (high - low) / 100))
    tail_counts = beyond + np.where(on_atom[[0, -1]], _UNSEEN / 2, 1)
    touching = np.flatnonzero(on_atom[1:] & on_atom[:-1]) + 1  # two knots need a bin between them
    places, pieces = places_of(
        np.insert(rows, touching, 0),
        np.insert(on_atom, touching, False),
        np.insert(starts_piece, touching, True),
    )
    pieces = [0 if count < _UNSEEN_IN_A_GAP else count for count in pieces]
    edges = np.insert(edges, touching, edges[touching])
    return Bins(*as_floats(edges, places, atoms, pieces, tail_scales, tail_counts))


def _bounds(x: np.ndarray, grid: Grid, min_count: int) -> tuple[float, float]:
    """Within the values' range, so that an outlier leaves no trace."""
    if len(x) < min_count:
        rounded = grid.roundest(*sorted(np.median(x) * np.array([0.95, 1.05])))
        return rounded, rounded

    def first(x: np.ndarray, sign: int) -> float:
        skipped = min(min_count - 1, len(x) // 10)
        outer, inner = x[skipped], x[min(skipped + 2, len(x) - 1)]
        inner = outer + sign * min(abs(inner - outer), np.ptp(x) / 4)
        if np.sum(x == outer) >= min_count:
            return outer
        # A hair inside a row's own value, which is kept only if the grid has no other so near.
        return grid.roundest(*sorted([outer + sign * abs(inner - outer) / 1000, inner]))

    low, high = first(x, 1), first(x[::-1], -1)
    return min(low, high), max(low, high)


def _near(x: np.ndarray, ranks: np.ndarray, grid: Grid) -> np.ndarray:
    """A round number among the few values around each of these ranks."""
    if len(x) < 2:
        return np.zeros(0)
    slack = np.clip(np.minimum(ranks, len(x) - ranks) // 5, 1, max(len(x) // 300, 3))
    lows, highs = (x[(ranks + d).astype(int).clip(0, len(x) - 1)] for d in (-slack, slack))
    return np.array([*map(grid.roundest, lows, highs)])


def _gaps(x: np.ndarray, grid: Grid) -> np.ndarray:
    """A round number at each side of the widest stretches that have no value."""
    gaps, (low, high) = np.diff(x), np.quantile(x, [0.1, 0.9])

    def beside(i: int, sign: int, gap: float) -> float:
        """No further into the gap than the rows on this side spread."""
        spread = abs(x[i] - x[np.clip(i - sign * _ROWS_BESIDE_A_GAP, 0, len(x) - 1)])
        is_alone = not spread and np.sum(x == x[i]) == 1
        margin = gap / 5 if is_alone else min(spread, gap / 5)
        return grid.roundest(*sorted(x[i] + sign * margin * np.array([0.1, 1])))

    widest = [i for i in np.argsort(-gaps)[:_MOST_GAPS] if gaps[i] > (high - low) / 10]
    starts = [min(beside(i, 1, gaps[i]) + (grid.step or gaps[i] / 1e6), x[i + 1]) for i in widest]
    return np.array(starts + [beside(i + 1, -1, gaps[i]) for i in widest])
