"""Users' tables on the host: conversion to arrays, and checks of their values."""

import zlib
from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from rbmjax._core.checks import check_rows
from rbmjax._core.compiling import low_effort_jit
from rbmjax._core.hosts import check_same_everywhere, failing_together, spans_processes
from rbmjax._core.printing import cut
from rbmjax.data.source import Chunks, Source, find_cells, has_missing, map_chunks
from rbmjax.tables.frames import as_pandas, in_order, is_frame, places_of
from rbmjax.tables.naming import names_of
from rbmjax.tables.table import Table
from rbmjax.units.protocol import Units

# What a user may pass for an array: one of any kind, a list or a DataFrame.
ArrayInput: TypeAlias = Any

_ROWS_TO_COMPARE = 16
_FILL_THEM = (
    "rj.score and rj.transform take rows with holes. Otherwise fill them first, with rj.impute, or "
    "average the results on the rows of rj.impute(..., draws=True)."
)


def as_array(name: str, x: Any, units: Any = None) -> Any:
    """A list, DataFrame or array as an array of numbers, in its own compact type if it has one.

    If `units` know their columns' names, they read a DataFrame, or a row of one, by those.
    """
    check_rows(name, x)
    if isinstance(x, jax.Array):
        return x
    if _is_a_named_row(x, units):
        return as_array(name, x.to_frame().T, units)[0]
    if is_frame(x):
        x = as_pandas(name, x)
        if isinstance(units, Table):
            return units.encode(x)
        x = in_order(name, x, names) if (names := names_of(units)) else x
    if hasattr(x, "toarray"):
        raise TypeError(
            f"{name} is a sparse matrix, which only fit, evaluate and the init functions take. "
            f"Pass some dense rows at a time, such as {name}[:1000].toarray(), with NaN at any "
            "holes."
        )
    if np.ma.is_masked(x):
        raise ValueError(
            f"{name} has masked cells. Mark them as missing: .astype(float).filled(np.nan)."
        )
    try:
        array = np.asarray(x)
        if array.dtype == object:  # as from a DataFrame with columns of several types, or with NA
            array = np.asarray(x.astype(np.float64) if hasattr(x, "columns") else x, np.float64)
    except jax.errors.TracerArrayConversionError:
        return jnp.asarray(x)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"{name} is not a table of numbers ({cut(error)}). Give every row the same length, "
            "encode text as numbers (rj.Table does), and write missing cells as NaN."
        ) from error
    if array.dtype.kind in "USMmc":
        raise ValueError(f"{name} holds {array.dtype} values. Encode them as real numbers.")
    if array.dtype.kind in "iu" and array.itemsize == 8 and array.size:
        # JAX would wrap these round to 32 bits.
        return array.astype(np.float64) if max(array.max(), -int(array.min())) >= 2**31 else array
    return array


def as_mask(name: str, x: Any, units: Any, rows: Any) -> Any:
    """A flag for each column of a state. A frame has one for each column of a `Table`.

    An array that goes with a frame of `rows` has its columns in that frame's order.
    """
    if isinstance(units, Table):
        if _is_a_named_row(x, units):
            return as_mask(name, x.to_frame().T, units, rows)[0]
        return as_array(name, units._flags(x) if is_frame(x) else x)
    mask, names = as_array(name, x, units), names_of(units)
    rows = rows.to_frame().T if _is_a_named_row(rows, units) else rows
    has_own_names = hasattr(x, "iloc") or is_frame(x)
    if has_own_names or not names or not is_frame(rows):
        return mask
    order = places_of(rows, names)
    return mask[..., np.array(order)] if order and mask.shape[-1:] == rows.shape[1:] else mask


def as_source(name: str, x: Any, units: Any) -> Any:
    """What `as_array` takes, or a sparse matrix, as a `Source`. A traced array stays as it is."""
    if isinstance(x, Source):
        return x
    check_rows(name, x)
    with failing_together():
        source = _new_source(name, x, units)
    if spans_processes() and isinstance(source, Source) and len(source.shape) == 2:
        check_same_everywhere(
            "Each must pass the whole table: map it with np.load(path, mmap_mode='r'), and a "
            "process reads only its own rows.",
            **{name: [source.shape, zlib.crc32(source[:_ROWS_TO_COMPARE].tobytes())]},
        )
    return source


