"""Units for the columns of a DataFrame."""

import dataclasses
import itertools
import textwrap
from collections.abc import Iterator, Mapping
from typing import Any, Literal, Self

import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array
from jax.typing import DTypeLike

from rbmjax._core.checks import check_rows, check_width
from rbmjax._core.frames import as_pandas
from rbmjax._core.printing import some
from rbmjax._core.registry import register_units
from rbmjax.units.bernoulli import Bernoulli
from rbmjax.units.categorical import Categorical
from rbmjax.units.column import Column
from rbmjax.units.concat import Concat
from rbmjax.units.gaussian import Gaussian
from rbmjax.units.kinds import plain_kinds, summary_of, survey_column
from rbmjax.units.matching import parameter_dtype
from rbmjax.units.piecewise import EMPTY, Piecewise
from rbmjax.units.protocol import Units


@register_units
class Table(Concat):
    """A `Concat` that knows a DataFrame's columns: their names, labels, types and ranges.

    A model with it as visible layer takes DataFrames as they are, and matches columns by name. Its
    likelihoods are of the frame's own values.
    """

    columns: tuple[Column, ...] = struct.field(pytree_node=False)

    @classmethod
    def init(
        cls,
        frame: Any,
        *,
        kinds: Mapping[Any, Any] | Literal["gaussian"] | None = None,
        quiet: bool = False,
        dtype: DTypeLike = jnp.float32,
    ) -> Self:
        """Units that suit each column of `frame`. It prints the kinds that it chose.

        Args:
            frame: The training rows, from pandas, polars or Arrow.
            kinds: Your own choices, by column name: `"category"`, `"ordinal"`, `"count"`,
                `"amount"`, `"continuous"`, `"gaussian"`, a tuple `(low, high)` for a bounded
                number, or a list of labels in their order. `"gaussian"` alone is for all numbers.
            quiet: Whether to print nothing.
            dtype: That of the parameters.
        """
        frame = _checked_frame(frame)
        kinds = plain_kinds(frame) if kinds == "gaussian" else kinds or {}
        if isinstance(kinds, str):
            raise TypeError(f"kinds is {kinds!r}, but must be a dict by column, or 'gaussian'.")
        if frame.empty:
            raise ValueError(f"frame has shape {frame.shape}. Pass at least a row and a column.")
        names = frame.columns.tolist()
        if unknown := [name for name in kinds if name not in names]:
            raise ValueError(f"kinds names {some(unknown)}, but the columns are {some(names)}.")
        columns = _laid_out([survey_column(name, frame[name], kinds.get(name)) for name in names])
        table = cls(tuple(_units(columns, dtype)), columns)
        if not quiet:
            print(table.describe(frame))
        return table

    @property
    def names(self) -> list[str | int]:
        """For each column of a state, the name of the DataFrame's column that it is part of."""
        return [column.name for column in self.columns for _ in range(column.width)]

    def describe(self, frame: Any) -> str:
        """A line for each column: its kind, its holes in `frame`, and what it may hold."""
        holes, lines = _checked_frame(frame).isna().sum(), [("column", "kind", "holes", "values")]
        for column in _in_frame_order(self.columns):
            values = textwrap.shorten(summary_of(column), 60, placeholder=" ...")
            kind = column.kind or ("category" if column.labels else "gaussian")
            lines.append((str(column.name), kind, str(holes[column.name]), values))
        width = max(len(line[0]) for line in lines)
        return "\n".join(f"{a:{width}}  {b:10}{c:>7}  {d}".rstrip() for a, b, c, d in lines)

    def encode(self, frame: Any) -> np.ndarray:
        """The `(rows, size)` float64 states, NaN where missing. Other columns are left out."""
        frame = _checked_frame(frame)
        if absent := [column.name for column in self.columns if column.name not in frame.columns]:
            raise ValueError(
                f"The DataFrame lacks the columns {some(absent)}; it has {some(frame.columns)}. "
                "Rename them or, to have them imputed, add them as NaN."
            )
        return np.hstack([column.encode(frame[column.name]) for column in self.columns])

    def decode(self, v: Any, *, index: Any = None) -> Any:
        """The pandas frame for `(rows, size)` states, with each column in its type and range.

        Means give each column's likeliest label, or a central value. Draws of shape
        `(draws, rows, size)` give one frame, whose index has the draw as its first level.
        """
        import pandas as pd

        v = np.atleast_2d(np.asarray(v, np.float64))
        check_width("v", v, self.size)
        if v.ndim > 3:
            raise ValueError(f"v has shape {v.shape}, but expected (rows, {self.size}).")
        if v.ndim == 3:
            rows = range(v.shape[1]) if index is None else index
            levels = dict.fromkeys(range(len(v)), pd.Series(index=rows))
            index = pd.concat(levels, names=["draw"]).index
        ends = np.cumsum([column.width for column in self.columns])
        pieces = zip(self.columns, np.split(v.reshape(-1, self.size), ends[:-1], 1), strict=True)
        frame = pd.DataFrame({column.name: column.decode(own) for column, own in pieces}, index)
        return frame[[column.name for column in _in_frame_order(self.columns)]]

    def fill(self, frame: Any, v: Any) -> Any:
        """A pandas copy of `frame`, with its holes filled from `v`, such as `rj.impute` gives."""
        frame = _checked_frame(frame).copy()
        if np.shape(v) != (len(frame), self.size):
            raise ValueError(
                f"v has shape {np.shape(v)}, but must have a state for each row of frame: "
                f"{(len(frame), self.size)}. Of several draws, pass one."
            )
        for name, values in self.decode(v, index=frame.index).items():
            is_known = frame[name].notna()
            if not is_known.all():
                own = frame[name] if is_known.any() else values
                if own.dtype == "category":
                    own = own.cat.add_categories(values[~values.isin(own.cat.categories)].unique())
                elif own.dtype.kind in "iu" and values.dtype.kind == "f" and (values % 1).any():
                    own = own.astype("Float64")
                frame[name] = own.where(is_known, values.to_numpy())
        return frame

    def energy(self, x: Array) -> Array:
        return super().energy(x) - self._log_jacobian(x, True)

    def _log_jacobian(self, x: Array, is_counted: Any) -> Any:
        """Of the map from the frame's values to places, summed over the columns that count."""
        binned = [column.bins for column in self.columns if column.bins is not None]
        if not any(bins.log_slopes.any() for bins in binned):
            return 0
        part, count = self.parts[-1], max(len(bins.places) for bins in binned)
        assert isinstance(part, Piecewise)
        # The slope is a step function of the place, and 0 on a knot.
        starts, changes = np.zeros((2, len(binned), count), part.bias.dtype)
        for i, bins in enumerate(binned):
            starts[i, : len(bins.places) - 1] = bins.places[:-1]
            changes[i, : len(bins.places) - 1] = np.diff(bins.log_slopes, prepend=0)
        code = part._by_site(jnp.asarray(x)[..., -part.size :])
        slopes = jnp.where(code.sum(axis=-1, keepdims=True) >= starts, changes, 0).sum(axis=-1)
        is_counted = part._by_site(jnp.broadcast_to(is_counted, x.shape)[..., -part.size :])
        return jnp.where((is_counted & (code > 0) & (code < 1)).any(-1), slopes, 0).sum(axis=-1)

    def _untrained(self) -> Self:
        return self.replace(parts=tuple(_units(self.columns, parameter_dtype(self))))

    def _summary(self) -> str:
        names = (str(column.name) for column in _in_frame_order(self.columns))
        return textwrap.shorten(", ".join(names), 200)


