"""One column of a `Table`: from a DataFrame's cells to states, and back."""

import dataclasses
import math
import re
from typing import Any

import numpy as np

from rbmjax._core.cures import cure
from rbmjax._core.printing import cut, some, warn
from rbmjax._core.registry import register_type
from rbmjax.tables import dates
from rbmjax.tables.bins import Bins
from rbmjax.tables.grid import Grid
from rbmjax.tables.types import in_type, plain

OTHER = "(other)"  # the last label, which stands for all rare ones and all new ones
HOLE = "hole"  # the kind of a unit that is on where the column at its position has one
_FEWEST_CELLS_TO_DOUBT = 10


@register_type
@dataclasses.dataclass(frozen=True)
class Column:
    """A DataFrame's column. Without `bins`, it is Gaussian if it has no labels, or else one-hot."""

    name: str | int
    dtype: str
    labels: tuple[Any, ...] = ()
    ordered: bool = False
    kind: str | None = None  # None in a file of version 1, whose numbers come back as they are
    low: float | None = None
    high: float | None = None
    decimals: int | None = None
    bins: Bins | None = None
    num_bins: int = 0  # the most in its table, so that one part serves all such columns
    position: int = 0  # in the frame
    step: float = 0
    offset: float = 0
    num_pooled: int | None = None  # of the rows whose label became OTHER, if it has that label
    unit: str | None = None  # in which dates are counted
    spelling: str | None = None  # of dates that were text or whole numbers
    predicted_by: int | None = None  # for a HOLE, the position of a column that tells where it is
    at_most: tuple[int, ...] = ()  # the positions of columns that no row has below this one
    # Positions, each with the code of the label there that goes with each of these, or -1 for any.
    implies: tuple[tuple[int, tuple[int, ...]], ...] = ()

    @property
    def width(self) -> int:
        if self.bins is not None:
            return self.num_bins or self.bins.width
        return 1 if len(self.labels) in (0, 2) else len(self.labels)

    @property
    def unit_type(self) -> tuple[int, int]:
        """The same for all columns that one part can serve."""
        return self.num_bins, 0 if self.num_bins else len(self.labels)

    @property
    def bounds(self) -> tuple[float, float]:
        low = -math.inf if self.low is None else self.low
        return low, math.inf if self.high is None else self.high

    @property
    def grid(self) -> Grid:
        return Grid(self.step, self.offset, self.decimals)

    @property
    def is_open(self) -> bool:
        return self.num_pooled is not None

    @property
    def usual_labels(self) -> tuple[Any, ...]:
        """Those that draws may have."""
        return self.labels[:-1] if self.num_pooled == 0 else self.labels

    @property
    def can_show_other(self) -> bool:
        """Whether its type holds text."""
        is_numeric = re.match(r"(?i)(sparse\[)?(u?int|float|double|decimal)", self.dtype)
        return not is_numeric and all(isinstance(label, str) for label in self.labels)

    def numbers(self, series: Any) -> np.ndarray:
        """Each cell's value, or its label's code, with NaN at the holes."""
        series = plain(series)
        if self.kind == HOLE:  # so a question about a row leaves open whether its holes are due
            return np.where(series.isna(), np.nan, 0)
        if self.labels:
            return self._codes(series)
        if self.unit is not None:
            return self._time_numbers(series, self.unit)
        try:
            if series.dtype.kind in "mM":  # pandas would give ticks, in a unit of its choice
                raise TypeError(f"it holds {series.dtype}")
            return series.to_numpy(np.float64, na_value=np.nan)
        except (TypeError, ValueError) as error:
            means = cure("pd.to_numeric(..., errors='coerce')", in_flags="--missing")
            raise ValueError(
                f"Column {self.name!r} must hold numbers ({cut(error)}). Mend that cell, or make "
                f"it missing with {means}."
            ) from error

    def encode(self, series: Any) -> np.ndarray:
        x = self.numbers(series)
        if self.bins is not None:
            self._check_range(x, self.bins)
            return self.bins.encode(x, self.width)
        if not self.labels:
            return x[:, None]
        one_hot = x[:, None] == np.arange(len(self.labels))
        return np.where(np.isnan(x)[:, None], np.nan, one_hot)[:, -self.width :]

    def decode(self, cells: np.ndarray) -> np.ndarray:
        """The `numbers` of these states. Means give the likeliest label, or a central value."""
        if not self.labels:
            x = cells[:, 0] if self.bins is None else self.bins.decode(cells)
            return self.grid.nearest(x).clip(*self.bounds) + 0.0  # which has no -0
        chances = cells
        if self.bins is not None or len(self.labels) == 2:
            chances = -np.diff(cells[:, : len(self.labels) - 1], prepend=1, append=0)
        return np.where(np.isnan(cells).any(axis=1), np.nan, chances.argmax(axis=1))

    def cells(self, x: np.ndarray) -> Any:
        """These `numbers` as a pandas column of the type that it had."""
        import pandas as pd

        if self.unit is not None:
            series = dates.from_numbers(x, self.unit)
            if self.spelling:
                series = series.dt.strftime(self.spelling)
                series = pd.to_numeric(series) if "int" in self.dtype.lower() else series
        elif not self.labels:
            series = pd.Series(x)
        else:
            codes = np.nan_to_num(x, nan=-1).astype(int)
            has_other = self.is_open and (codes == len(self.labels) - 1).any()
            labels = [*(self.labels if has_other else self.usual_labels)]
            if is_text := has_other and not self.can_show_other:
                labels = [*map(str, labels)]
            if self.dtype == "category":
                return pd.Series(pd.Categorical.from_codes(codes, labels, self.ordered))
            series = pd.Series(np.array([*labels, None], object)[codes])
            if is_text:
                return series
        return series if self.kind is None else in_type(series, self.dtype)

    def _time_numbers(self, series: Any, unit: str) -> np.ndarray:
        x, values = np.full(len(series), np.nan), series.dropna()
        if len(values):
            times = dates.as_times(values, dates.spelling_for(self.name, values, self.spelling))
            x[series.notna().to_numpy()] = dates.as_numbers(times, unit)
        return x

    def _codes(self, series: Any) -> np.ndarray:
        codes, found = series.factorize()  # a missing cell has the code -1
        places = {label: place for place, label in enumerate(self.labels)}
        is_new = np.array([label not in places for label in found.tolist()] + [False])[codes]
        if is_new.any():
            self._check_new_labels(is_new[codes >= 0], found.tolist()[codes[is_new.argmax()]])
        new = len(self.labels) - self.is_open  # for ordered labels, a place in the tail
        return np.array([*(places.get(label, new) for label in found.tolist()), np.nan])[codes]

    def _check_new_labels(self, is_new: np.ndarray, first: Any) -> None:
        problem = (
            f"Column {self.name!r} has the unseen category {cut(repr(first))}, in "
            f"{is_new.sum()} of its cells; it knows {some(self.usual_labels)}."
        )
        if not (self.is_open or (self.bins and self.bins.tail_scales)):
            advice = cure("Make those cells missing", in_flags="Name it in --missing")
            raise ValueError(f"{problem} {advice}, or fit on rows that have it.")
        are_most_new = is_new.sum() >= max(len(is_new) / 2, _FEWEST_CELLS_TO_DOUBT)
        if self.ordered or (are_most_new and not self.num_pooled):
            warn(f"{problem} Check their spelling.")

    def _check_range(self, x: np.ndarray, bins: Bins) -> None:
        """Refuse an infinite value, and warn of one that is out of bounds or between levels."""
        is_outside = (x < bins.edges[0]) | (x > bins.edges[-1])
        is_odd = np.isinf(x) | (x < self.bounds[0]) | (x > self.bounds[1])
        is_odd |= is_outside & (not bins.tail_scales)
        if self.kind == "ordinal" and not any(bins.counts[1::2]):
            is_level = np.isclose(x[:, None], bins.atoms, 1e-6, 0).any(axis=1)
            is_odd |= ~(is_level | np.isnan(x) | is_outside)
        if is_odd.any():
            row = np.argmax(np.isinf(x) if np.isinf(x).any() else is_odd)
            problem = f"Column {self.name!r} has {x[row]:g} at row {row}"
            if np.isinf(x[row]):
                raise ValueError(f"{problem}. Make it NaN, for missing.")
            kind = cure("kind", in_flags="--kind")
            is_in_a_tail = is_outside[row] and bins.tail_scales
            fate = "it is scored in the tail" if is_in_a_tail else "the nearest value stands for it"
            warn(
                f"{problem}, which its kind, {self.kind!r}, cannot take, so {fate}. Mend that "
                f"cell, or fit with another {kind}."
            )
