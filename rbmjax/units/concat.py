"""Several types of units side by side in one layer."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from rbmjax._core.registry import register_units
from rbmjax.kernels.keys import split
from rbmjax.units.base import UnitsBase
from rbmjax.units.bernoulli import Bernoulli
from rbmjax.units.protocol import Moments, Sites, Units


@register_units
class Concat(UnitsBase):
    """A layer with the columns of its `parts`, in order. The methods are those of `Units`."""

    parts: Sequence[Units]

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.parts, list):  # a model file gives back a tuple, and the two must agree
            object.__setattr__(self, "parts", tuple(self.parts))

    @property
    def size(self) -> int:
        parts = self.parts if isinstance(self.parts, tuple) else ()
        if not parts or not all(hasattr(part, "cgf") for part in parts):
            raise TypeError(
                "parts must be a tuple of one or more units, as in "
                "rj.Concat((rj.Gaussian.init(3), rj.Bernoulli.init(2)))."
            )
        return sum(part.size for part in parts)

    @property
    def sites(self) -> tuple[Sites, ...] | None:
        runs = [part.sites for part in self.parts]
        return None if None in runs else tuple(itertools.chain(*filter(None, runs)))

    @property
    def support_advice(self) -> str:
        return " ".join(dict.fromkeys(part.support_advice for part in self.parts))

    def energy(self, x: Array) -> Array:
        return jnp.asarray(sum(part.energy(own) for part, own in self.split(x)))

    def cgf(self, field: Array) -> Array:
        return jnp.asarray(sum(part.cgf(own) for part, own in self.split(field)))

    def mean(self, field: Array) -> Array:
        return jnp.concatenate([part.mean(own) for part, own in self.split(field)], axis=-1)

    def sample(self, key: Array, field: Array) -> Array:
        pieces = zip(split(key, len(self.parts)), self.split(field), strict=True)
        return jnp.concatenate([part.sample(key, own) for key, (part, own) in pieces], axis=-1)

    def matched(self, moments: Moments) -> Self:
        pieces = self.split(*moments)
        return self.replace(parts=[part.matched(Moments(*own)) for part, *own in pieces])

    def shifted(self, field: Array) -> Self:
        return self.replace(parts=[part.shifted(own) for part, own in self.split(field)])

    def blended(self, other: Self, t: Array) -> Self:
        pairs = zip(self.parts, other.parts, strict=True)
        return self.replace(parts=[ours.blended(theirs, t) for ours, theirs in pairs])

    def supports(self, x: Any, *, means: bool = False) -> Any:
        pieces = [part.supports(own, means=means) for part, own in self.split(x)]
        return (np if isinstance(x, np.ndarray) else jnp).concatenate(pieces, axis=-1)

    def split(self, *arrays: Any) -> Iterator[tuple[Any, ...]]:
        """Each part, with its own columns of these `(..., size)` arrays."""
        start = 0
        for part in self.parts:
            yield part, *(x[..., start : start + part.size] for x in arrays)
            start += part.size


def join(parts: Sequence[Units]) -> Units:
    """These units side by side, in a `Concat` only if they need one."""
    binary = [part.bias for part in parts if type(part) is Bernoulli]
    if len(binary) == len(parts):
        return Bernoulli(jnp.concatenate(binary))
    return parts[0] if len(parts) == 1 else Concat(tuple(parts))