def _laid_out(columns: list[Column]) -> tuple[Column, ...]:
    """Like columns side by side, if any has bins: each part adds to the time to compile."""
    most = max(column.bins.num_bins if column.bins else 0 for column in columns)
    if not most:
        return tuple(columns)
    columns = [
        dataclasses.replace(column, num_bins=most if column.bins else 0, position=position)
        for position, column in enumerate(columns)
    ]
    return tuple(sorted(columns, key=_unit_type))


def _in_frame_order(columns: tuple[Column, ...]) -> list[Column]:
    return sorted(columns, key=lambda column: column.position)


def _unit_type(column: Column) -> tuple[int, int]:
    return column.num_bins, 0 if column.num_bins else len(column.labels)


def _units(columns: tuple[Column, ...], dtype: DTypeLike) -> Iterator[Units]:
    """One part for each run of like columns."""
    for (num_bins, num_labels), group in itertools.groupby(columns, _unit_type):
        run = list(group)
        if num_bins:
            masses = np.full((len(run), 2 * num_bins + 1), EMPTY)
            for own, column in zip(masses, run, strict=True):
                counts = np.array(column.bins.counts)  # type: ignore[union-attr]
                np.log(counts / counts.sum(), out=own[: len(counts)], where=counts > 0)
            yield Piecewise(jnp.zeros((len(run), num_bins), dtype), jnp.asarray(masses, dtype))
        elif num_labels in (0, 2):
            yield (Bernoulli if num_labels else Gaussian).init(len(run), dtype=dtype)
        else:
            yield Categorical.init(len(run), num_labels, dtype=dtype)


def _checked_frame(frame: Any) -> Any:
    check_rows("frame", frame)
    frame = as_pandas("frame", frame)
    if twice := frame.columns[frame.columns.duplicated()].tolist():
        raise ValueError(f"The DataFrame has several columns named {twice[0]!r}. Rename them.")
    return frame
