"""Units for the columns of a DataFrame."""

import collections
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

from rbmjax._core.checks import check_count, check_rows, check_shape, check_width
from rbmjax._core.cures import option
from rbmjax._core.printing import some
from rbmjax._core.registry import register_units
from rbmjax.tables import filling, version_2
from rbmjax.tables.column import HOLE, OTHER, Column
from rbmjax.tables.densities import log_jacobians
from rbmjax.tables.describing import describe
from rbmjax.tables.frames import as_pandas
from rbmjax.tables.kinds import plain_kinds, survey_column
from rbmjax.tables.relations import with_relations
from rbmjax.tables.types import plain
from rbmjax.units.bernoulli import Bernoulli
from rbmjax.units.categorical import Categorical
from rbmjax.units.concat import Concat
from rbmjax.units.gaussian import Gaussian
from rbmjax.units.matching import parameter_dtype
from rbmjax.units.piecewise import EMPTY, Piecewise
from rbmjax.units.protocol import Moments, Units

_LOG_CHANCE_OF_A_NEW_LABEL = -18.0  # where none was rare; no draw reaches it, so it never trains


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
        min_count: int = 2,
        holes: bool = True,
        version: Literal[2, 3] = 3,
        quiet: bool = False,
        dtype: DTypeLike = jnp.float32,
    ) -> Self:
        """Units that suit each column of `frame`. It prints the kinds that it chose.

        Args:
            frame: The training rows, from pandas, polars or Arrow.
            kinds: Your own choices, by column name: `"category"`, `"ordinal"`, `"count"`,
                `"amount"`, `"continuous"`, `"gaussian"`, `"date"`, a date's format such as
                `"%d/%m/%Y"`, a tuple `(low, high)` for a bounded number, or a list of labels in
                their order. `"gaussian"` alone is for all numbers.
            min_count: The fewest rows that must share a label or a value for the table to keep it.
                Rarer labels become `"(other)"`.
            holes: Whether a model learns where the holes are, so that its samples have them too.
            version: 2 makes the table of that file format, as its checkpoints need. That one keeps
                every label and each column's extremes, and knows no dates, holes or relations.
            quiet: Whether to print nothing.
            dtype: That of the parameters.
        """
        given, frame = frame, _checked_frame(frame)
        check_count("min_count", min_count)
        if version not in (2, 3):
            raise ValueError(f"version is {version!r}, but must be 2 or 3.")
        kinds = plain_kinds(frame) if kinds == "gaussian" else kinds or {}
        if isinstance(kinds, str):
            raise TypeError(f"kinds is {kinds!r}, but must be a dict by column, or 'gaussian'.")
        if frame.empty:
            raise ValueError(f"frame has shape {frame.shape}. Pass at least a row and a column.")
        names = frame.columns.tolist()
        if unknown := [name for name in kinds if name not in names]:
            raise ValueError(
                f"{option('kinds')} names {some(unknown)}, but the columns are {some(names)}."
            )
        if version == 2:
            columns = version_2.survey_columns(frame, kinds, was_pandas=given is frame)
        else:
            columns = _laid_out(_survey_columns(frame, kinds, min_count, holes))
        table = cls(tuple(_units(columns, dtype)), columns)
        if not quiet:
            print(table.describe(frame))
        return table

    @property
    def names(self) -> list[str | int]:
        """For each column of a state, the name of the DataFrame's column that it is part of."""
        return [column.name for column in self.columns for _ in range(column.width)]

    def describe(self, frame: Any) -> str:
        """A line for each column, with its kind and its holes in `frame`, and for each relation."""
        places = self._places_in(frame := _checked_frame(frame))
        return describe(self._own_columns, frame.iloc[:, places].isna().sum().tolist())

    def encode(self, frame: Any) -> np.ndarray:
        """The `(rows, size)` float64 states, NaN where missing. Other columns are left out."""
        return np.hstack([column.encode(series) for column, series in self._with_cells(frame)])

    def decode(self, v: Any, *, index: Any = None, like: Any = None) -> Any:
        """The frame for `(rows, size)` states, with each column in its type and range.

        Means give each column's likeliest label, or a central value. Draws of shape
        `(draws, rows, size)` give one frame, whose index has the draw as its first level.

        Args:
            v: States, or their means.
            index: The rows' labels in a pandas frame.
            like: A frame whose library and types the result has. By default it is pandas's.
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
        pieces, own = self._pieces(v.reshape(-1, self.size)), self._own_columns
        is_hole = {x.position: cells[:, 0] > 0.5 for x, cells in pieces if x.kind == HOLE}
        numbers = [
            np.where(is_hole.get(i, False), np.nan, x) for i, x in enumerate(self._numbers(pieces))
        ]
        if like is not None:
            places = self._places_in(cells := _checked_frame(like))
            return filling.frame_like(like, cells, places, own, numbers, index)
        frame = pd.DataFrame({i: own[i].cells(x).array for i, x in enumerate(numbers)}, index)
        return frame.set_axis([column.name for column in own], axis=1)

    def fill(self, frame: Any, v: Any) -> Any:
        """A copy of `frame`, with its holes filled from `v`, such as `rj.impute` gives.

        It has the frame's library and types, and all other cells as they were.
        """
        cells = _checked_frame(frame)
        v, meaning = np.asarray(v, np.float64), "a state for each row of frame, and only one draw"
        check_shape("v", v, (len(cells), self.size), meaning)
        pieces = [(x, filling.fillable(x, own)) for x, own in self._pieces(v)]
        places = self._places_in(cells)
        return filling.filled(frame, cells, places, self._own_columns, self._numbers(pieces))

    def energy(self, x: Array) -> Array:
        return super().energy(x) - self._log_jacobian(x, True)

    def matched(self, moments: Moments) -> Self:
        def without_unused(part: Any, is_unused: np.ndarray, mean: Array) -> Units:
            if not is_unused.any():
                return part
            is_unused = (is_unused & (mean == 0)).reshape(part.bias.shape)
            return part.replace(bias=jnp.where(is_unused, _LOG_CHANCE_OF_A_NEW_LABEL, part.bias))

        is_unused = np.concatenate([*map(_unused_cells, self.columns)])
        pieces = super().matched(moments).split(is_unused, moments.mean)
        return self.replace(parts=[without_unused(*piece) for piece in pieces])

    @property
    def _own_columns(self) -> list[Column]:
        """Those of the frame, in its order."""
        return sorted((x for x in self.columns if x.kind != HOLE), key=lambda x: x.position)

    @property
    def _marks_holes(self) -> np.ndarray:
        """For each column of a state, whether it tells of a hole."""
        return np.array([x.kind == HOLE for x in self.columns for _ in range(x.width)])

    def _pieces(self, *arrays: Any) -> list[tuple[Any, ...]]:
        """Each column, with its cells of these `(..., size)` arrays."""
        ends = itertools.pairwise(np.cumsum([0, *(column.width for column in self.columns)]))
        pairs = zip(self.columns, ends, strict=True)
        return [(column, *(x[..., start:end] for x in arrays)) for column, (start, end) in pairs]

    def _numbers(self, pieces: list[tuple[Any, ...]]) -> list[np.ndarray]:
        own = sorted((x for x in pieces if x[0].kind != HOLE), key=lambda x: x[0].position)
        return [column.decode(cells) for column, cells in own]

    def _places_in(self, frame: Any) -> list[int]:
        """Of its own columns. Those that share a name go in their order."""
        places = collections.defaultdict(list)
        for place, name in enumerate(frame.columns):
            places[name].append(place)
        wanted = collections.Counter(column.name for column in self._own_columns)
        if absent := [name for name in wanted if name not in places]:
            raise ValueError(
                f"The DataFrame lacks the columns {some(absent)}; it has {some(frame.columns)}. "
                "Rename them or, to have them imputed, add them with every cell missing."
            )
        for name in (name for name, count in wanted.items() if len(places[name]) != count):
            raise ValueError(
                f"The DataFrame has {len(places[name])} columns named {name!r}, but the table has "
                f"{wanted[name]}. Rename or drop the others."
            )
        return [places[column.name].pop(0) for column in self._own_columns]

    def _with_cells(self, frame: Any) -> list[tuple[Column, Any]]:
        """Each column, in the order of the states, with the frame's own."""
        frame = _checked_frame(frame)
        places = self._places_in(frame)
        # In files of earlier versions, columns that are in the frame's order all have position 0.
        is_placed = any(column.position for column in self.columns) or len(places) == 1
        return [
            (column, frame.iloc[:, places[column.position if is_placed else i]])
            for i, column in enumerate(self.columns)
        ]

    def _flags(self, frame: Any) -> np.ndarray:
        """From a flag for each cell of a frame to one for each cell of its states."""
        return np.column_stack(
            [flags for x, flags in self._with_cells(frame) for _ in range(x.width)]
        )

    def _log_jacobian(self, x: Array, is_counted: Any) -> Any:
        """Of the map from the frame's values to places, summed over the columns that count."""
        if not isinstance(part := self.parts[-1], Piecewise):
            return 0
        code = part._by_site(jnp.asarray(x, part.bias.dtype)[..., -part.size :])
        is_counted = part._by_site(jnp.broadcast_to(is_counted, x.shape)[..., -part.size :])
        return jnp.where(is_counted[..., 0], log_jacobians(self.columns, code), 0).sum(axis=-1)

    def _untrained(self) -> Self:
        return self.replace(parts=tuple(_units(self.columns, parameter_dtype(self))))

    def _summary(self) -> str:
        return textwrap.shorten(", ".join(str(column.name) for column in self._own_columns), 200)


