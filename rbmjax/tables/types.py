"""A column's own type: taking it off to read the cells, and putting it back on new ones."""

import contextlib
import decimal
import re
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

_EPOCH = np.datetime64(0, "us")


def plain(series: Any) -> Any:
    """A sparse column as a dense one, and one of Arrow's dictionaries as pandas's categories."""
    import pandas as pd

    if isinstance(series.dtype, pd.SparseDtype):
        return series.sparse.to_dense()
    if str(series.dtype).startswith("dictionary<"):
        return pd.Series(series.array.__arrow_array__().to_pandas().array, series.index)
    return series


def known_cells(series: Any) -> Any:
    """Those that are no holes, in the type that they have without them."""
    return plain(series).dropna().infer_objects()


def holds_numbers(values: Any) -> bool:
    import pandas as pd

    kinds = "integer", "floating", "mixed-integer-float", "decimal"
    return values.dtype.kind in "iuf" or pd.api.types.infer_dtype(values) in kinds


def type_name(series: Any) -> str:
    """pandas's name for it or, for objects of one class such as `date` or `Decimal`, theirs."""
    import pandas as pd

    values, objects = known_cells(series), ("date", "time", "decimal", "integer")
    if values.dtype == object and (kind := pd.api.types.infer_dtype(values)) in objects:
        return kind
    return str(series.dtype if str(series.dtype).startswith("Sparse") else values.dtype)


def in_type(series: Any, name: str) -> Any:
    """Numbers, labels or times in the type of this name, or in its nullable one if need be."""
    if series.dtype.kind == "M":
        series = _times_in_type(series, name)
    elif name == "integer":  # of any size
        return series.astype(object).map(int, na_action="ignore")
    elif name.startswith("decimal"):
        series = series.map(lambda x: decimal.Decimal(repr(x)), na_action="ignore")
    elif whole := re.match(r"(?:Sparse\[)?(u?int\d+)", name.lower()):
        if series.dtype.kind == "f":
            limits = np.iinfo(whole[1])
            series = series.round().clip(limits.min, np.floor(np.nextafter(limits.max + 1.0, 0)))
        if series.isna().any() and not name.endswith("[pyarrow]"):
            name = whole[1].capitalize().replace("Ui", "UI")
    elif name == "bool" and series.isna().any():
        name = "boolean"
    # pandas 2 would spell a hole as a label.
    if name in ("str", "object", "date", "time", "decimal"):
        return series
    # Some of Arrow's types have no name that pandas reads, and Arrow may be absent.
    with contextlib.suppress(ImportError, NotImplementedError, TypeError):
        series = series.astype(name)
    return series


def _times_in_type(times: Any, name: str) -> Any:
    if zone := re.match(r"(?:datetime64|timestamp)\[\w+, (?:tz=)?([^]]+)\]", name):
        is_summer = np.ones(len(times), bool)  # for the hour that the clocks repeat
        return times.dt.tz_localize(zone[1], ambiguous=is_summer, nonexistent="shift_forward")
    if name.startswith(("timedelta", "duration")):
        return times - _EPOCH
    if kind := re.match(r"(date|time)(32|64|$)", name):
        return getattr(times.dt, kind[1]).where(times.notna(), None)
    return times


def like_pandas(series: Any, values: Any) -> tuple[Any, Any]:
    """A pandas column and new values for it, in its type unless that cannot hold them."""
    import pandas as pd

    dtype, kind = series.dtype, plain(series).dtype.kind
    if dtype == "category":
        new = values.dropna().astype(object).unique()
        series = series.cat.add_categories([x for x in new if x not in dtype.categories])
    elif series.isna().all() and kind == "f" and not holds_numbers(values):
        series = pd.Series(index=series.index, dtype=values.dtype)
    elif kind in "iu" and values.dtype.kind == "f" and (values.dropna() % 1).any():
        series = series.astype("Float64")
    elif kind in "iub" and isinstance(dtype, np.dtype) and values.isna().any():
        series = series.convert_dtypes()
    if isinstance(dtype, pd.ArrowDtype):
        return series, pd.Series(
            _arrow_array(values, series.dtype.pyarrow_dtype), dtype=series.dtype
        )
    return series, values.astype(object).astype(series.dtype)


def like_other(series: Any, values: Any) -> tuple[Any, Any]:
    """The same for a column of polars or Arrow, in narwhals's wrapper."""
    if series.dtype.is_integer() and values.dtype.kind == "f" and (values.dropna() % 1).any():
        series = series.cast(nw.Float64)
    if series.dtype.is_float() and not holds_numbers(values.dropna()):  # it was added as NaN
        new = nw.new_series(series.name, _objects(values), backend=series.implementation)
        return new, new
    if series.implementation.is_pyarrow():
        new = nw.from_native(_arrow_array(values, series.to_native().type), series_only=True)
    else:
        new = nw.new_series(series.name, _objects(values), backend=series.implementation)
        if series.null_count() == len(series) and series.dtype == nw.Unknown:
            return series.cast(new.dtype), new
        new = new.cast(series.dtype)
    return series, new.alias(series.name)


def _arrow_array(values: Any, dtype: Any) -> Any:
    import pyarrow as pa

    array = pa.chunked_array([pa.array(_objects(values), dtype if dtype == pa.uint64() else None)])
    if pa.types.is_dictionary(dtype):
        array = array.cast(dtype.value_type).dictionary_encode()
    return array if pa.types.is_null(dtype) else array.cast(dtype, safe=False)


def _objects(values: Any) -> list[Any]:
    return values.astype(object).where(values.notna(), None).tolist()
