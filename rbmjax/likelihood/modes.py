"""AIS from inside each mode, so that no chain has to cross between them.

A group of chains starts from independent units with the means of one mode, and anneals to the
model. Its weights measure whatever it reaches. The groups are combined by multiple importance
sampling (Veach and Guibas 1995): each mode is measured by those that send most chains to it.
"""

import math
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from rbmjax import couplings
from rbmjax._core.compiling import light_jit
from rbmjax._core.hosts import to_host
from rbmjax._core.mesh import shard
from rbmjax._core.random import numpy_generator, split_keys
from rbmjax.kernels.keys import fold_in, split
from rbmjax.likelihood.ais import anneal
from rbmjax.rbm.energies import hidden_field, hidden_mean, visible_field, visible_mean
from rbmjax.rbm.model import RBM, transpose
from rbmjax.sampling.chains import mean_states
from rbmjax.sampling.path import AnnealingPath, hot_end, overdispersed
from rbmjax.units.protocol import Moments
from rbmjax.units.scaling import unit_lengths, variance

NUM_GROUPS, GROUP_SIZE = 40, 32
CHAINS_PER_ROUND = NUM_GROUPS * GROUP_SIZE
_GLOBAL_GROUPS = 2  # the last ones, which follow the path of plain AIS
_STEPS_PER_BLOCK = 20  # the number of blocks is traced, so one program serves every length
_PILOT_FRACTION = 4
_MOST_ROUNDS, _MOST_CELLS = 16, 2**25
_CHAINS_IN_REVERSE = 8
_SCATTERED_CHAINS, _SCATTERING_FIELD, _SETTLING_SWEEPS = 128, 4.0, 25
_ROWS_A_CENTRE = 100  # that it counts as, which keeps a mean of 0 or 1 from being a certainty
_MOST_SEPARATION = 1  # of two groups in one mode, in standard deviations; chance gives 0.25


class Regions(NamedTuple):
    """The Voronoi cells of where a pilot run of each group ended, joined into modes."""

    centres: np.ndarray
    spread: np.ndarray  # of each column, by which distances are measured
    mode_of_group: np.ndarray

    @classmethod
    def around(cls, centres: np.ndarray, spread: np.ndarray, ends: np.ndarray) -> Self:
        """A mode is a set of groups whose `ends` all overlap on the lines between centres."""
        from scipy.cluster.hierarchy import fcluster, linkage

        apart = cls(centres, spread, np.arange(NUM_GROUPS))
        overlaps = apart._overlaps(ends).astype(np.float64)
        along = overlaps - np.einsum("aia->ai", overlaps)[:, :, None]  # the line from a to b
        means, spreads = along.mean(axis=1), along.std(axis=1)
        separations = abs(means + means.T) / (np.minimum(spreads, spreads.T) + 1e-3)
        tree = linkage(np.nan_to_num(separations[np.triu_indices(NUM_GROUPS, 1)]), "complete")
        return apart._replace(mode_of_group=fcluster(tree, _MOST_SEPARATION, "distance") - 1)

    def modes_of(self, v: np.ndarray) -> np.ndarray:
        distances = self._overlaps(self.centres).diagonal() - 2 * self._overlaps(v)
        return self.mode_of_group[distances.argmin(axis=-1)]

    def _overlaps(self, v: np.ndarray) -> np.ndarray:
        origin = self.centres.mean(axis=0)
        return (v - origin) / self.spread @ ((self.centres - origin) / self.spread).T


class Annealed(NamedTuple):
    """The chains' ends, on the host. Arrays have the groups on their first axis."""

    ends: np.ndarray
    log_weights: np.ndarray  # which add up to an estimate of Z
    deviations: np.ndarray  # of each group's own log weights
    starts: np.ndarray  # the means from which the groups began
    votes: np.ndarray  # how much each group counts in each mode
    regions: Regions

    @property
    def v(self) -> np.ndarray:
        return self.ends.reshape(-1, self.ends.shape[-1])

    @property
    def num_rounds(self) -> int:
        return self.ends.shape[1] // GROUP_SIZE

    @property
    def log_z(self) -> float:
        return float(np.logaddexp.reduce(self.log_weights, axis=None))

    @property
    def stderr(self) -> float:
        """Of log Z. The groups' sizes are fixed, so only the spread within them counts."""
        weights = np.exp(self.log_weights - self.log_z)
        return math.sqrt(weights.shape[1] * weights.var(axis=1, ddof=1).sum())

    @property
    def ess(self) -> float:
        return float(1 / np.exp(2 * (self.log_weights - self.log_z)).sum())

    @property
    def truncated(self) -> np.ndarray:
        """The log weights of `v`, capped within each group (Ionides 2008) and then normalised.

        A lone chain with a vast weight would otherwise upset the shares of all the modes.
        """
        totals = np.logaddexp.reduce(self.log_weights, axis=1, keepdims=True)
        capped = np.minimum(self.log_weights, totals - math.log(self.ends.shape[1]) / 2).ravel()
        return capped - np.logaddexp.reduce(capped)

    @property
    def truncated_ess(self) -> float:
        return float(1 / np.exp(2 * self.truncated).sum())


