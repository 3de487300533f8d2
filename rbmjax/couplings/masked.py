"""Weights between chosen pairs of units, and exactly 0 between all others."""

import base64
import functools
import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from rbmjax._core.registry import register_type
from rbmjax.couplings.dense import Dense
from rbmjax.couplings.protocol import Weights


@register_type
class Masked(Dense):
    """The mask is static text, so optimisers and gradients see only `values`."""

    packed_mask: str = struct.field(pytree_node=False, repr=False)  # base64 of its bits, by row

    @property
    def mask(self) -> np.ndarray:
        return _unpacked(self.packed_mask, *self.shape[-2:])

    def transposed(self) -> Weights:
        return Masked(self.values.T, _packed(self.mask.T))

    def dense(self) -> Array:
        return jnp.where(self.mask, self.values, 0)

    def like(self, matrix: Array) -> Weights:
        return self.replace(values=jnp.where(self.mask, matrix, 0))

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.asarray(self.dense(), dtype)


def masked(matrix: Array, mask: np.ndarray) -> Weights:
    """The matrix with weights only where `mask` is True: a bare array if that is everywhere."""
    return matrix if mask.all() else Masked(matrix, _packed(mask)).like(matrix)


def _packed(mask: np.ndarray) -> str:
    return base64.b64encode(np.packbits(mask).tobytes()).decode()


@functools.lru_cache(maxsize=32)
def _unpacked(text: str, num_visible: int, num_hidden: int) -> np.ndarray:
    bits = np.unpackbits(np.frombuffer(base64.b64decode(text), np.uint8))
    if len(bits) // 8 != math.ceil(num_visible * num_hidden / 8):
        raise ValueError(f"The mask does not fit weights of shape {num_visible, num_hidden}.")
    return bits[: num_visible * num_hidden].reshape(num_visible, num_hidden).astype(bool)
