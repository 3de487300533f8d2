"""Refusing data that a layer's units cannot take."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rbmjax._core.checks import check_table, check_width
from rbmjax._core.cures import drop
from rbmjax._core.printing import warn
from rbmjax.data.arrays import as_array, as_source, is_traced, refuse_cells, refuse_missing
from rbmjax.data.entries import Holed
from rbmjax.data.source import Chunks, Source, Transformed, find_cells, map_chunks, sample_size
from rbmjax.tables.naming import names_of_states
from rbmjax.tables.table import Table
from rbmjax.units.bernoulli import Bernoulli
from rbmjax.units.matching import parameter_dtype
from rbmjax.units.parts import each_part, site_of_each_column
from rbmjax.units.protocol import Units
from rbmjax.units.scaling import is_real, real_columns

_ROWS_FOR_SPREAD, _ROWS_FOR_ADVICE = 4096, 16
_FEWEST_ROWS_FOR_OUTLIERS = 30
_FEWEST_STEPS, _AMPLE_STEPS = 100, 800  # from one float to the next, in a standard deviation
_ROUNDING_NOISE = 1e-12  # relative; a column that varies by less is constant
_MOST_MAGNITUDE = 1e15  # so that sums of squares, and their inverses, fit in float32


def checked_table(
    name: str, data: Any, units: Units, *, means: bool = False, missing: bool = False
) -> Any:
    """`data` as a `Source` of `(rows, size)` states; `means` and `missing` (NaN) admit more."""
    table = as_source(name, data, units)
    num_sites = site_of_each_column(units)[-1] + 1
    if table.shape[1:] == (num_sites,) != (units.size,):
        raise ValueError(
            f"{name} has a column for each of the {num_sites} sites, but the units take "
            f"{units.size} columns. {units.support_advice}"
        )
    check_table(name, table.shape, units.size)
    check_values(name, table, units, means=means, missing=missing)
    return table


def checked_training_table(data: Any, units: Units) -> Any:
    """`data` as a table in which every column has something that the units can learn."""
    table = with_holes_marked(checked_table("data", data, units, means=True, missing=True), units)
    if not is_traced(table, units):
        _check_columns(table, units)
    return table


def with_holes_marked(table: Any, units: Units) -> Any:
    """In a question, NaN is only unknown. In rows to learn from, it is a hole that they have."""
    if not isinstance(units, Table) or not (marks := units._marks_holes).any():
        return table
    if isinstance(table, Source):
        return Transformed(table, lambda x: np.where(marks & (x != x), 1, x))
    return jnp.where(marks & jnp.isnan(table), 1, table)


def checked_states(name: str, x: Any, units: Units) -> Array:
    """`x` as a `(..., size)` array of states, for a likelihood.

    A traced value cannot be refused, so there a cell that is no state becomes NaN, and so does
    the likelihood of its row.
    """
    x = as_array(name, x, units)
    check_width(name, x, units.size)
    if is_traced(x):
        return jnp.where(units.supports(x), x, jnp.nan)
    check_values(name, x, units, means=False, missing=False)
    return x


def check_values(name: str, x: Any, units: Units, *, means: bool, missing: bool) -> None:
    if is_traced(x) or (isinstance(x, Holed) and _stores_only_states(x, units)):
        return
    names = _column_names(units)
    if jnp.issubdtype(x.dtype, jnp.floating):
        is_bad = np.isinf if missing else lambda cells: ~np.isfinite(cells)
        what = "infinite" if missing else "NaN or infinite"
        advice = (
            "Make them NaN, for missing." if missing else "Fill those cells, or drop their rows."
        )
        refuse_cells(name, x, is_bad, what, advice, (slice(None), names))
    for part, own in each_part(units, np.arange(units.size)):
        is_odd = functools.partial(is_unsupported, part, means=means)
        what = f"out of range for {type(part).__name__}" if means else "not a state of the"
        columns = slice(own[0], own[-1] + 1), names
        refuse_cells(name, x, is_odd, f"{what} units", _advice(part, x, own), columns, part)


def _stores_only_states(table: Holed, units: Units) -> bool:
    """Where all sites are alike, the stored ones can tell, and no row need be made dense."""
    (part,), *others = each_part(units)
    if others or not type(part).__module__.startswith("rbmjax."):
        return False
    site = jax.tree.map(lambda x: x[:1], part)
    return bool(site.supports(table.entries(site.size).values).all())


def with_unstored(name: str, x: Any, units: Units, unstored: str) -> Any:
    """`x` as it is, unless it is a sparse matrix whose unstored cells are to be holes."""
    if unstored not in ("zero", "missing"):
        raise ValueError(f"unstored is {unstored!r}, but must be 'zero' or 'missing'.")
    if unstored == "zero" or not hasattr(x, "tocsr"):
        return x
    check_table(name, x.shape, units.size)
    as_array(name, np.zeros(0, x.dtype))  # refuses a type that is not of real numbers
    return Holed(name, x, site_of_each_column(units))


def is_unsupported(units: Units, cells: Any, *, means: bool = False) -> Any:
    """A hole is not."""
    return ~(units.supports(cells, means=means) | (cells != cells))


def has_means(units: Units, data: Source) -> bool:
    """Whether any cell lies between the units' states, as a grey level does."""

    def count(part: Units, cells: Any) -> int:
        return find_cells(cells, lambda x: is_unsupported(part, x), part)[0]

    def search(chunks: Chunks) -> bool:
        return any(count(*piece) for _, cells in chunks for piece in each_part(units, cells))

    if isinstance(data, Holed) and _stores_only_states(data, units):
        return False
    return any(map_chunks(data, search, keep_sparse=True))


