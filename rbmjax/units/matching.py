"""Units that resemble data, and data that resemble units."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from rbmjax._core.compiling import low_effort_jit
from rbmjax.kernels.keys import split
from rbmjax.units.parts import unshared
from rbmjax.units.protocol import Moments, Units

_ROWS_PER_BLOCK = 1024


def parameter_dtype(units: Units) -> jnp.dtype:
    return jnp.result_type(*jax.tree.leaves(units))


def neutral(units: Units) -> Units:
    """Units of the same kind with every parameter zero."""
    return jax.tree.map(jnp.zeros_like, units)


@low_effort_jit
def match(units: Units, data: Array, sample_weight: Array | None = None) -> Units:
    """Independent units with the moments of `data`, of shape `(rows, size)`. NaNs are skipped."""
    return units.matched(moments(units, data, sample_weight))


@jax.jit
def moments(units: Units, data: Array, sample_weight: Array | None = None) -> Moments:
    dtype = parameter_dtype(units)
    weight = jnp.ones(len(data), dtype) if sample_weight is None else sample_weight.astype(dtype)
    if sample_weight is not None and not jnp.issubdtype(sample_weight.dtype, jnp.integer):
        weight = weight / weight.mean()
    block = min(_ROWS_PER_BLOCK, len(data))

    def power_sums(origin: Array) -> Array:
        """The weighted sums of (x - origin)^0, ^1 and ^2, with one block at a time in floats."""

        def add_block(index: Array, sums: Array) -> Array:
            rows = index * block + jnp.arange(block)
            x = data.at[rows].get(mode="clip").astype(dtype)
            w = weight.at[rows].get(mode="fill", fill_value=0)
            w, x = jnp.where(jnp.isnan(x), 0, w[:, None]), jnp.where(jnp.isnan(x), 0, x - origin)
            return sums + jnp.stack([w, w * x, w * x * x]).sum(axis=1)

        return lax.fori_loop(
            0, -(-len(data) // block), add_block, jnp.zeros((3, units.size), dtype)
        )

    count, total, _ = power_sums(jnp.zeros((), dtype))
    divisor = jnp.where(count > 0, count, 1)
    mean = total / divisor
    _, error, squares = power_sums(mean) / divisor
    # The error is the mean's own rounding.
    return resolved_moments(mean + error, squares - error**2, count)


@low_effort_jit
def draw_states(key: Array, units: Units, rows: Array) -> Array:
    """Turn means, such as grey levels, into states by drawing. States and NaNs stay."""
    units, rows = unshared(units), rows.astype(parameter_dtype(units))
    zeros = jnp.zeros_like(rows[0])

    def draw(key: Array, mean: Array) -> Array:
        return units.matched(Moments(mean, zeros, zeros + jnp.inf)).sample(key, zeros)

    draws = jax.vmap(draw)(split(key, len(rows)), rows)
    return jnp.where(units.supports(rows) | jnp.isnan(rows), rows, draws)


def resolved_moments(mean: Array, variance: Array, count: Array) -> Moments:
    """A spread below the rounding of the mean is that of a constant column."""
    is_resolved = jnp.sqrt(variance) > jnp.finfo(mean.dtype).eps * abs(mean)
    return Moments(mean, jnp.where(is_resolved, variance, 0), count)
