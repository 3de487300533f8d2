"""Ordered sites whose distribution may have any shape, point masses included."""

from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from rbmjax._core.checks import check_parameters, check_shape
from rbmjax._core.linalg import precise_matmul
from rbmjax._core.registry import register_units
from rbmjax.kernels.draws import uniform
from rbmjax.units.base import UnitsBase
from rbmjax.units.protocol import Moments

MARGIN = 1e-6  # by which a state in a bin stays off its knots, so that float32 tells them apart
EMPTY = -30.0  # the log mass of a piece that cannot hold a value
_FLAT = 0.05  # a slope below which a series is more accurate than the closed form
_SCALING_ITERATIONS = 30
_ROUNDING = 1e-4


@register_units
class Piecewise(UnitsBase):
    """Piecewise exponential units. A site lies on one of its knots, or in the bin between two.

    Its state is a thermometer code, with a column for each bin: 1 for those below it, a fraction
    for its own, and 0 above. So 2.4 in four bins is [1, 1, 0.4, 0], and a field gives each bin a
    slope of its own. U(x) = -bias.x - log_mass[x's piece], where `bias` has shape `(sites, bins)`
    and `log_mass` has `(sites, 2 * bins + 1)`: a knot's mass, then a bin's density, and so on.
    """

    bias: Array
    log_mass: Array

    sites: ClassVar[None] = None
    support_advice: ClassVar[str] = (
        "A Table codes these columns in its own way. Pass the DataFrame, or table.encode(frame)."
    )

    @property
    def size(self) -> int:
        sizes = check_parameters(self, bias=("sites", "bins"), log_mass=("sites", "pieces"))
        shape = sizes["sites"], 2 * sizes["bins"] + 1
        check_shape("log_mass", self.log_mass, shape, "one for each knot and bin")
        return self.bias.size

    @jax.jit
    def energy(self, x: Array) -> Array:
        x = jnp.asarray(x, self.bias.dtype)
        code = self._by_site(x)
        piece = jnp.sum((code > 0) * 1 + (code >= 1), axis=-1, keepdims=True)
        masses = jnp.where(piece == np.arange(self.log_mass.shape[1]), self.log_mass, 0)
        return -jnp.sum(x * self.bias.ravel(), axis=-1) - masses.sum(axis=(-2, -1))

    @jax.jit
    def cgf(self, field: Array) -> Array:
        knots, bins, log_unit = self._weights(self._slopes(field))
        return jnp.sum(jnp.log(knots.sum(axis=-1) + bins.sum(axis=-1)) + log_unit, axis=-1)

    @jax.jit
    def mean(self, field: Array) -> Array:
        slopes = self._slopes(field)
        knots, bins, _ = self._weights(slopes)
        from_here = _sums_from_each(knots[..., 1:] + bins)
        code = from_here - bins * (1 - _mean_in_bin(slopes))
        return (code / (knots[..., :1] + from_here[..., :1])).reshape(field.shape)

    @jax.jit
    def sample(self, key: Array, field: Array) -> Array:
        slopes = self._slopes(field)
        knots, bins, _ = self._weights(slopes)
        from_here = _sums_from_each(knots[..., 1:] + bins)
        total = knots[..., :1] + from_here[..., :1]
        for_piece, for_place = jnp.split(uniform(key, (*total.shape[:-1], 2), total.dtype), 2, -1)
        last = jnp.sum(from_here > total * for_piece, axis=-1, keepdims=True) - 1  # bin entered

        def in_last(x: Array) -> Array:
            return jnp.take_along_axis(x, jnp.maximum(last, 0), axis=-1, mode="clip")

        is_inside = in_last(from_here - bins) < total * for_piece
        part = jnp.where(is_inside, _quantile_in_bin(in_last(slopes), for_place), 1)
        code = jnp.clip(last - np.arange(bins.shape[-1]) + part, 0, 1)
        return jnp.where(jnp.isnan(total), total, code).reshape(field.shape)

    @jax.jit
    def matched(self, moments: Moments) -> Self:
        """By iterative scaling (Darroch and Ratcliff 1972). The masses stay as they are."""
        zeros, num_rows = jnp.zeros_like(moments.mean), self._by_site(moments.num_rows)[:, :1]

        def near_each_knot(means: Array) -> Array:
            passed = jnp.pad(self._by_site(means), [(0, 0), (1, 1)], constant_values=(1, 0))
            # A fraction of a row keeps the slopes finite beside a knot that has none.
            return jnp.maximum(-jnp.diff(passed), 0) + 0.1 / jnp.clip(num_rows, 1, 1e5)

        def rescale(_: Array, units: Self) -> Self:
            ratios = near_each_knot(moments.mean) / near_each_knot(units.mean(zeros))
            return units.shifted(jnp.where(num_rows > 0, jnp.diff(jnp.log(ratios)), 0).ravel())

        return lax.fori_loop(0, _SCALING_ITERATIONS, rescale, self.replace(bias=0 * self.bias))

    def shifted(self, field: Array) -> Self:
        return self.replace(bias=self._slopes(field))

    def blended(self, other: Self, t: Array) -> Self:
        other = other.replace(_names=self._names)
        return jax.tree.map(lambda ours, theirs: (1 - t) * ours + t * theirs, self, other)

    def sharpened(self, n: int) -> Self:
        return jax.tree.map(lambda parameter: n * parameter, self)

    def supports(self, x: Any, *, means: bool = False) -> Any:
        cells = self._by_site(x)
        before, after = cells[..., :-1], cells[..., 1:]
        in_order = after <= before + _ROUNDING if means else (before == 1) | (after <= 0)
        is_whole = in_order.all(axis=-1) & (abs(cells - 0.5) <= 0.5 + _ROUNDING).all(axis=-1)
        return is_whole.repeat(self.bias.shape[1], axis=-1)

    def _slopes(self, field: Array) -> Array:
        return self.bias + self._by_site(field)

    def _weights(self, slopes: Array) -> tuple[Array, Array, Array]:
        """Each knot's weight, each bin's, and the log of the unit that they are in."""
        count = slopes.shape[-1]
        heights = precise_matmul(slopes, jnp.triu(jnp.ones((count, count + 1), slopes.dtype), 1))
        top = lax.stop_gradient(heights.max(axis=-1, keepdims=True))
        at_knots = jnp.exp(heights - top)
        left, right = at_knots[..., :-1], at_knots[..., 1:]
        is_flat = abs(slopes) < _FLAT
        trapezoid = (left + right) / 2 * (1 - slopes**2 / 12)
        areas = jnp.where(is_flat, trapezoid, (right - left) / jnp.where(is_flat, 1, slopes))
        masses = jnp.exp(jnp.maximum(self.log_mass, 2 * EMPTY))
        return masses[:, ::2] * at_knots, masses[:, 1::2] * areas, top[..., 0]

    def _by_site(self, x: Any) -> Any:
        return x.reshape(*x.shape[:-1], *self.bias.shape)


def _sums_from_each(x: Array) -> Array:
    """Of an entry and all after it. On a CPU a product is far faster than `cumsum`."""
    return precise_matmul(x, jnp.tri(x.shape[-1], dtype=x.dtype))


def _mean_in_bin(slope: Array) -> Array:
    is_flat = abs(slope) < _FLAT
    steep = jnp.where(is_flat, 1, slope)
    return 0.5 + jnp.where(is_flat, slope / 12, 0.5 / jnp.tanh(steep / 2) - 1 / steep)


def _quantile_in_bin(slope: Array, u: Array) -> Array:
    fall = -jnp.maximum(abs(slope), MARGIN)
    t = jnp.log1p(jnp.where(slope > 0, 1 - u, u) * jnp.expm1(fall)) / fall
    return jnp.clip(jnp.where(slope > 0, 1 - t, t), MARGIN, 1 - MARGIN)
