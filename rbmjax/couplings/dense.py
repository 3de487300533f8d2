"""Every visible unit joined to every hidden one."""

from jax import Array
from jax.typing import DTypeLike

from rbmjax.couplings.base import Couplings, Weights


class Dense(Couplings):
    """A bare array as `Couplings`. What it gives back is bare again."""

    values: Array

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    def dense(self) -> Array:
        return self.values

    def scaled(self, visible: Array, hidden: Array) -> Weights:
        return visible[:, None] * self.values * hidden

    def _outer(self, v: Array, h: Array, dtype: DTypeLike | None) -> Weights:
        return super()._outer(v, h, dtype).values

    def _transposed(self) -> Weights:
        return self.values.T