def check_clamped(name: str, x: Any, clamp: Any, units: Units) -> None:
    """Require values that the units can train on, wherever `clamp` holds them."""
    try:
        x, clamp = np.broadcast_arrays(x, np.asarray(clamp) != 0)
    except ValueError:  # the function says more about shapes
        return
    if x.shape[-1:] == (units.size,):
        refuse_missing(name, np.where(clamp, x, 0), "Make clamp False there, to have them drawn.")
        check_values(
            f"{name}, where clamped,", np.where(clamp, x, np.nan), units, means=True, missing=True
        )


def check_whole_sites(name: str, mask: Any, units: Units) -> None:
    """Require a mask that is the same in all the columns of a site."""
    if is_traced(mask) or mask.shape[-1:] != (units.size,):
        return
    shares_a_site = np.diff(site_of_each_column(units), prepend=-1) == 0
    if shares_a_site.any():
        refuse_cells(
            name,
            mask,
            lambda cells: shares_a_site & (cells != np.roll(cells, 1, axis=1)),
            "unlike the rest of their site",
            "Give all the columns of a categorical site the same flag.",
        )


def _check_columns(table: Source, units: Units) -> None:
    names, dtype = _column_names(units), parameter_dtype(units)
    # Among ratings, some items always have none.
    if (is_empty := table.missing_counts == len(table)).any() and not table.is_mostly_missing:
        raise ValueError(
            f"Column {names[is_empty.argmax()]!r} of data is missing in every row, so there is "
            f"nothing to learn about it. {drop(names[is_empty.argmax()])}."
        )
    if is_empty.all():
        raise ValueError("Every cell of data is missing, so there is nothing to learn.")
    if not is_real(units):
        return
    stride = -(-len(table) // sample_size(_ROWS_FOR_SPREAD, units.size))
    rows = table[::stride]
    for index in np.flatnonzero(real_columns(units)):
        column = rows[:, index].astype(np.float64)
        column = column[~np.isnan(column)]
        size, spread = (abs(column.mean()), column.std()) if column.size else (0, 0)
        is_constant = spread <= _ROUNDING_NOISE * size
        steps = np.inf if is_constant else spread / (float(jnp.finfo(dtype).eps) * (size + spread))
        is_extreme = (size or spread) and not 1 / _MOST_MAGNITUDE < size + spread < _MOST_MAGNITUDE
        problem = (
            f"Column {names[index]!r} of data has values of about {size:.6g} that vary by "
            f"{spread:.3g}, which {dtype}"
        )
        advice = (
            "Subtract an origin, such as the first timestamp, and choose a unit to suit the rest."
        )
        if steps < _FEWEST_STEPS or is_extreme:
            raise ValueError(f"{problem} cannot resolve. {advice}")
        if steps < _AMPLE_STEPS:
            warn(f"{problem} barely resolves, so the fit will suffer. {advice}")
        _warn_of_an_outlier(names[index], rows[:, index], stride)


def _warn_of_an_outlier(name: Any, column: np.ndarray, stride: int) -> None:
    """If a few cells make most of a column's spread, all its samples get that spread."""
    known = column[column == column].astype(np.float64)
    if len(known) < _FEWEST_ROWS_FOR_OUTLIERS:
        return
    low, middle, high = np.quantile(known, [0.025, 0.5, 0.975], method="nearest")
    if known.std() > high - low > 0:
        row = np.nanargmax(abs(column - middle))
        warn(
            f"Column {name!r} of data has {column[row]:g} at row {row * stride}, though 95% of it "
            f"lies from {low:.3g} to {high:.3g}, so its samples will be far too wide. Mend that "
            "cell, or let rj.Table.init choose units that withstand it."
        )


def _advice(part: Units, x: Any, columns: np.ndarray) -> str:
    if isinstance(part, Bernoulli):
        rows = x if isinstance(x, Source) else np.asarray(x).reshape(-1, x.shape[-1])
        cells = rows[:_ROWS_FOR_ADVICE][:, columns]
        if (cells == -1).any() and (abs(cells[cells == cells]) == 1).all():
            return "Values of -1 and 1 are spins: use rj.Spin units, or pass (x + 1) / 2."
    return part.support_advice


def _column_names(units: Units) -> np.ndarray:
    return np.array(names_of_states(units) or range(units.size), object)
