"""Double rectified linear units: a Gaussian's half on each side of a kink."""

import math
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import erfc, ndtri
from jax.typing import DTypeLike

from rbmjax._core.checks import check_parameters
from rbmjax._core.registry import register_units
from rbmjax.kernels.draws import uniform
from rbmjax.units.base import UnitsBase
from rbmjax.units.gaussian import Gaussian
from rbmjax.units.protocol import Moments

_MOST_SKEW = 3.0  # so that a floor under the scale is one under both sides
_TAIL = 4.0  # standard deviations past which a continued fraction takes over from erfc


@register_units
class DReLU(UnitsBase):
    """Real units that can be sparse, lopsided or bimodal (Tubiana, Cocco and Monasson 2019).

    U(x) = g d^2 / 2 - t d, where d = x - kink, with its own g and t on each side of the kink:

        below:  g = exp(-2 (log_scale - skew)),  t = slope - gap
        above:  g = exp(-2 (log_scale + skew)),  t = slope + gap

    A positive gap makes two modes, and a negative one a peak at the kink. `skew` counts up to 3
    either way. Each array has shape `(size,)`. The methods are those of `Units` and `RealUnits`.
    """

    kink: Array
    log_scale: Array
    skew: Array
    slope: Array
    gap: Array

    sites: ClassVar[None] = None
    support_advice: ClassVar[str] = "DReLU units take any finite number."

    @classmethod
    def init(cls, size: int, *, dtype: DTypeLike = jnp.float32) -> Self:
        """`size` standard normal units."""
        return cls._like(Gaussian.init(size, dtype=dtype))

    @property
    def size(self) -> int:
        names = ("kink", "log_scale", "skew", "slope", "gap")
        return check_parameters(self, **dict.fromkeys(names, ("size",)))["size"]

    def energy(self, x: Array) -> Array:
        d = x - self.kink
        scale = jnp.exp(jnp.where(d < 0, *self._log_scales))
        return jnp.sum((d / scale) ** 2 / 2 - self.slope * d - self.gap * abs(d), axis=-1)

    def cgf(self, field: Array) -> Array:
        log_masses, _, _ = self._halves(field)
        return jnp.sum(self.kink * field + jnp.logaddexp(*log_masses), axis=-1)

    def mean(self, field: Array) -> Array:
        log_masses, scales, pulls = self._halves(field)
        return self.kink + jnp.sum(jax.nn.softmax(log_masses, 0) * scales * _half(pulls)[1], 0)

    def sample(self, key: Array, field: Array) -> Array:
        (below, above), scales, pulls = self._halves(field)
        for_side, for_depth = uniform(key, pulls.shape, pulls.dtype)
        is_below = for_side < jax.nn.sigmoid(below - above)
        depth = _half_quantile(jnp.where(is_below, pulls[0], pulls[1]), 1 - for_depth)
        return self.kink + jnp.where(is_below, scales[0], scales[1]) * depth

    def matched(self, moments: Moments) -> Self:
        return self._like(Gaussian(self.kink, self.log_scale).matched(moments))

    def shifted(self, field: Array) -> Self:
        return self.replace(slope=self.slope + field)

    def blended(self, other: Self, t: Array) -> Self:
        # The kink slides, since a sum of energies with two kinks is not of this type.
        other = other.replace(_names=self._names)
        blend = jax.tree.map(lambda ours, theirs: ours + t * (theirs - ours), self, other)
        below, above = (
            Gaussian(self.kink, ours).blended(Gaussian(self.kink, theirs), t).log_scale
            for ours, theirs in zip(self._log_scales, other._log_scales, strict=True)
        )
        return blend.replace(log_scale=(above + below) / 2, skew=(above - below) / 2)

    def sharpened(self, n: int) -> Self:
        log_scale = self.log_scale - math.log(n) / 2
        return self.replace(log_scale=log_scale, slope=n * self.slope, gap=n * self.gap)

    def rescaled(self, origin: Array, spread: Array) -> Self:
        return self.replace(
            kink=origin + spread * self.kink,
            log_scale=self.log_scale + jnp.log(spread),
            slope=self.slope / spread,
            gap=self.gap / spread,
        )

    def supports(self, x: Any, *, means: bool = False) -> Any:
        return abs(x) < math.inf

    @classmethod
    def _like(cls, normal: Gaussian) -> Self:
        return cls(normal.loc, normal.log_scale, *jnp.zeros((3, normal.size), normal.loc.dtype))

    @property
    def _log_scales(self) -> tuple[Array, Array]:
        skew = jnp.clip(self.skew, -_MOST_SKEW, _MOST_SKEW)
        return self.log_scale - skew, self.log_scale + skew

    def _halves(self, field: Array) -> tuple[Array, Array, Array]:
        """Each side's log mass, signed scale and pull away from the kink, on a new first axis."""
        slopes = jnp.stack([self.slope + field - self.gap, self.slope + field + self.gap])
        below, above = (jnp.broadcast_to(x, slopes.shape[1:]) for x in self._log_scales)
        scales = jnp.stack([-jnp.exp(below), jnp.exp(above)])
        pulls = scales * slopes
        return jnp.stack([below, above]) + _half(pulls)[0], scales, pulls


def _half(pull: Array) -> tuple[Array, Array]:
    """The log of the integral of exp(pull y - y^2 / 2) over y > 0, and the mean of y."""
    # Each branch gets a value that is safe for it, or the other's gradient would be NaN.
    is_tail = pull < -_TAIL
    near, far = jnp.where(is_tail, 0, pull), jnp.where(is_tail, -pull, _TAIL)
    log_mass = near**2 / 2 + jnp.log(math.sqrt(math.pi / 2) * erfc(-near / math.sqrt(2)))
    mean = _tail_mean(far)
    return (
        jnp.where(is_tail, -jnp.log(far + mean), log_mass),
        jnp.where(is_tail, mean, near + jnp.exp(-log_mass)),
    )


def _tail_mean(cut: Array) -> Array:
    """How far a normal lies past a distant cut, on average: 1 / (cut + 2 / (cut + 3 / ...))."""
    denominator = cut
    for k in range(36 if cut.dtype == jnp.float64 else 10, 1, -1):
        denominator = cut + k / denominator
    return 1 / denominator


def _half_quantile(pull: Array, beyond: Array) -> Array:
    """The y past which lies the share `beyond` of that integral."""
    near, cut = jnp.maximum(pull, -_TAIL), jnp.maximum(-pull, _TAIL)
    by_inversion = near - ndtri(beyond * erfc(-near / math.sqrt(2)) / 2)
    # In the tail that underflows, so solve for the log of the share by Newton's method.
    drop = -jnp.log(beyond)
    y = 2 * drop / (cut + jnp.sqrt(cut**2 + 2 * drop))
    first_hazard = cut + _tail_mean(cut)
    for _ in range(3 if cut.dtype == jnp.float64 else 2):
        hazard = cut + y + _tail_mean(cut + y)
        y -= (y * (cut + y / 2) + jnp.log(hazard / first_hazard) - drop) / hazard
    return jnp.maximum(jnp.where(pull < -_TAIL, y, by_inversion), 0)