def anneal_in_modes(
    key: Array, rbm: RBM, centres: np.ndarray | None, num_steps: int, num_rounds: int = 1
) -> Annealed:
    """Anneal the first groups from these `centres`, if any, and the others from far from those."""
    scatter_key, pilot_key, key = split_keys(key, 3)
    scattered, spread = map(to_host, _scattered_chains(scatter_key, rbm))
    starts = _with_the_furthest(scattered[:1] if centres is None else centres, scattered, spread)
    starts[-_GLOBAL_GROUPS:] = np.mean(starts if centres is None else centres, axis=0)
    pilot = _anneal_groups(pilot_key, 0, rbm, starts, _count_blocks(num_steps // _PILOT_FRACTION))
    centres = to_host(pilot[2])
    starts[:-_GLOBAL_GROUPS] = centres[:-_GLOBAL_GROUPS]
    rounds = (
        _anneal_groups(key, i, rbm, starts, _count_blocks(num_steps)) for i in range(num_rounds)
    )
    ends, log_weights, _ = (
        np.concatenate([*map(to_host, x)], 1) for x in zip(*rounds, strict=True)
    )
    regions, log_weights = Regions.around(centres, spread, ends), log_weights.astype(np.float64)
    shares, votes = _shares_of_modes(log_weights, regions.modes_of(ends))
    with np.errstate(divide="ignore"):
        combined = log_weights + np.log(shares / ends.shape[1])
    return Annealed(ends, combined, log_weights.std(axis=1), starts, votes, regions)


def reverse_log_prob(
    key: Array, rbm: RBM, forward: Annealed, rows: np.ndarray, num_steps: int
) -> np.ndarray:
    """Reverse AIS of each row's log p, plus its F, which leaves an estimate of -log Z.

    The annealing model picks a group by its weight in `forward`, and then follows its path. A row
    goes back along that of one group, which is drawn from the votes in the row's mode.
    """
    choice_key, step_key = split_keys(key)
    votes = forward.votes[:, forward.regions.modes_of(rows)].T + 1e-30
    chances = votes / votes.sum(axis=1, keepdims=True)
    groups = numpy_generator(choice_key).multinomial(1, chances).argmax(axis=1)
    log_priors = np.logaddexp.reduce(forward.log_weights, axis=1) - forward.log_z
    paths = forward.starts[groups], _is_global(groups)
    log_weights = to_host(_anneal_back(step_key, rbm, rows, *paths, _count_blocks(num_steps)))
    return log_weights + log_priors[groups] - np.log(chances[np.arange(len(rows)), groups])


def most_rounds(rbm: RBM) -> int:
    """Of `anneal_in_modes`, whose ends and their fields must fit on the host."""
    width = max(rbm.visible.size, rbm.hidden.size)
    return min(max(_MOST_CELLS // (CHAINS_PER_ROUND * width), 1), _MOST_ROUNDS)


def _count_blocks(num_steps: int) -> int:
    return max(-(-int(num_steps) // _STEPS_PER_BLOCK), 1)


def _is_global(groups: np.ndarray) -> np.ndarray:
    return groups >= NUM_GROUPS - _GLOBAL_GROUPS


def _with_the_furthest(centres: np.ndarray, others: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """A start for each group: the centres, and then whichever other is furthest from all so far."""
    chosen, nearest = [*centres], np.full(len(others), np.inf)
    for index in range(NUM_GROUPS):
        if index == len(chosen):
            chosen.append(others[np.argmax(nearest)])
        nearest = np.minimum(nearest, np.sum(((others - chosen[index]) / spread) ** 2, axis=1))
    return np.array(chosen, others.dtype)


def _shares_of_modes(log_weights: np.ndarray, modes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each chain, its group's share of the votes in its mode; and the table of votes.

    A group's votes are the square of its count there, as in the power heuristic, and more if its
    weights are even. Each chain is left out of its own share, which would bias the estimate of Z.
    """

    def votes(counts: np.ndarray, variances: np.ndarray) -> np.ndarray:
        return counts**2 / (np.expm1(np.minimum(variances, 50)) + 0.1)

    size = log_weights.shape[1]
    squares = (log_weights - log_weights.mean(axis=1, keepdims=True)) ** 2
    variances = squares.mean(axis=1, keepdims=True)
    without_own = size * (variances - squares / (size - 1)) / (size - 1)
    counts = np.array([np.bincount(own, minlength=NUM_GROUPS) for own in modes])
    table = votes(counts, variances)
    own = votes((np.take_along_axis(counts, modes, 1) - 1) * size / (size - 1), without_own)
    total = own + np.take_along_axis((1 - np.eye(NUM_GROUPS)) @ table, modes, 1)
    return np.divide(own, total, out=np.ones_like(own), where=total > 0), table


@light_jit
def _scattered_chains(key: Array, rbm: RBM) -> tuple[Array, Array]:
    """The means of chains that start far out along random mixtures of the hidden units' weights."""
    mixture_key, start_key, step_key = split(key, 3)
    mixture = jax.random.normal(mixture_key, (_SCATTERED_CHAINS, rbm.hidden.size), rbm.dtype)
    (hot, _), spread = hot_end(rbm), unit_lengths(rbm.visible)
    field = couplings.down(rbm.weights, mixture * unit_lengths(rbm.hidden)) * spread
    size = jnp.sqrt(jnp.mean(field**2, axis=1, keepdims=True)) + 1e-12
    start = hot.sample(start_key, _SCATTERING_FIELD * field / size / unit_lengths(hot))
    return shard((mean_states(step_key, rbm, start, _SETTLING_SWEEPS), spread))


@jax.jit
def _anneal_groups(
    key: Array, number: int, rbm: RBM, starts: Array, num_blocks: int
) -> tuple[Array, Array, Array]:
    """One round: each group's ends, their log weights, and their mean."""

    def group(inputs: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        (start_key, step_key, mean_key), path = inputs[0], _path_from(rbm, *inputs[1:])
        v = path.visible.sample(start_key, jnp.zeros((GROUP_SIZE, rbm.visible.size), rbm.dtype))
        v, log_weights = _follow(step_key, path, v, num_blocks, 0, 1)
        means = visible_mean(rbm, rbm.hidden.sample(mean_key, hidden_field(rbm, v)))
        return v, log_weights + path.first_log_z, means.mean(axis=0)

    keys = split(fold_in(key, number), (NUM_GROUPS, 3))
    return shard(lax.map(group, (keys, starts, _is_global(np.arange(NUM_GROUPS)))))


@jax.jit
def _anneal_back(
    key: Array, rbm: RBM, rows: Array, starts: Array, is_global: Array, num_blocks: int
) -> Array:
    def row(inputs: tuple[Array, Array, Array, Array]) -> Array:
        path, v = (
            _path_from(rbm, *inputs[2:]),
            jnp.tile(inputs[1].astype(rbm.dtype), (_CHAINS_IN_REVERSE, 1)),
        )
        log_weights = _follow(inputs[0], path, v, num_blocks, 1, 0)[1]
        return jax.nn.logsumexp(log_weights, b=1 / len(v)) - path.first_log_z

    return shard(lax.map(row, (split(key, len(rows)), rows, starts, is_global)))


def _path_from(rbm: RBM, mean: Array, is_global: Array) -> AnnealingPath:
    """From visible units with this mean. A local path's hidden units start with its fields."""
    spread = variance(rbm.visible, visible_field(rbm, hidden_mean(rbm, mean)))
    visible = rbm.visible.matched(Moments(mean, spread, jnp.full_like(mean, _ROWS_A_CENTRE)))
    free, local = (
        overdispersed(transpose(rbm), visible),
        rbm.hidden.shifted(hidden_field(rbm, mean)),
    )
    return AnnealingPath(visible, optax.tree.where(is_global, free, local), rbm)


def _follow(
    key: Array, path: AnnealingPath, v: Array, num_blocks: int, first: int, last: int
) -> tuple[Array, Array]:
    """Anneal from one end of the path to the other, slowly near the model."""

    def block(index: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        done = (index + jnp.linspace(0, 1, _STEPS_PER_BLOCK + 1, dtype=v.dtype)) / num_blocks
        ts = 1 - (1 - first - (last - first) * done) ** 2
        ends, log_weights = anneal(fold_in(key, index), path, carry[0], ts.astype(v.dtype))
        return ends, carry[1] + log_weights

    return lax.fori_loop(0, num_blocks, block, (v, jnp.zeros_like(v[:, 0])))
