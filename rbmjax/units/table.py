"""Units for the columns of a DataFrame."""

import dataclasses
import itertools
import re
import textwrap
from collections.abc import Iterator
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from flax import struct
from jax.typing import DTypeLike

from rbmjax._core.checks import check_table
from rbmjax._core.frames import as_pandas
from rbmjax._core.registry import register_units
from rbmjax.units.bernoulli import Bernoulli
from rbmjax.units.categorical import Categorical
from rbmjax.units.concat import Concat
from rbmjax.units.gaussian import Gaussian
from rbmjax.units.protocol import Units

_MOST_LABELS = 100


@register_units
@dataclasses.dataclass(frozen=True)
class Column:
    """A DataFrame's column. It is real if it has no labels, and yes/no if it has two."""

    name: str | int
    dtype: str
    labels: tuple[Any, ...] = ()
    ordered: bool = False

    @property
    def width(self) -> int:
        return 1 if len(self.labels) in (0, 2) else len(self.labels)

    def encode(self, series: Any) -> np.ndarray:
        if not self.labels:
            try:
                if series.dtype.kind in "mM":  # pandas would give ticks, in a unit of its choice
                    raise TypeError(f"it holds {series.dtype}")
                return series.to_numpy(np.float64, na_value=np.nan)[:, None]
            except (TypeError, ValueError) as error:
                raise ValueError(
                    f"Column {self.name!r} must hold numbers ({error}). Mend that cell, or make it "
                    "missing with pd.to_numeric(..., errors='coerce')."
                ) from error
        codes, found = series.factorize()  # a missing cell has the code -1
        places = {label: place for place, label in enumerate(self.labels)}
        cells = np.full((len(found) + 1, len(self.labels)), np.nan)
        for code, label in enumerate(found.tolist()):
            if label not in places:
                raise ValueError(
                    f"Column {self.name!r} has the unseen category {label!r}, first at row "
                    f"{np.argmax(codes == code)}; it knows {list(self.labels)}. Make those cells "
                    "missing, or declare it in the column's pd.Categorical before rj.Table.init."
                )
            cells[code] = np.arange(len(self.labels)) == places[label]
        return cells[codes, -self.width :]

    def decode(self, cells: np.ndarray) -> Any:
        import pandas as pd

        if not self.labels:
            return cells[:, 0]
        codes = cells[:, 0] > 0.5 if len(self.labels) == 2 else cells.argmax(axis=1)
        codes = np.where(np.isnan(cells).any(axis=1), -1, codes)
        if self.dtype == "category":
            return pd.Categorical.from_codes(codes, list(self.labels), self.ordered)
        return pd.Series(self.labels).reindex(codes).array


@register_units
class Table(Concat):
    """A `Concat` that knows a DataFrame's column names and labels, and is saved with them.

    A model with it as visible layer takes DataFrames as they are, and matches columns by name.
    """

    columns: tuple[Column, ...] = struct.field(pytree_node=False)

    @classmethod
    def init(cls, frame: Any, *, dtype: DTypeLike = jnp.float32) -> Self:
        """Neutral units for each column of `frame`, in its order.

        Numbers are `Gaussian`. Bools, numbers that are all 0 or 1, and two labels are `Bernoulli`.
        Text and pandas's category type are `Categorical`.
        """
        frame = _checked_frame(frame)
        if frame.empty:
            raise ValueError(f"frame has shape {frame.shape}. Pass at least a row and a column.")
        columns = tuple(_survey(name, frame[name]) for name in frame.columns.tolist())
        return cls(tuple(_units(columns, dtype)), columns)

    @property
    def names(self) -> list[str | int]:
        """For each column of a state, the name of the DataFrame's column that it is part of."""
        return [column.name for column in self.columns for _ in range(column.width)]

    def _summary(self) -> str:
        return textwrap.shorten(", ".join(str(column.name) for column in self.columns), 200)

    def encode(self, frame: Any) -> np.ndarray:
        """The `(rows, size)` float64 states, NaN where missing. Other columns are left out."""
        frame = _checked_frame(frame)
        if absent := [column.name for column in self.columns if column.name not in frame.columns]:
            raise ValueError(
                f"The DataFrame lacks the columns {absent}; it has {frame.columns.tolist()}. "
                "Rename them or, to have them imputed, add them as NaN."
            )
        return np.hstack([column.encode(frame[column.name]) for column in self.columns])

    def decode(self, v: Any, *, index: Any = None) -> Any:
        """The pandas frame for `(rows, size)` states. Means give each column's likeliest label."""
        import pandas as pd

        v = np.asarray(v, np.float64)
        check_table("v", v.shape, self.size)
        ends = np.cumsum([column.width for column in self.columns])
        pieces = zip(self.columns, np.split(v, ends[:-1], axis=1), strict=True)
        return pd.DataFrame({column.name: column.decode(own) for column, own in pieces}, index)


