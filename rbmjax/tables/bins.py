"""The map between a column's values and their places among the knots of `Piecewise` units.

A state is a thermometer code: 1 for the bins below the value, a fraction for its own, and 0 above.
The fraction follows the data within the bin, so an outlier moves nothing else. Beyond each end lies
a tail that is scored but never drawn, whose density falls as the cube of the distance.
"""

import dataclasses
import math

import numpy as np

from rbmjax._core.registry import register_type
from rbmjax.units.piecewise import MARGIN

# A value past an outer edge has the state of that edge, so it is never drawn. Its distance, times
# this, goes in a cell that would be 0: the last but one for a low value, and the last for a high
# one. No weight can feel so little, so only the tail's density reads it.
OVERSHOOT = -1e-30
_MOST_OVERSHOOT = 1e20
TAIL_POWER = 2  # the share of a tail that lies over t times its scale out is (1 + t)^-2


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
    # The scale of the tail at each end, and its rows. Files of version 2 have bins for tails.
    tail_scales: tuple[float, ...] = ()
    tail_counts: tuple[float, ...] = ()

    @property
    def num_bins(self) -> int:
        return len(self.counts) // 2

    @property
    def width(self) -> int:
        """A low value has zeros in all cells but its first, and a high one needs one more."""
        return max(self.num_bins, 2) + 1 if self.tail_scales else self.num_bins

    @property
    def knots_of_atoms(self) -> np.ndarray:
        return np.array(self.places)[np.searchsorted(self.edges, self.atoms, "right") - 1]

    def log_slopes(self, step: float) -> np.ndarray:
        """Of each segment, by the step of any grid. It is 0 where the line is flat or vertical."""
        rise, run = np.diff(self.places), np.diff(self.edges) / (step or 1)
        return np.log(np.divide(rise, run, out=np.ones_like(run), where=(rise > 0) & (run > 0)))

    def log_tail_factors(self, step: float) -> np.ndarray:
        """At each end, the density at which the tail starts, over the weight of the last state."""
        pieces = np.array(self.counts)
        last = pieces[np.flatnonzero(pieces)[[0, -1]]]
        return np.log(self.tail_counts / last * TAIL_POWER * (step or 1) / self.tail_scales)

    @property
    def log_total(self) -> float:
        """Of the units' mass and the tails' together."""
        return math.log1p(sum(self.tail_counts) / sum(self.counts))

    def encode(self, x: np.ndarray, width: int) -> np.ndarray:
        """The thermometer codes of these values."""
        edges, places = np.array(self.edges), np.array(self.places)
        inside = x.clip(edges[0], np.nextafter(edges[-1], -np.inf))
        at = (np.searchsorted(edges, inside, "right") - 1).clip(0, len(edges) - 2)
        knot, rise = np.floor(places[at]), np.diff(places)[at]
        part = places[at] - knot + rise * (inside - edges[at]) / np.diff(edges)[at]
        place = knot + np.where(rise == 0, part, part.clip(MARGIN, 1 - MARGIN))
        code = (place[:, None] - np.arange(width)).clip(0, 1)
        if self.tail_scales:
            below = (edges[0] - x) / self.tail_scales[0]
            above = (x - edges[-1]) / self.tail_scales[1]
            distances = np.stack([below, above], axis=1).clip(0, _MOST_OVERSHOOT)
            code[:, -2:] += OVERSHOOT * distances
        return code

    def decode(self, code: np.ndarray) -> np.ndarray:
        """The values of these codes. A mean of codes gives the value at the mean place."""
        place, places = code.sum(axis=1).clip(0, self.num_bins), np.array(self.places)
        is_empty = np.array([*self.counts[1::2], 0])[np.nan_to_num(place).astype(int)] == 0
        place = np.where(is_empty, place.round(), place)
        x = np.interp(place, places, self.edges)
        for knot, atom in zip(self.knots_of_atoms, self.atoms, strict=True):
            x[place == knot] = atom
        if self.tail_scales:
            below, above = (code[:, -2:] / OVERSHOOT * self.tail_scales).T
            x = np.select(
                [below > 0, above > 0], [self.edges[0] - below, self.edges[-1] + above], x
            )
        return x


def places_of(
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


def as_floats(*arrays: object) -> list[tuple[float, ...]]:
    return [tuple(np.asarray(x, float).tolist()) for x in arrays]