def _new_source(name: str, x: Any, units: Any) -> Any:
    if (is_mapped := isinstance(x, np.memmap)) or hasattr(x, "tocsr"):
        as_array(name, np.zeros(0, x.dtype))  # refuses a type that is not of real numbers
        return Source(np.asarray(x) if is_mapped else x.tocsr(), is_mapped=is_mapped)
    if isinstance(x, jax.Array) and not is_traced(x) and not x.is_fully_addressable:
        raise TypeError(
            f"{name} is split over several processes. Give each the whole table instead, as "
            "np.load(path, mmap_mode='r'): it reads only its own rows."
        )
    array = as_array(name, x, units)
    return array if is_traced(array) else Source(np.asarray(array))


def _is_a_named_row(x: Any, units: Any) -> bool:
    is_series = hasattr(x, "iloc") and x.ndim == 1
    return is_series and (isinstance(units, Table) or bool(names_of(units)))


def is_traced(*trees: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def check_untraced(name: str, instead: str, *arguments: Any) -> None:
    if is_traced(arguments):
        raise TypeError(
            f"{name} runs on the host, so it cannot go under jax.jit, vmap, scan or grad. There, "
            f"use {instead}. Or call {name} in a Python loop."
        )


def refuse_cells(
    name: str,
    x: Any,
    is_bad: Callable[..., Any],
    what: str,
    advice: str,
    columns: Any = None,
    part: Units | None = None,
) -> None:
    """Raise if any cell is bad, with their count and the first one's place.

    `columns` is the slice of them to look at, with the names of all. If `is_bad` judges whole
    sites, `part` is their units.
    """
    table = x if isinstance(x, Source) else np.asarray(x).reshape(-1, x.shape[-1])
    span, names = columns or (slice(None), range(table.shape[1]))

    def search(chunks: Chunks) -> list[tuple[int, int]]:
        found = ((rows, *find_cells(cells[:, span], is_bad, part)) for rows, cells in chunks)
        return [(count, rows.start + row) for rows, count, row in found if count]

    if found := [pair for pairs in map_chunks(table, search, keep_sparse=True) for pair in pairs]:
        count, row = sum(count for count, _ in found), min(row for _, row in found)
        cells = table[row : row + 1][:, span]
        column = np.asarray(is_bad(cells)).argmax()
        first = f"{cells[0, column]!s} at row {row}, column {names[span][column]!r}"
        cell_count = "1 cell that is" if count == 1 else f"{count} cells that are"
        raise ValueError(f"{name} has {cell_count} {what}; the first is {first}. {advice}")


def refuse_missing(name: str, x: Any, advice: str = _FILL_THEM) -> None:
    """Refuse a NaN in an array on the host."""
    if isinstance(x, np.ndarray) and x.ndim and x.size and has_missing(x):
        refuse_cells(name, x, np.isnan, "missing", advice)


def refuse_unmasked(name: str, x: Any, weight: Any) -> None:
    """Refuse a NaN in training rows that have no mask, unless its row has no weight."""
    if isinstance(x, np.ndarray) and has_missing(x) and not is_traced(weight):
        x = np.where(np.equal(weight, 0)[:, None], 0, x) if np.shape(weight) == x.shape[:1] else x
        refuse_missing(name, x, "Use rj.fit, or pass observed, which is False at those cells.")


def check_finite_model(model: Any) -> None:
    if not is_traced(is_finite := all_finite(model)) and not is_finite:
        raise ValueError(
            "model has NaN or infinite parameters, so its training has diverged. Start again "
            "from an earlier model, with a lower learning rate."
        )


@low_effort_jit
def all_finite(tree: Any) -> jax.Array:
    return jnp.array([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(tree)]).all()
