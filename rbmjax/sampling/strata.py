"""Stratified sampling for training: chains that each keep to one stratum of the data.

A stratum is a union of Voronoi regions. Within each, the chains weigh as much as the batch's rows,
so the gradient is that of log p(v | stratum), and errors in the strata's odds cannot upset it.
"""

import dataclasses

import jax.numpy as jnp
from flax import struct
from jax import Array, lax

from rbmjax._core.compiling import low_effort_jit
from rbmjax._core.linalg import precise_matmul
from rbmjax._core.mesh import by_chains, shard
from rbmjax.data.batch import Batch
from rbmjax.kernels.draws import categorical, uniform
from rbmjax.kernels.keys import split
from rbmjax.rbm.model import RBM
from rbmjax.sampling.protocol import Sampler
from rbmjax.units.protocol import Units
from rbmjax.units.scaling import binary_scales

NUM_REGIONS = 32  # each centre is an anchor of `likelihood.modes`
_LLOYD_ITERATIONS, _TRIES_FOR_A_CENTRE = 10, 8
# Few distinct rows give twin centres. If rounding chose between those, two programs would put one
# state in two regions, and a cluster's share would go to a region that holds none of the model.
_TIE_BREAK = 1e-3


def _first_least(x: Array) -> Array:
    """Along the last axis. Of several that only rounding parts, it gives the first."""
    return jnp.argmin(x + _TIE_BREAK * jnp.arange(x.shape[-1], dtype=x.dtype), axis=-1)


class Regions(struct.PyTreeNode):
    """The Voronoi regions of some centres, in lengths by which every column varies like a coin."""

    centres: Array
    scales: Array

    def _sharded(self) -> "Regions":
        return self  # not by chain, even if there are as many

    def of(self, v: Array) -> Array:
        """The index of each row's region."""
        origin = self.centres.mean(axis=0)  # or a column with an offset would be rounded away
        centres = (self.centres - origin) / self.scales
        overlaps = precise_matmul((v - origin) / self.scales, centres.T)
        return _first_least(jnp.sum(centres**2, axis=1) - 2 * overlaps)

    def totals(self, v: Array, weight: Array) -> tuple[Array, Array]:
        """In each region, the weight of these rows and their weighted distance from its centre."""
        region = self.of(v)
        members = weight * (region == jnp.arange(len(self.centres))[:, None])
        return members.sum(axis=1), precise_matmul(members, v - self.centres[region])

    def moved(self, weights: Array, offsets: Array) -> "Regions":
        """Each centre at the mean of the rows with these `totals`: a step of Lloyd's algorithm."""
        return self.replace(centres=self.centres + offsets / (weights + (weights == 0))[:, None])


@low_effort_jit
def regions_of(regions: Regions, v: Array) -> Array:
    return shard(regions.of(v))


@low_effort_jit
def find_regions(key: Array, units: Units, rows: Array) -> Regions:
    """By k-means, from the greedy start of k-means++ (Arthur and Vassilvitskii 2007)."""
    scales = binary_scales(units, rows)
    points = (rows - rows.mean(axis=0)) / scales
    squares = jnp.sum(points**2, axis=1)

    def add_centre(nearest: Array, key: Array) -> tuple[Array, Array]:
        tries = categorical(key, jnp.log(nearest + 1e-9), (_TRIES_FOR_A_CENTRE,))
        distances = squares[tries, None] + squares - 2 * precise_matmul(points[tries], points.T)
        distances = jnp.where(distances < _TIE_BREAK, 0, jnp.minimum(distances, nearest))
        best = _first_least(distances.sum(axis=1))
        return distances[best], tries[best]

    def improve(_: Array, regions: Regions) -> Regions:
        return regions.moved(*regions.totals(rows, jnp.ones_like(squares)))

    far = jnp.full_like(squares, 4 * squares.max())
    _, chosen = lax.scan(add_centre, far, split(key, NUM_REGIONS))
    return lax.fori_loop(0, _LLOYD_ITERATIONS, improve, Regions(rows[chosen], scales))


class Tally(struct.PyTreeNode):
    """The `Regions.totals` of the batches so far."""

    weights: Array
    offsets: Array

    def _sharded(self) -> "Tally":
        return self


class Strata(struct.PyTreeNode):
    """The state of `Stratified`."""

    v: Array  # where the last step ended, even if it left its stratum
    held: Array  # where the next starts
    regions: Regions
    of_region: Array  # the stratum of each
    of_chain: Array
    tally: Tally

    _sharded = by_chains

    def of(self, v: Array) -> Array:
        return self.of_region[self.regions.of(v)]

    def matched_to(self, batch: Batch) -> tuple["Strata", Array]:
        """The state once it has counted this batch, and the weight of each chain against it."""
        weights, offsets = self.regions.totals(batch.values, batch.weight)
        own = self.of_chain[:, None]
        share, count = jnp.sum(weights * (own == self.of_region), 1), jnp.sum(own == own.T, 1)
        tally = Tally(self.tally.weights + weights, self.tally.offsets + offsets)
        return self.replace(tally=tally), share / count


@dataclasses.dataclass(frozen=True)
class Stratified:
    """`inner`, which must be reversible, with every step that leaves a stratum rejected.

    The gradient still sees a rejected step. As in CD, that holds up a cluster that the model has
    yet to make a mode of, and it changes nothing once the strata have the data's odds.
    """

    inner: Sampler
    num_chains: int

    @property
    def compute_dtype(self) -> jnp.dtype | None:
        return getattr(self.inner, "compute_dtype", None)

    def init(self, key: Array, rbm: RBM, v: Array) -> Strata:
        """Cut these rows into regions, each a stratum of its own, and start chains in them all."""
        region_key, row_key = split(key)
        v = v.astype(rbm.dtype)
        regions = find_regions(region_key, rbm.visible, v)
        is_inside = regions.of(v) == jnp.arange(self.num_chains)[:, None] % NUM_REGIONS
        # A draw for each row would fuse into a loop that XLA takes minutes to compile.
        ends = jnp.cumsum(is_inside | ~is_inside.any(axis=1, keepdims=True), axis=1)
        chosen = jnp.sum(ends < ends[:, -1:] * uniform(row_key, (len(ends), 1), v.dtype), axis=1)
        tally = Tally(*regions.totals(v, jnp.full(len(v), 1 / len(v), v.dtype)))
        of_region = jnp.arange(NUM_REGIONS, dtype=jnp.int32)
        return Strata(
            v[chosen], v[chosen], regions, of_region, of_region[regions.of(v[chosen])], tally
        )

    def step(
        self, key: Array, rbm: RBM, state: Strata, *, clamp: Array | None = None
    ) -> tuple[Strata, dict[str, Array]]:
        moved = self.inner.step(key, rbm, self.inner.init(key, rbm, state.held), clamp=clamp)[0].v
        stays = state.of(moved) == state.of_chain
        return state.replace(v=moved, held=jnp.where(stays[:, None], moved, state.held)), {}
