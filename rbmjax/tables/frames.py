"""DataFrames of any library, and matching their columns to a model's by name."""

import collections
from typing import Any

import narwhals.stable.v2 as nw

from rbmjax._core.cures import cure
from rbmjax._core.printing import some

Names = tuple[str | int, ...]


def is_frame(x: Any) -> bool:
    if nw.dependencies.is_pandas_dataframe(x):  # which narwhals refuses if two names are alike
        return True
    return isinstance(nw.from_native(x, pass_through=True), nw.DataFrame | nw.LazyFrame)


def as_pandas(name: str, frame: Any) -> Any:
    """A frame from pandas, polars, Arrow or any other library that narwhals knows."""
    import pandas as pd

    if isinstance(frame, pd.DataFrame):
        return frame
    wrapped = nw.from_native(frame, pass_through=True)
    if not isinstance(wrapped, nw.DataFrame):
        raise TypeError(
            f"{name} is a {type(frame).__name__}, but must be a DataFrame, as from pandas or "
            "polars. If it is a lazy one, collect it first."
        )

    def of_column(series: Any) -> Any:  # one at a time, since polars would convert by pyarrow
        if isinstance(dtype := series.dtype, nw.Enum):
            return pd.Categorical(series.to_list(), dtype.categories, ordered=True)
        is_arrow = series.implementation.is_pyarrow()
        if dtype == nw.Categorical and is_arrow and series.to_native().type.ordered:
            return series.to_native().to_pandas()
        if dtype == nw.Categorical:
            return pd.Categorical(series.to_list())
        if isinstance(dtype, nw.Datetime) and dtype.time_zone:
            in_utc = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None).to_numpy()
            return pd.Series(in_utc).dt.tz_localize("UTC").dt.tz_convert(dtype.time_zone)
        if dtype in (nw.Date, nw.Int128, nw.UInt128):
            return pd.Series(series.to_list(), dtype=object)
        if dtype.is_integer() and series.null_count():  # which NumPy would round to floats
            return pd.array(series.to_list(), str(dtype))
        return series.to_numpy()

    return pd.DataFrame({column: of_column(wrapped[column]) for column in wrapped.columns})


def column_names(x: Any) -> Names | None:
    """Those of a frame in which no two are alike."""
    names = _names(x)
    return names if names and len(set(names)) == len(names) else None


def places_of(frame: Any, names: Names) -> list[int] | None:
    """Where a frame has the columns with these names, or None if it cannot be read by name."""
    found = _names(frame)
    counts = collections.Counter(found)
    places = {label: place for place, label in enumerate(found) if counts[label] == 1}
    is_too_wide = _are_places(names) and len(found) > len(names)
    return None if is_too_wide or not places.keys() >= set(names) else [places[x] for x in names]


def in_order(name: str, frame: Any, names: Names) -> Any:
    """The columns of a pandas frame that have these names, in this order."""
    if order := places_of(frame, names):
        return frame.iloc[:, order]
    found = _names(frame)
    # pandas numbers the columns of an array, which names nothing unless a number has moved.
    places = {str(label): place for place, label in enumerate(found)}
    has_moved = any(places.get(str(label), place) != place for place, label in enumerate(names))
    is_numbered = _are_places(names) or (_are_places(found) and len(found) == len(names))
    if is_numbered and not has_moved:
        return frame
    known = set(found)
    if absent := [label for label in names if label not in known]:
        problem = f"lacks the model's columns {some(absent)}; it has {some(found)}"
    elif len(known) < len(found):
        problem = f"has several columns of one name among {some(found)}"
    else:
        problem = f"has the columns {some(found)}, but the model has {some(names)}"
    advice = cure(f" or, to go by position, pass {name}.to_numpy()", in_flags="")
    raise ValueError(f"{name} {problem}. Rename them{advice}.")


def _names(x: Any) -> Names:
    """Those of a frame's columns, as a model file can hold them. Anything else has none."""
    if not (hasattr(x, "iloc") and x.ndim == 2):
        x = nw.from_native(x, pass_through=True)
        if not isinstance(x, nw.DataFrame):
            return ()
    return tuple(label if isinstance(label, int) else str(label) for label in x.columns)


def _are_places(names: Names) -> bool:
    return names == tuple(range(len(names)))
