"""One column of a `Table`: from a DataFrame's cells to states, and back."""

import contextlib
import dataclasses
import math
from typing import Any

import numpy as np

from rbmjax._core.printing import cut, some, warn
from rbmjax._core.registry import register_type
from rbmjax.units.bins import Bins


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

    @property
    def width(self) -> int:
        return self.num_bins or (1 if len(self.labels) in (0, 2) else len(self.labels))

    @property
    def bounds(self) -> tuple[float, float]:
        low = -math.inf if self.low is None else self.low
        return low, math.inf if self.high is None else self.high

    def encode(self, series: Any) -> np.ndarray:
        x = self._codes(series) if self.labels else self._numbers(series)
        if self.bins is not None:
            self._check_range(x, self.bins)
            return self.bins.encode(x, self.width)
        if not self.labels:
            return x[:, None]
        one_hot = x[:, None] == np.arange(len(self.labels))
        return np.where(np.isnan(x)[:, None], np.nan, one_hot)[:, -self.width :]

    def decode(self, cells: np.ndarray) -> Any:
        import pandas as pd

        if not self.labels:
            x = cells[:, 0] if self.bins is None else self.bins.decode(cells)
            x = (x if self.decimals is None else x.round(self.decimals)).clip(*self.bounds)
            return self._in_own_type(pd.Series(x + 0.0))  # which has no -0
        chances = cells
        if self.bins is not None or len(self.labels) == 2:
            chances = -np.diff(cells[:, : len(self.labels) - 1], prepend=1, append=0)
        codes = np.where(np.isnan(cells).any(axis=1), -1, chances.argmax(axis=1))
        if self.dtype == "category":
            return pd.Categorical.from_codes(codes, list(self.labels), self.ordered)
        return self._in_own_type(pd.Series(self.labels).reindex(codes))

    def _numbers(self, series: Any) -> np.ndarray:
        try:
            if series.dtype.kind in "mM":  # pandas would give ticks, in a unit of its choice
                raise TypeError(f"it holds {series.dtype}")
            return series.to_numpy(np.float64, na_value=np.nan)
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"Column {self.name!r} must hold numbers ({cut(error)}). Mend that cell, or make "
                "it missing with pd.to_numeric(..., errors='coerce')."
            ) from error

    def _codes(self, series: Any) -> np.ndarray:
        codes, found = series.factorize()  # a missing cell has the code -1
        places = {label: place for place, label in enumerate(self.labels)}
        for code, label in enumerate(found.tolist()):
            if label not in places:
                raise ValueError(
                    f"Column {self.name!r} has the unseen category {cut(repr(label))}, first at "
                    f"row {np.argmax(codes == code)}; it knows {some(self.labels)}. Make those "
                    "cells missing, or declare it in the column's pd.Categorical before "
                    "rj.Table.init."
                )
        return np.array([*(places[label] for label in found.tolist()), np.nan])[codes]

    def _check_range(self, x: np.ndarray, bins: Bins) -> None:
        """A value that the units cannot take counts as the nearest that they can."""
        is_outside = (x < bins.edges[0]) | (x > bins.edges[-1])
        if self.kind == "ordinal":
            is_outside = ~np.isclose(x[:, None], bins.atoms, 1e-6, 0).any(axis=1) & ~np.isnan(x)
        if is_outside.any():
            row = np.argmax(np.isinf(x) if np.isinf(x).any() else is_outside)
            problem = f"Column {self.name!r} has {x[row]:g} at row {row}"
            if np.isinf(x[row]):
                raise ValueError(f"{problem}. Make it NaN, for missing.")
            warn(
                f"{problem}, which its {self.kind} units cannot take, so the nearest value that "
                "they can stands for it. Mend that cell, or give the column another kind."
            )

    def _in_own_type(self, series: Any) -> Any:
        """Unless that type has no way to mark the holes."""
        is_plain = self.dtype == "bool" or self.dtype.startswith(("int", "uint"))
        is_text = self.dtype in ("str", "object")  # pandas 2 would spell a hole as a label
        if self.kind is not None and not is_text and not (is_plain and series.isna().any()):
            if "int" in self.dtype.lower() and not self.labels:
                limits = np.iinfo(self.dtype.lower().removesuffix("[pyarrow]"))
                series = series.clip(limits.min, limits.max)
            with contextlib.suppress(ImportError):  # a type of Arrow's, where that is absent
                series = series.astype(self.dtype)
        return series.array
