"""DataFrames of any library, and matching their columns to a model's by name."""

from collections.abc import Sequence
from typing import Any

import narwhals.stable.v2 as nw

from rbmjax._core.printing import warn

Names = tuple[str | int, ...]

_NAMES_SHOWN = 8


def is_frame(x: Any) -> bool:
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

    def of_column(series: Any) -> Any:  # one at a time, since to_pandas would need pyarrow
        if isinstance(series.dtype, nw.Enum):
            return pd.Categorical(series.to_list(), series.dtype.categories)
        if series.dtype == nw.Categorical:
            return pd.Categorical(series.to_list())
        return series.to_numpy()

    return pd.DataFrame({column: of_column(wrapped[column]) for column in wrapped.columns})


def column_names(x: Any) -> Names | None:
    """Those of a frame in which no two are alike."""
    names = _plain(x.columns if hasattr(x, "iloc") and x.ndim == 2 else _other_columns(x))
    return names if names and len(set(names)) == len(names) else None


def places_of(frame: Any, names: Names) -> list[int] | None:
    """Where a frame has the columns with these names, or None if it cannot be read by name."""
    found = column_names(frame) or ()
    places = {label: place for place, label in enumerate(found)}
    is_too_wide = _are_places(names) and len(found) > len(names)
    return None if is_too_wide or not places.keys() >= set(names) else [places[x] for x in names]


def in_order(name: str, frame: Any, names: Names) -> Any:
    """The columns of a pandas frame that have these names, in this order."""
    if order := places_of(frame, names):
        return frame.iloc[:, order]
    found = _plain(frame.columns)
    places = {label: place for place, label in enumerate(found)}
    absent = [label for label in names if label not in places]
    if _are_places(names) or (_are_places(found) and len(found) == len(names)):
        return frame  # pandas numbers the columns of an array, which names nothing
    problem = f"{name} lacks the model's columns {_some(absent)}; it has {_some(found)}."
    if not absent:
        problem = f"{name} has several columns of one name among {_some(found)}."
    advice = f"Rename them or, to go by position, pass {name}.to_numpy()."
    if len(found) != len(names) or any(places.get(x, i) != i for i, x in enumerate(names)):
        raise ValueError(f"{problem} {advice}")
    warn(f"{problem} They are read by position. {advice}")
    return frame


def _other_columns(x: Any) -> Sequence[Any]:
    wrapped = nw.from_native(x, pass_through=True)
    return wrapped.columns if isinstance(wrapped, nw.DataFrame) else ()


def _plain(labels: Any) -> Names:
    """Names that a model file can hold."""
    return tuple(label if isinstance(label, int) else str(label) for label in labels)


def _are_places(names: Names) -> bool:
    return names == tuple(range(len(names)))


def _some(names: Sequence[Any]) -> str:
    shown = ", ".join(map(repr, names[:_NAMES_SHOWN]))
    return f"[{shown}{', ...' * (len(names) > _NAMES_SHOWN)}]"
