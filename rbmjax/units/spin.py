"""Units that are -1 or 1."""

from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from rbmjax._core.checks import check_parameters
from rbmjax._core.registry import register_units
from rbmjax.units.bernoulli import Bernoulli
from rbmjax.units.linear import LinearUnits
from rbmjax.units.protocol import Moments, Sites


@register_units
class Spin(LinearUnits):
    """Ising spins: U(x) = -bias.x, so that E[x | field] = tanh(bias + field).

    `bias` has shape `(size,)`. The methods are those of `Units`.
    """

    support_advice: ClassVar[str] = "A spin is -1 or 1. For data that are 0 or 1, pass 2 * x - 1."

    @classmethod
    def init(cls, size: int, *, dtype: DTypeLike = jnp.float32) -> Self:
        """`size` spins with no bias."""
        return cls(Bernoulli.init(size, dtype=dtype).bias)

    @property
    def size(self) -> int:
        return check_parameters(self, bias=("size",))["size"]

    @property
    def sites(self) -> tuple[Sites, ...]:
        return (Sites(self.size, np.array([[-1], [1]])),)

    def cgf(self, field: Array) -> Array:
        return self._as_bernoulli.cgf(2 * field) - jnp.sum(self.bias + field, axis=-1)

    def mean(self, field: Array) -> Array:
        return jnp.tanh(self.bias + field)

    def sample(self, key: Array, field: Array) -> Array:
        return 2 * self._as_bernoulli.sample(key, 2 * field) - 1

    def matched(self, moments: Moments) -> Self:
        binary = self._as_bernoulli.matched(moments._replace(mean=(moments.mean + 1) / 2))
        return self.replace(bias=binary.bias / 2)

    def supports(self, x: Any, *, means: bool = False) -> Any:
        return abs(x) == 1  # no means, or data that are 0 or 1 would pass

    @property
    def _as_bernoulli(self) -> Bernoulli:
        """The units that are 1 where the spins are."""
        return Bernoulli(2 * self.bias)