def _survey_columns(
    frame: Any, kinds: Mapping[Any, Any], min_count: int, holes: bool
) -> list[Column]:
    columns, numbers = [], np.full(frame.shape, np.nan)
    for i, (name, series) in enumerate(frame.items()):
        column, known = survey_column(name, series, kinds.get(name), min_count)
        numbers[plain(series).notna().to_numpy(), i] = known
        columns.append(dataclasses.replace(column, position=i))
    # Binary data would cost three times as much with room for a new label.
    if all(column.labels == (0, 1, OTHER) for column in columns):
        columns = [dataclasses.replace(x, labels=(0, 1), num_pooled=None) for x in columns]
    marks = [
        Column(x.name, "bool", (False, True), kind=HOLE, position=x.position)
        for x in columns
        if holes and np.isnan(numbers[:, x.position]).any()
    ]
    return with_relations(marks + columns, numbers)


def _laid_out(columns: list[Column]) -> tuple[Column, ...]:
    """Like columns side by side, since each part adds to the time to compile and to run."""
    most = max(column.width if column.bins else 0 for column in columns)
    columns = [dataclasses.replace(x, num_bins=most if x.bins else 0) for x in columns]
    return tuple(sorted(columns, key=lambda column: column.unit_type))


def _units(columns: tuple[Column, ...], dtype: DTypeLike) -> Iterator[Units]:
    """One part for each run of like columns."""
    for (num_bins, num_labels), group in itertools.groupby(columns, lambda x: x.unit_type):
        run = list(group)
        if num_bins:
            masses = np.full((len(run), 2 * num_bins + 1), EMPTY)
            for own, column in zip(masses, run, strict=True):
                counts = np.array(column.bins.counts)  # type: ignore[union-attr]
                np.log(counts / counts.sum(), out=own[: len(counts)], where=counts > 0)
            yield Piecewise(jnp.zeros((len(run), num_bins), dtype), jnp.asarray(masses, dtype))
        elif not num_labels:
            yield Gaussian.init(len(run), dtype=dtype)
        else:
            is_unused = np.array([*map(_unused_cells, run)])
            bias = jnp.asarray(np.where(is_unused, _LOG_CHANCE_OF_A_NEW_LABEL, 0), dtype)
            yield Bernoulli(bias.ravel()) if num_labels == 2 else Categorical(bias)


def _unused_cells(column: Column) -> np.ndarray:
    """Which of a column's cells stands for new labels alone."""
    return (np.arange(column.width) == column.width - 1) & (column.num_pooled == 0)


def _checked_frame(frame: Any) -> Any:
    check_rows("frame", frame)
    return as_pandas("frame", frame)
