"""The map between a column's values and their places among the knots of `Piecewise` units."""

import bisect
import dataclasses
import math
from typing import Any, Self

import numpy as np

from rbmjax._core.registry import register_type
from rbmjax.units.piecewise import MARGIN

_SEGMENTS_PER_BIN, _FEWEST_ROWS_PER_SEGMENT = 4, 25
_UNSEEN = 0.1  # rows, in a stretch of possible values that has none
_MOST_GAPS, _FEWEST_BINS = 4, 3
# A bin past each end of the data lets new rows be scored, but is too light ever to be drawn. These
# are its share of the rows, how far its segments reach, and the part of it that lies beyond each.
_TAIL_SHARE = 1e-8
_TAIL_EDGES, _TAIL_BEYOND = np.r_[0, 4.0 ** np.arange(8)], np.r_[0.5 ** np.arange(8), 0]


@register_type
@dataclasses.dataclass(frozen=True)
class Bins:
    """A rising line through the points (`edges`, `places`), with a knot at each whole place.

    Where it is flat, it rests on a knot whose value has a point mass. Where it is vertical, it
    crosses a bin that holds no value. Elsewhere it follows the data's distribution function.
    """

    edges: tuple[float, ...]
    places: tuple[float, ...]
    atoms: tuple[float, ...]  # the values with a point mass, in order
    counts: tuple[float, ...]  # of the rows on the first knot, in the first bin, and so on

    @classmethod
    def of_levels(cls, levels: np.ndarray, counts: np.ndarray) -> Self:
        """A knot for each level, which also takes the values that are nearest to it."""
        edges = np.r_[levels[0] - 1, np.repeat((levels[1:] + levels[:-1]) / 2, 2), levels[-1] + 1]
        pieces = np.insert(np.maximum(counts, _UNSEEN), np.arange(1, len(counts)), 0)
        return cls(*_tuples(edges, np.arange(len(levels)).repeat(2), levels, pieces))

    @classmethod
    def of_values(
        cls,
        values: np.ndarray,
        counts: np.ndarray,
        is_atom: np.ndarray,
        step: float,
        bounds: tuple[float, float],
        num_bins: int,
    ) -> Self:
        """For distinct `values` in order, which are multiples of `step` unless that is 0."""
        cells, reach = _cells(values, counts, is_atom, step, num_bins)
        rows_below = np.repeat(np.r_[0, counts.cumsum()], 2)[1:-1]
        is_knot = _knots(counts, is_atom, num_bins)
        is_kept = is_knot | _corners(cells, counts, reach, num_bins)
        edges = cells[is_kept]
        rows = np.maximum(np.diff(rows_below[is_kept]), _UNSEEN) * (np.diff(edges) > 0)
        starts_atom = np.kron(is_atom, [1, 0])[is_kept][:-1]
        starts_bin = np.r_[True, is_knot[is_kept][1:-1]]

        low, low_rows = _tail(edges[0], -reach, bounds[0], _TAIL_SHARE * counts.sum())
        high, high_rows = _tail(edges[-1], reach, bounds[1], _TAIL_SHARE * counts.sum())
        tails = len(low_rows), len(high_rows)
        places, pieces = _places(
            np.r_[low_rows[::-1], rows, high_rows],
            np.pad(starts_atom, tails),
            np.r_[np.arange(tails[0]) == 0, starts_bin, np.arange(tails[1]) == 0],
        )
        return cls(*_tuples(np.r_[low[:0:-1], edges, high[1:]], places, values[is_atom], pieces))

    @property
    def num_bins(self) -> int:
        return len(self.counts) // 2

    @property
    def range(self) -> np.ndarray:
        """The ends of the data's own stretch, without the tails."""
        rows = np.array(self.counts)
        is_light = (rows[[1, -2]] > 0) & (rows[[1, -2]] < _UNSEEN / 2) if self.num_bins else (0, 0)
        first, last = int(is_light[0]), self.num_bins - int(is_light[1])
        ends = bisect.bisect_left(self.places, first), bisect.bisect_right(self.places, last) - 1
        return np.array([self.edges[end] for end in ends])

    @property
    def log_slopes(self) -> np.ndarray:
        """Of each segment, or 0 where it is flat or vertical."""
        rise, run = np.diff(self.places), np.diff(self.edges)
        return np.log(np.divide(rise, run, out=np.ones_like(run), where=(rise > 0) & (run > 0)))

    def encode(self, x: np.ndarray, width: int) -> np.ndarray:
        """The thermometer codes of these values."""
        edges, places = np.array(self.edges), np.array(self.places)
        x = x.clip(edges[0], np.nextafter(edges[-1], -np.inf))
        at = (np.searchsorted(edges, x, "right") - 1).clip(0, len(edges) - 2)
        knot, rise = np.floor(places[at]), np.diff(places)[at]
        part = places[at] - knot + rise * (x - edges[at]) / np.diff(edges)[at]
        place = knot + np.where(rise == 0, part, part.clip(MARGIN, 1 - MARGIN))
        return (place[:, None] - np.arange(width)).clip(0, 1)

    def decode(self, code: np.ndarray) -> np.ndarray:
        """The values of these codes. A mean of codes gives the value at the mean place."""
        place, places = code.sum(axis=1).clip(0, self.num_bins), np.array(self.places)
        is_empty = np.array([*self.counts[1::2], 0])[np.nan_to_num(place).astype(int)] == 0
        place = np.where(is_empty, place.round(), place)
        x = np.interp(place, places, self.edges)
        knots = places[np.searchsorted(self.edges, self.atoms, "right") - 1]
        for knot, atom in zip(knots, self.atoms, strict=True):
            x[place == knot] = atom
        return x


