"""Setting the odds of modes, which the training chains do not cross, to those of the data."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rbmjax._core.compiling import jit, low_effort_jit
from rbmjax._core.hosts import to_host
from rbmjax._core.linalg import precise_matmul
from rbmjax._core.mesh import shard
from rbmjax._core.random import systematic_draws
from rbmjax.kernels.keys import numpy_generator
from rbmjax.likelihood.modes import WeightedStates
from rbmjax.rbm.energies import free_energy, hidden_field
from rbmjax.rbm.model import RBM
from rbmjax.sampling.strata import NUM_REGIONS, Regions, Strata, Tally, regions_of
from rbmjax.training.centering import with_fields
from rbmjax.units.scaling import unit_lengths

_FEWEST_CHAINS = 2  # in a stratum
_RIDGE, _MOST_ITERATIONS = 1e-4, 60
_SMALL_ERROR = 0.01  # nats of log Z
_NEVER = -1e9  # a log weight that keeps sums finite


def rebalance(
    key: Array, rbm: RBM, strata: Strata, annealed: WeightedStates
) -> tuple[RBM, Strata, float]:
    """Join the regions that share a mode, set the modes' odds, and draw the chains anew.

    The last result is the new model's log Z.
    """
    strata = jax.tree.map(to_host, strata)
    regions, tally = strata.regions, strata.tally
    # Evening the weights out tames a noisy anneal, but would bias a good one a little.
    whole = annealed.log_weights - annealed.log_z
    log_weights = whole if annealed.stderr < _SMALL_ERROR else annealed.log_chances
    v, log_weights = annealed.v, np.maximum(log_weights, _NEVER)
    region = to_host(regions_of(regions, v))
    of_region = _joined(annealed, region)
    shares = np.bincount(of_region, tally.weights, NUM_REGIONS) / tally.weights.sum(
        dtype=np.float64
    )
    wanted = _with_shares(log_weights, of_region[region], shares)
    rbm, gains = _most_likely_biases(rbm, regions, v, log_weights, wanted)
    log_z = np.logaddexp.reduce(annealed.log_weights + gains)

    regions, of_chain = regions.moved(tally.weights, tally.offsets), _allot(shares, len(strata.v))
    chains = _draw_chains(key, v, log_weights + gains, regions, of_region == of_chain[:, None])
    # Older batches fade, since a layer's rows change if those below it are training too.
    tally = Tally(tally.weights / 2, np.zeros_like(tally.offsets))
    fresh = strata.replace(
        v=chains, held=chains, regions=regions, of_region=of_region, of_chain=of_chain, tally=tally
    )
    return rbm, jax.tree.map(lambda x, old: x.astype(old.dtype), fresh, strata), float(log_z)


def _joined(annealed: WeightedStates, region: np.ndarray) -> np.ndarray:
    """The stratum of each region: its centre's mode, unless no state of that mode lies in it."""
    modes = annealed.mode_of_anchor
    is_visited = [i in region[annealed.modes == mode] for i, mode in enumerate(modes)]
    return np.unique(np.where(is_visited, modes, -1 - np.arange(NUM_REGIONS)), return_inverse=True)[
        1
    ]


def _with_shares(log_weights: np.ndarray, strata: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Weights that keep their proportions within each stratum, and add up to its share."""
    masses = np.full(NUM_REGIONS, -np.inf)
    np.logaddexp.at(masses, strata, log_weights)
    weights = np.exp(log_weights - masses[strata]) * shares[strata] * (log_weights > _NEVER)
    return weights / weights.sum() if weights.any() else np.exp(log_weights)


def _most_likely_biases(
    rbm: RBM, regions: Regions, v: np.ndarray, log_weights: np.ndarray, wanted: np.ndarray
) -> tuple[RBM, np.ndarray]:
    """The model that best fits its own states at the `wanted` weights, and their gains in log f.

    That is Monte Carlo maximum likelihood (Geyer and Thompson 1992), over the hidden biases and the
    visible ones' parts along the centres. It changes little within a stratum.
    """
    from scipy.optimize import minimize

    inputs = rbm, *_features(rbm, regions, v), log_weights, wanted

    def loss(shifts: np.ndarray) -> tuple[float, np.ndarray]:
        value, slope = map(to_host, _loss_and_slope(shifts, *inputs))
        return float(value), slope.astype(np.float64)

    start, options = np.zeros(NUM_REGIONS + rbm.hidden.size), {"maxfun": _MOST_ITERATIONS}
    best = minimize(loss, start, jac=True, method="L-BFGS-B", options=options)
    rbm, gains = _shifted(best.x, rbm, regions, v)
    return rbm, to_host(gains)


def _directions(regions: Regions) -> tuple[Array, Array]:
    """The centres' mean, and fields of unit length that point from it to each of them."""
    origin = regions.centres.mean(axis=0)
    lines = (regions.centres - origin) / regions.scales
    return origin, lines / regions.scales / (jnp.linalg.norm(lines, axis=1, keepdims=True) + 1e-6)


def _split(shifts: Array, rbm: RBM) -> tuple[Array, Array]:
    """Lengths along the directions, and a field for the hidden units."""
    lengths, hidden = jnp.split(shifts.astype(rbm.dtype), [NUM_REGIONS])
    return lengths, hidden / unit_lengths(rbm.hidden)


@low_effort_jit
def _features(rbm: RBM, regions: Regions, v: Array) -> tuple[Array, Array, Array]:
    (origin, directions), fields = _directions(regions), hidden_field(rbm, v)
    return shard((precise_matmul(v - origin, directions.T), fields, rbm.hidden.cgf(fields)))


@jit  # it runs a thousand times
@jax.value_and_grad
def _loss_and_slope(
    shifts: Array,
    rbm: RBM,
    places: Array,
    fields: Array,
    cgfs: Array,
    log_weights: Array,
    wanted: Array,
) -> Array:
    lengths, hidden = _split(shifts, rbm)
    gains = precise_matmul(places, lengths) + (rbm.hidden.cgf(fields + hidden) - cgfs)
    loss = jax.nn.logsumexp(log_weights + gains) - jnp.sum(wanted * gains)
    return loss + _RIDGE * jnp.sum(shifts**2) / 2


@low_effort_jit
def _shifted(shifts: Array, rbm: RBM, regions: Regions, v: Array) -> tuple[RBM, Array]:
    lengths, hidden = _split(shifts, rbm)
    moved = with_fields(rbm, precise_matmul(lengths, _directions(regions)[1]), hidden)
    return shard((moved, free_energy(rbm, v) - free_energy(moved, v)))


def _allot(shares: np.ndarray, count: int) -> np.ndarray:
    """The stratum of each chain: a few for each that has rows, and the rest by their shares."""
    occupied = np.flatnonzero(shares)
    by_share = systematic_draws(shares, count - _FEWEST_CHAINS * len(occupied), 0.5)
    return np.concatenate([np.repeat(occupied, _FEWEST_CHAINS), by_share])


def _draw_chains(
    key: Array, v: np.ndarray, log_weights: np.ndarray, regions: Regions, may_enter: np.ndarray
) -> np.ndarray:
    """Draw each chain by weight from the states in the regions it may enter, or else a centre."""
    region = np.append(to_host(regions_of(regions, v)), np.arange(NUM_REGIONS))
    log_weights = np.append(log_weights, np.full(NUM_REGIONS, 2 * _NEVER))
    scores = log_weights + numpy_generator(key).gumbel(size=(len(may_enter), len(region)))
    chosen = np.argmax(np.where(may_enter[:, region], scores, -np.inf), axis=1)
    return np.vstack([v, regions.centres])[chosen]
