"""Units that are 0 or 1."""

from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from rbmjax._core.checks import check_count, check_parameters
from rbmjax._core.memory import check_layer_fits
from rbmjax._core.registry import register_units
from rbmjax.kernels.draws import uniform
from rbmjax.kernels.softplus import sum_softplus
from rbmjax.units.linear import LinearUnits
from rbmjax.units.protocol import Moments, Sites


@register_units
class Bernoulli(LinearUnits):
    """Binary units: U(x) = -bias.x, so that p(x = 1 | field) = sigmoid(bias + field).

    `bias` has shape `(size,)`. The methods are those of `Units`.
    """

    support_advice: ClassVar[str] = (
        "Bernoulli units train on values in [0, 1], so divide grey levels by their maximum (255 "
        "for 8-bit images), as the command's --divide-by does. A likelihood needs 0 or 1, so "
        "threshold the values or draw from them. For measurements, use rj.Gaussian units."
    )

    @classmethod
    def init(cls, size: int, *, dtype: DTypeLike = jnp.float32) -> Self:
        """`size` units that are on half the time."""
        check_count("size", size)
        check_layer_fits(size, dtype)
        return cls(jnp.zeros(size, dtype))

    @property
    def size(self) -> int:
        return check_parameters(self, bias=("size",))["size"]

    @property
    def sites(self) -> tuple[Sites, ...]:
        return (Sites(self.size, np.array([[0], [1]])),)

    def cgf(self, field: Array) -> Array:
        return sum_softplus(self.bias + field)

    def mean(self, field: Array) -> Array:
        return jax.nn.sigmoid(self.bias + field)

    def sample(self, key: Array, field: Array) -> Array:
        p = self.mean(field)
        draw = (uniform(key, p.shape, p.dtype, for_coins=True) < p).astype(p.dtype)
        # Left at 0, the draws of a diverged model would pass for samples.
        return jnp.where(jnp.isnan(p), p, draw)

    def matched(self, moments: Moments) -> Self:
        # Half a row of each value keeps a constant column's bias finite.
        half_row = 0.5 / moments.num_rows
        log_odds = jnp.log(moments.mean + half_row) - jnp.log(1 - moments.mean + half_row)
        return self.replace(bias=jnp.where(moments.num_rows > 0, log_odds, 0))

    def supports(self, x: Any, *, means: bool = False) -> Any:
        return (x >= 0) & (x <= 1) if means else (x == 0) | (x == 1)