def _tuples(*arrays: Any) -> list[tuple[float, ...]]:
    return [tuple(np.asarray(x, float).tolist()) for x in arrays]


def _cells(
    values: np.ndarray, counts: np.ndarray, is_atom: np.ndarray, step: float, num_bins: int
) -> tuple[np.ndarray, float]:
    """The two ends of the stretch that each value stands for, and the most that one reaches."""
    low, high = np.quantile(values, [0.1, 0.9])
    reach = max((high - low) / 10, step) or abs(values[0]) / 10 or 1.0
    halves = np.minimum(np.diff(values, prepend=values[0], append=values[-1]) / 2, reach)
    sides = np.c_[halves[:-1], halves[1:]]
    sides[is_atom | is_frequent(counts, num_bins) & (step > 0)] = 0
    if step:  # so that no possible value lies on an edge
        sides = (np.maximum(np.floor(sides / step - 0.5), 0) + 0.5) * step
    ends = values[:, None] + sides * [-1, 1]
    ends[:, 1] = np.maximum(ends[:, 1], np.nextafter(values, np.inf))
    is_shared = ends[1:, 0] - ends[:-1, 1] <= max(step / 2, 1e-9 * reach)
    ends[1:, 0] = np.where(is_shared, ends[:-1, 1], ends[1:, 0])
    return ends.ravel(), reach


def is_frequent(counts: np.ndarray, num_bins: int) -> np.ndarray:
    """Whether each value has enough rows for a segment of its own."""
    return counts >= _rows_per_segment(counts, num_bins)


def _rows_per_segment(counts: np.ndarray, num_bins: int) -> float:
    return max(counts.sum() / (num_bins * _SEGMENTS_PER_BIN), _FEWEST_ROWS_PER_SEGMENT)


def _ends_near(counts: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Flags on the cells' ends, at the upper ones that are nearest to these shares of the rows."""
    nearest = abs(counts.cumsum()[:-1] - shares[:, None] * counts.sum())
    return np.isin(np.arange(2 * len(counts)), 2 * nearest.argmin(1) + 1 if nearest.size else [])


def _knots(counts: np.ndarray, is_atom: np.ndarray, num_bins: int) -> np.ndarray:
    """Around each atom, and at the other rows' quantiles, which lie closer in the tails."""
    count = max(num_bins - is_atom.sum(), _FEWEST_BINS)
    even = np.arange(1, count) / count
    shares = (even + np.sin(even * np.pi / 2) ** 2) / 2
    on_atoms = is_atom.repeat(2)
    return on_atoms if is_atom.all() else on_atoms | _ends_near(counts * ~is_atom, shares)


def _corners(cells: np.ndarray, counts: np.ndarray, reach: float, num_bins: int) -> np.ndarray:
    """At even quantiles, around frequent values and the widest gaps, and at the two ends."""
    is_corner = is_frequent(counts, num_bins).repeat(2)
    share = _rows_per_segment(counts, num_bins) / counts.sum()
    is_corner |= _ends_near(counts, np.arange(share, 1 - share / 2, share))
    gaps = np.diff(cells)[1::2]
    widest = np.argsort(-gaps)[:_MOST_GAPS]
    widest = widest[gaps[widest] > reach]
    is_corner[[0, -1, *(2 * widest + 1), *(2 * widest + 2)]] = True
    return is_corner


def _tail(edge: float, reach: float, bound: float, rows: float) -> tuple[np.ndarray, np.ndarray]:
    """Edges from the data's last outwards, as far as any bound, and the rows between them."""
    edges = edge + reach * _TAIL_EDGES
    if math.isfinite(bound):
        edges = np.append(edges[(bound - edges) / reach > 1e-9], bound)[: len(edges)]
    return edges, -np.diff(np.append(_TAIL_BEYOND[: len(edges) - 1], 0)) * rows


def _places(
    rows: np.ndarray, is_atom: np.ndarray, starts_piece: np.ndarray
) -> tuple[list[float], list[float]]:
    """The place at each edge of these segments, and the rows in each piece."""
    places, pieces = [0.0], [0.0]
    starts = np.flatnonzero(starts_piece)
    for start, own in zip(starts, np.split(rows, starts[1:]), strict=True):
        if is_atom[start]:
            places.append(places[-1])
            pieces[-1] = own.sum()
        else:
            places += [*(places[-1] + own.cumsum()[:-1] / (own.sum() or 1)), places[-1] + 1]
            pieces += [own.sum(), 0]
    return places, pieces
