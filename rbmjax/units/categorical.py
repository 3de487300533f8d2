"""Sites that each take one of several categories."""

from typing import ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from rbmjax._core.checks import check_count, check_parameters
from rbmjax._core.memory import check_layer_fits
from rbmjax._core.registry import register_units
from rbmjax.kernels.draws import uniform
from rbmjax.units.one_hot import OneHotUnits
from rbmjax.units.protocol import Moments, Sites


@register_units
class Categorical(OneHotUnits):
    """Potts units: U(x) = -bias.x, so that a site's probabilities are softmax(bias + field).

    `bias` has shape `(sites, categories)`, and a state is the sites' one-hots side by side, so
    `size` is sites * categories. The methods are those of `Units`.
    """

    support_advice: ClassVar[str] = (
        "Each categorical site is one-hot: one of its columns is 1 and the rest are 0, or all are "
        "NaN if it is missing. From codes, use np.eye(categories)[codes].reshape(len(codes), -1)."
    )

    @classmethod
    def init(cls, sites: int, categories: int, *, dtype: DTypeLike = jnp.float32) -> Self:
        """`sites` fair dice."""
        check_count("sites", sites)
        check_count("categories", categories)
        check_layer_fits(int(sites) * int(categories), dtype)
        return cls(jnp.zeros((sites, categories), dtype))

    @property
    def size(self) -> int:
        check_parameters(self, bias=("sites", "categories"))
        return self.bias.size

    @property
    def sites(self) -> tuple[Sites, ...]:
        return (Sites(len(self.bias), np.eye(self.bias.shape[1], dtype=np.int8)),)

    def cgf(self, field: Array) -> Array:
        return jax.nn.logsumexp(self._logits(field), axis=-1).sum(axis=-1)

    def mean(self, field: Array) -> Array:
        return jax.nn.softmax(self._logits(field)).reshape(field.shape)

    def sample(self, key: Array, field: Array) -> Array:
        # One draw a site, where the Gumbel trick would take one a category, and two logs.
        logits = self._logits(field)
        ends = jnp.cumsum(jnp.exp(logits - logits.max(axis=-1, keepdims=True)), axis=-1)
        total = ends[..., -1:]
        chosen = jnp.sum(ends < total * uniform(key, total.shape, total.dtype), axis=-1)
        one_hot = jax.nn.one_hot(chosen, ends.shape[-1], dtype=ends.dtype)
        return jnp.where(jnp.isnan(total), total, one_hot).reshape(field.shape)

    def matched(self, moments: Moments) -> Self:
        # One row, shared among the categories, keeps an unseen one's bias finite.
        share = 1 / (self.bias.shape[1] * moments.num_rows)
        logits = jnp.where(moments.num_rows > 0, jnp.log(moments.mean + share), 0)
        return self.replace(bias=self._by_site(logits))

    def _logits(self, field: Array) -> Array:
        return self.bias + self._by_site(field)
