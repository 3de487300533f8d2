"""New cells in a user's frame, in its own library and types."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from rbmjax.tables import dates
from rbmjax.tables.column import Column
from rbmjax.tables.relations import within_rules
from rbmjax.tables.types import known_cells, like_other, like_pandas, plain, type_name


def fillable(column: Column, cells: np.ndarray) -> np.ndarray:
    """States in which the pooled label is no best guess, and is drawn only where it can show."""
    if not column.is_open or len(column.labels) == 1:
        return cells
    other = (cells[:, -1:] == 1) * column.can_show_other
    return np.hstack([cells[:, :-1], other])


def filled(
    frame: Any,
    cells: Any,
    places: Sequence[int],
    columns: Sequence[Column],
    guesses: Sequence[np.ndarray],
) -> Any:
    """`cells` is the frame in pandas, which has the columns at these places."""
    known = {i: x.numbers(cells.iloc[:, places[i]]) for i, x in enumerate(columns)}
    numbers = within_rules(columns, known, dict(enumerate(guesses)))
    result = frame.copy() if frame is cells else nw.from_native(frame).clone()
    for i, place in enumerate(places):
        if not (is_hole := np.isnan(known[i])).any():
            continue
        # The other rows' guesses are dropped, but must not decide the type.
        own = np.where(is_hole, numbers[i], numbers[i][is_hole.argmax()])
        values = _cells_like(cells.iloc[:, place], columns[i], own)
        if frame is cells:
            series, values = like_pandas(cells.iloc[:, place].reset_index(drop=True), values)
            both = plain(series).astype(object).where(~is_hole, values.astype(object))
            result.isetitem(place, like_pandas(series, both)[1].array)
        else:
            series, values = like_other(result[:, place], values)
            mask = nw.new_series("", is_hole.tolist(), backend=series.implementation)
            result = result.with_columns(values.zip_with(mask, series))
    return result if frame is cells else result.to_native()


def frame_like(
    like: Any,
    cells: Any,
    places: Sequence[int],
    columns: Sequence[Column],
    numbers: Sequence[np.ndarray],
    index: Any,
) -> Any:
    """A new frame with these numbers, in the columns that `like` has at these places."""
    import pandas as pd

    pairs = zip(places, columns, numbers, strict=True)
    values = {place: _cells_like(cells.iloc[:, place], column, x) for place, column, x in pairs}
    if like is cells:
        typed = {i: like_pandas(cells.iloc[:, i], x)[1].array for i, x in values.items()}
        return pd.DataFrame(typed, index).set_axis(cells.columns[[*places]], axis=1)
    wrapped = nw.from_native(like)
    first, *others = (like_other(wrapped[:, i], x)[1] for i, x in values.items())
    return first.to_frame().with_columns(others).to_native()


def _cells_like(series: Any, column: Column, numbers: np.ndarray) -> Any:
    """Dates take this frame's spelling or zone, which may not be those of the training rows."""
    if column.unit is not None and len(values := known_cells(series)):
        spelling = dates.spelling_for(column.name, values, column.spelling)
        column = dataclasses.replace(column, spelling=spelling, dtype=type_name(series))
    if column.is_open and not column.can_show_other:
        numbers = np.where(numbers == len(column.labels) - 1, np.nan, numbers)
    return column.cells(numbers)
