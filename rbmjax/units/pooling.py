"""Probabilistic max-pooling (Lee, Grosse, Ranganath and Ng 2009)."""

import functools
import itertools
from typing import ClassVar, Self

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
class MaxPooling(OneHotUnits):
    """Blocks of binary units, of which at most one in a block is on: U(x) = -bias.x.

    `bias` has shape `(blocks, units a block)`. A block is a categorical site with one more state,
    all off, whose energy is 0. Its pooled unit is the sum of its units. The methods are those of
    `Units`.
    """

    _fewest_ones = 0
    support_advice: ClassVar[str] = (
        "In a block of MaxPooling units, at most one is 1 and the rest are 0, or all are NaN if it "
        "is missing."
    )

    @classmethod
    def init(cls, blocks: int, block_size: int, *, dtype: DTypeLike = jnp.float32) -> Self:
        """`blocks` blocks, in each of which all states are as likely."""
        check_count("blocks", blocks)
        check_count("block_size", block_size)
        check_layer_fits(int(blocks) * int(block_size), dtype)
        return cls(jnp.zeros((blocks, block_size), dtype))

    @property
    def size(self) -> int:
        check_parameters(self, bias=("blocks", "block_size"))
        return self.bias.size

    @property
    def sites(self) -> tuple[Sites, ...]:
        blocks, block_size = self.bias.shape
        return (Sites(blocks, np.eye(block_size + 1, block_size, -1, dtype=np.int8)),)

    def cgf(self, field: Array) -> Array:
        peak, off, masses = self._masses(field)
        return jnp.sum(peak + jnp.log(sum(masses, off)), axis=-1)

    def mean(self, field: Array) -> Array:
        _, off, masses = self._masses(field)
        return (jnp.stack(masses, axis=-1) / sum(masses, off)[..., None]).reshape(field.shape)

    def sample(self, key: Array, field: Array) -> Array:
        _, off, masses = self._masses(field)
        *ends, total = itertools.accumulate([off, *masses])
        point = total * uniform(key, total.shape, total.dtype)
        chosen = jnp.where(jnp.isnan(total), total, sum(end < point for end in ends))[..., None]
        states = chosen == 1 + jnp.arange(len(masses))
        return jnp.where(jnp.isnan(chosen), chosen, states).reshape(field.shape)

    def matched(self, moments: Moments) -> Self:
        # One row, shared among the states, keeps an unseen one's bias finite.
        mean, count = self._by_site(moments.mean), self._by_site(moments.num_rows)
        share = 1 / ((self.bias.shape[1] + 1) * count) + jnp.finfo(self.bias.dtype).tiny
        off = jnp.maximum(1 - mean.sum(axis=-1, keepdims=True), 0)
        return self.replace(
            bias=jnp.where(count > 0, jnp.log(mean + share) - jnp.log(off + share), 0)
        )

    def _masses(self, field: Array) -> tuple[Array, Array, list[Array]]:
        """The log of a block's highest mass and, over that, the masses of all off and of each unit.

        A list, since a CPU is slow to reduce along an axis as short as a block.
        """
        logits = jnp.unstack(self.bias + self._by_site(field), axis=-1)
        peak = jnp.maximum(functools.reduce(jnp.maximum, logits), 0)
        return peak, jnp.exp(-peak), [jnp.exp(x - peak) for x in logits]
