"""A layer in which the sites that a symmetry exchanges share their parameters."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from rbmjax._core.constants import Constant
from rbmjax._core.registry import register_units
from rbmjax.units.parts import site_width
from rbmjax.units.protocol import Sites, Units
from rbmjax.units.sharing import Sharing


@register_units
class Orbits(Sharing):
    """`shared` has a site for each orbit. The methods are those of `Units`."""

    shared: Any
    orbits: Constant = struct.field(pytree_node=False, repr=False)  # the one that each site is in

    @classmethod
    def of(cls, units: Any, orbits: np.ndarray) -> Self:
        """With the parameters of each orbit's first site."""
        _, firsts, orbits = np.unique(orbits, return_index=True, return_inverse=True)
        shared = jax.tree.map(lambda x: x[firsts], units).replace(_names=None)
        return cls(shared, Constant(orbits), _names=units._names)

    @property
    def size(self) -> int:
        return len(self.orbits.array) * site_width(self.shared)

    @property
    def sites(self) -> tuple[Sites, ...] | None:
        runs = self.shared.sites
        return runs and (Sites(len(self.orbits.array), runs[0].values),)

    @property
    def support_advice(self) -> str:
        return self.shared.support_advice

    def energy(self, x: Array) -> Array:
        return self.unshared().energy(x)

    def cgf(self, field: Array) -> Array:
        return self.unshared().cgf(field)

    def mean(self, field: Array) -> Array:
        return self.unshared().mean(field)

    def sample(self, key: Array, field: Array) -> Array:
        return self.unshared().sample(key, field)

    def supports(self, x: Any, *, means: bool = False) -> Any:
        return self.unshared().supports(x, means=means)

    def unshared(self) -> Units:
        copies = jax.tree.map(lambda x: x[self.orbits.array], self.shared)
        return copies.replace(_names=self._names)

    def with_shared(self, units: Units) -> Self:
        return self.replace(shared=units)

    def means(self, row: Array) -> Array:
        orbits, by_site = self.orbits.array, jnp.reshape(row, (-1, site_width(self.shared)))
        _, firsts, counts = np.unique(orbits, return_index=True, return_counts=True)
        first = jnp.nan_to_num(by_site[firsts], posinf=0)
        # A row for each orbit, padded past the last site. A scatter would add in no fixed order.
        members = np.full((len(counts), counts.max()), len(orbits))
        members[np.arange(counts.max()) < counts[:, None]] = np.argsort(orbits, kind="stable")
        gaps = jnp.pad(by_site - first[orbits], ((0, 1), (0, 0)))[members]
        return (first + gaps.sum(axis=1) / counts[:, None].astype(gaps.dtype)).ravel()

    def copies(self, values: Array) -> Array:
        return values.reshape(-1, site_width(self.shared))[self.orbits.array].ravel()

    @property
    def _num_copies(self) -> Any:
        return np.bincount(self.orbits.array).repeat(site_width(self.shared)).astype(np.float32)
