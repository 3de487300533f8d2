"""Working on any layer part by part, or site by site."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rbmjax._core.compiling import jit
from rbmjax.units.concat import Concat
from rbmjax.units.protocol import Units
from rbmjax.units.sharing import Sharing


def each_part(units: Units, *arrays: Any) -> Iterator[tuple[Any, ...]]:
    """Each part that is no `Concat`, with its own columns of these `(..., size)` arrays.

    Its sites have parameters of their own, even if they share them in the layer.
    """
    if isinstance(units, Concat):
        for piece in units.split(*arrays):
            yield from each_part(*piece)
    else:
        yield unshared(units), *arrays


def map_parts(function: Callable[..., Units], units: Units, *arrays: Any) -> Units:
    """The layer with `function(part, *its columns)` in place of each such part."""
    if isinstance(units, Concat):
        return units.replace(parts=[map_parts(function, *piece) for piece in units.split(*arrays)])
    if isinstance(units, Sharing):  # whose parameters stay shared
        return units.with_shared(function(units.shared, *map(units.means, arrays)))
    return function(units, *arrays)


def unshared(units: Units) -> Units:
    """The same distribution, with no parameter that serves several sites."""
    if isinstance(units, Concat):
        return units.replace(parts=[*map(unshared, units.parts)])
    return units.unshared() if isinstance(units, Sharing) else units


def shares_parameters(units: Units) -> bool:
    if isinstance(units, Concat):
        return any(map(shares_parameters, units.parts))
    return isinstance(units, Sharing)


def shared_mean(units: Units, x: Array) -> Array:
    """A `(size,)` array, with each entry the mean over the columns that share its parameters."""
    if not shares_parameters(units):
        return x
    if isinstance(units, Concat):
        return jnp.concatenate([shared_mean(*piece) for piece in units.split(x)])
    assert isinstance(units, Sharing)
    return units.copies(units.means(x))


def count_sites(part: Units) -> int:
    return len(jax.tree.leaves(part)[0])


def site_width(part: Units) -> int:
    return part.size // count_sites(part)


def site_of_each_column(units: Units) -> np.ndarray:
    counts = [(count_sites(part), part.size) for (part,) in each_part(units)]
    widths = np.concatenate([np.full(sites, size // sites) for sites, size in counts])
    return np.repeat(np.arange(len(widths)), widths)


def map_sites(function: Callable[..., Array], part: Units, *arrays: Any, axis: int = -1) -> Array:
    """`function(site, *its columns)` for each site as a layer of its own, along a new `axis`."""
    sites = jax.tree.map(lambda parameter: parameter[:, None], part)
    by_site = [x.reshape(*x.shape[:-1], count_sites(part), -1) for x in arrays]
    return jax.vmap(function, (0, *[-2] * len(arrays)), axis)(sites, *by_site)


@jax.jit
def log_conditional(units: Units, x: Array, field: Array | None = None) -> Array:
    """log p(x | field) = -U(x) + field.x - G(field). By default there is no field."""
    field = jnp.zeros(units.size, x.dtype) if field is None else field
    x = x.astype(field.dtype)
    return jnp.sum(field * x, axis=-1) - units.energy(x) - units.cgf(field)


@jit
def log_marginal(units: Units, x: Array, field: Array, is_counted: Array) -> Array:
    """`log_conditional` of the sites where `is_counted` is True. What the others hold is unread."""

    def of_site(site: Units, x: Array, field: Array, is_counted: Array) -> Array:
        return jnp.where(is_counted[..., 0], log_conditional(site, x, field), 0)

    arrays = jnp.broadcast_arrays(x, field, is_counted)
    terms = (map_sites(of_site, *piece, axis=0) for piece in each_part(units, *arrays))
    return sum(own.sum(axis=0) for own in terms) + _log_jacobian(units, *arrays[::2])


def _log_jacobian(units: Units, x: Array, is_counted: Array) -> Any:
    """What a layer whose states code other values adds to the log-probabilities of its parts."""
    if hasattr(units, "_log_jacobian"):
        return units._log_jacobian(x, is_counted)
    pieces = units.split(x, is_counted) if isinstance(units, Concat) else ()
    return sum(_log_jacobian(*piece) for piece in pieces)


def site_cgfs(units: Units, field: Array) -> Array:
    """G(field) of each site alone. `(..., size)` gives `(..., sites)`."""
    terms = [map_sites(lambda site, x: site.cgf(x), *piece) for piece in each_part(units, field)]
    return jnp.concatenate(terms, axis=-1)


def describe(units: Units) -> str:
    """Such as "3 Gaussian + 2 x 5 Categorical"."""

    def of_part(part: Units) -> str:
        sites = count_sites(part)
        shape = sites if sites == part.size else f"{sites} x {part.size // sites}"
        return f"{shape} {type(part).__name__}"

    return " + ".join(of_part(part) for (part,) in each_part(units))
