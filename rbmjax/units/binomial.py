"""Units that count successes in a fixed number of trials."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array
from jax.scipy.special import gammaln
from jax.typing import DTypeLike

from rbmjax._core.checks import check_count, check_parameters
from rbmjax._core.memory import check_layer_fits
from rbmjax._core.registry import register_units
from rbmjax.kernels.draws import uniform
from rbmjax.units.base import UnitsBase
from rbmjax.units.protocol import Moments, Sites

_MOST_COINS = 32  # to toss one by one, which is quicker than rejection sampling


@register_units
class Binomial(UnitsBase):
    """Counts from 0 to `trials`: U(x) = -bias.x - log C(trials, x), as in Teh and Hinton (2001).

    Each trial succeeds with probability sigmoid(bias + field), and `bias` has shape `(size,)`. A
    genotype has two trials. The methods are those of `Units`.
    """

    bias: Array
    trials: int = struct.field(pytree_node=False)

    @classmethod
    def init(cls, size: int, trials: int, *, dtype: DTypeLike = jnp.float32) -> Self:
        """`size` counts of heads, each in `trials` tosses of a fair coin."""
        check_count("size", size)
        check_count("trials", trials)
        check_layer_fits(size, dtype)
        return cls(jnp.zeros(size, dtype), int(trials))

    @property
    def size(self) -> int:
        return check_parameters(self, bias=("size",))["size"]

    @property
    def sites(self) -> tuple[Sites, ...]:
        return (Sites(self.size, np.arange(self.trials + 1)[:, None]),)

    @property
    def support_advice(self) -> str:
        return f"These Binomial units take whole numbers from 0 to their {self.trials} trials."

    def energy(self, x: Array) -> Array:
        x, n = jnp.asarray(x, self.bias.dtype), self.trials
        terms = x * self.bias + gammaln(n + 1.0) - gammaln(x + 1) - gammaln(n - x + 1)
        return -terms.sum(axis=-1)

    def cgf(self, field: Array) -> Array:
        return self.trials * jax.nn.softplus(self.bias + field).sum(axis=-1)

    def mean(self, field: Array) -> Array:
        return self.trials * jax.nn.sigmoid(self.bias + field)

    def sample(self, key: Array, field: Array) -> Array:
        p = jax.nn.sigmoid(self.bias + field)
        if self.trials > _MOST_COINS:
            return jax.random.binomial(key, self.trials, p, dtype=p.dtype)
        heads = jnp.sum(uniform(key, (self.trials, *p.shape), p.dtype) < p, axis=0, dtype=p.dtype)
        return jnp.where(jnp.isnan(p), p, heads)

    def matched(self, moments: Moments) -> Self:
        half = 0.5 / moments.num_rows  # of a trial each way, so that the bias is finite
        log_odds = jnp.log(moments.mean + half) - jnp.log(self.trials - moments.mean + half)
        return self.replace(bias=jnp.where(moments.num_rows > 0, log_odds, 0))

    def shifted(self, field: Array) -> Self:
        return self.replace(bias=self.bias + field)

    def blended(self, other: Self, t: Array) -> Self:
        return self.replace(bias=(1 - t) * self.bias + t * other.bias)

    def supports(self, x: Any, *, means: bool = False) -> Any:
        is_inside = (x >= 0) & (x <= self.trials)
        return is_inside if means else is_inside & (x == x.round())