def _units(columns: tuple[Column, ...], dtype: DTypeLike) -> Iterator[Units]:
    """One part for each run of like columns, since each part adds to the time to compile."""
    for num_labels, run in itertools.groupby(columns, lambda column: len(column.labels)):
        count = len(list(run))
        if num_labels in (0, 2):
            yield (Bernoulli if num_labels else Gaussian).init(count, dtype=dtype)
        else:
            yield Categorical.init(count, num_labels, dtype=dtype)


def _checked_frame(frame: Any) -> Any:
    frame = as_pandas("frame", frame)
    if twice := frame.columns[frame.columns.duplicated()].tolist():
        raise ValueError(f"The DataFrame has several columns named {twice[0]!r}. Rename them.")
    return frame


def _survey(name: Any, series: Any) -> Column:
    if not isinstance(name, str | int):
        raise TypeError(f"The column name {name!r} is neither text nor an int. Rename it.")
    values = series.dropna().infer_objects()
    if values.empty:
        raise ValueError(f"Column {name!r} is missing in every row. Drop it.")
    if values.dtype == "category":
        labels = _plain(name, values.cat.categories.tolist())
        return Column(name, "category", labels, bool(values.cat.ordered))
    if values.dtype.kind in "biuf":
        is_yes_no = values.astype(float).isin([0, 1]).all()
        kind = bool if values.dtype.kind == "b" else int
        return Column(name, str(values.dtype), (kind(0), kind(1)) if is_yes_no else ())
    labels = _plain(name, values.unique().tolist())
    _check_text(name, labels)
    return Column(name, str(values.dtype), tuple(sorted(labels, key=str)))


def _plain(name: Any, labels: list[Any]) -> tuple[Any, ...]:
    """Labels that a model file can hold."""
    labels = [label.item() if isinstance(label, np.generic) else label for label in labels]
    for label in labels:
        if not isinstance(label, str | int | float):
            raise TypeError(
                f"Column {name!r} holds values of type {type(label).__name__}. Convert them to "
                "numbers, such as days since a start, or to text with .astype(str)."
            )
    return tuple(labels)


def _check_text(name: Any, labels: tuple[Any, ...]) -> None:
    import pandas as pd

    advice = "If they are categories, say so with .astype('category')."
    numbers = pd.to_numeric([re.sub(r"[,\s]", "", str(label)) for label in labels], errors="coerce")
    if np.isfinite(numbers).mean() > 0.5:
        odd = labels[np.argmax(np.isnan(numbers))]
        raise ValueError(
            f"Column {name!r} is text, such as {odd!r}, but most of its values look like numbers. "
            f"Convert it with pd.to_numeric, or read it with decimal= or na_values=. {advice}"
        )
    if len(labels) > _MOST_LABELS:
        raise ValueError(
            f"Column {name!r} has {len(labels)} different texts, more than {_MOST_LABELS}. Drop it "
            f"if they are identifiers or prose. {advice}"
        )
