"""Trajectory tempering, on a ladder of the model's own snapshots from training."""

from types import EllipsisType

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array, lax
from jax.typing import ArrayLike

from rbmjax import couplings
from rbmjax._core.checks import check_count
from rbmjax._core.memory import check_steps_fit
from rbmjax.data.arguments import CellMask, VisibleStates, compiled
from rbmjax.kernels.keys import split
from rbmjax.rbm.energies import hidden_mean
from rbmjax.rbm.model import RBM
from rbmjax.sampling.exchange import Replicas, compare, exchange
from rbmjax.sampling.ladder import Ladder, check_ladder, snapshot_rungs, with_last_rung
from rbmjax.sampling.path import AnnealingPath, uncoupled_log_partition
from rbmjax.sampling.protocol import Sampler
from rbmjax.units.scaling import binary_scales

_NUM_REPLICAS = 16
_LEAST_SWAP_RATE = 0.3
_LEAN = 0.5  # over the width, which bounds the variance along a line, so that it is stable
_LEAST_GAIN = 0.5  # nats; so that noise moves no rung
_SETTLING_STEPS = 1500
_MEMORY = 50  # steps behind a rung's log Z, and between looks at the gaps


def trajectory_tempering(
    *, num_replicas: int | None = None, num_sweeps: int = 1, ladder: Ladder | EllipsisType = ...
) -> Sampler:
    """Parallel tempering on a model's own snapshots (Bereux et al. 2025).

    Every snapshot was fitted to the same clusters, so states cross between clusters that a ladder
    of temperatures keeps apart. Give it to `pcd` at the start of training. When the model swaps
    with its last snapshot less than 30% of the time, a new one is kept, in place of the rung that
    is missed least. Spare rungs become blends that fill the widest gaps, and all lean towards the
    model's means. Afterwards, `trajectory_tempering(ladder=history.ladder)` samples the model.

    The blends are there because training pushes the model away from its own chains, which flatters
    the top swap rate. The leaning is there because a rung that lacks a cluster blocks it. Chains
    can need ten round trips to forget their start, so ask `check_chains`.

    A step reports what `parallel_tempering` does and, without a clamp, the model's `log_z`. That
    lags while the model changes, so report the figure from `evaluate`.

    Args:
        num_replicas: Rungs, the model among them; by default 16.
        num_sweeps: Gibbs sweeps a step.
        ladder: Rungs to use as they are. None is added or changed.

    Returns:
        A `Sampler`.

    Examples:
        >>> trainer = rj.pcd(optax.adam(0.01), sampler=rj.trajectory_tempering(num_replicas=3))
        >>> rbm = rj.init_rbm(key, 3, 2)
        >>> rbm, history = rj.train(key, rbm, np.eye(3), trainer=trainer, num_steps=9, batch_size=3)
        >>> history.ladder.log_z.shape
        (3,)
    """
    check_steps_fit("num_sweeps", num_sweeps)
    if ladder is ...:  # not None, which is the history.ladder of a run that kept none
        num_replicas = _NUM_REPLICAS if num_replicas is None else num_replicas
        check_count("num_replicas", num_replicas, least=3)
        return _TrajectoryTempering(None, num_replicas, num_sweeps)
    check_ladder(ladder)
    if num_replicas is not None:
        raise ValueError("A ladder sets the number of replicas, so leave num_replicas out.")
    return _TrajectoryTempering(ladder, len(ladder.steps), num_sweeps)


def builds_a_ladder(sampler: object) -> bool:
    return isinstance(sampler, _TrajectoryTempering) and sampler.ladder is None


def ladder_under(key: Array, rbm: RBM, samples: ArrayLike) -> Ladder:
    """For a model that was trained without one: the rungs settle while the model stands still."""
    with jax.core.eval_context():  # a history may first be asked for it inside a user's jit
        return _settled_ladder(key, rbm, samples)


@jax.jit
def _settled_ladder(key: Array, rbm: RBM, samples: Array) -> Ladder:
    sampler = trajectory_tempering()

    def step(state: _TrajectoryState, key: Array) -> tuple[_TrajectoryState, None]:
        return sampler.step(key, rbm, state)[0], None

    keys = split(key, _SETTLING_STEPS)
    return lax.scan(step, sampler.init(key, rbm, samples), keys)[0].ladder


class _TrajectoryState(struct.PyTreeNode):
    ladder: Ladder  # its last rung is a slot for the model
    replicas: Replicas

    @property
    def v(self) -> Array:
        return self.replicas.v


class _TrajectoryTempering(struct.PyTreeNode, eq=False):
    ladder: Ladder | None
    num_replicas: int = struct.field(pytree_node=False)
    num_sweeps: int = struct.field(pytree_node=False)

    @compiled()
    def init(self, key: Array, rbm: RBM, v: VisibleStates) -> _TrajectoryState:
        replicas = Replicas.start(rbm, v, self.num_replicas)
        if self.ladder is None:
            return _TrajectoryState(_first_ladder(rbm, replicas.v, self.num_replicas), replicas)
        check_ladder(self.ladder, rbm)
        return _TrajectoryState(with_last_rung(self.ladder, rbm), replicas)

    @compiled()
    def step(
        self, key: Array, rbm: RBM, state: _TrajectoryState, *, clamp: CellMask = None
    ) -> tuple[_TrajectoryState, dict[str, Array]]:
        ladder = with_last_rung(state.ladder, rbm)
        replicas, comparison, info = exchange(
            key, snapshot_rungs(ladder), state.replicas, self.num_sweeps, clamp
        )
        if clamp is None:
            log_z = uncoupled_log_partition(ladder.rung(0))
            log_z += jnp.cumulative_sum(comparison.log_z_ratios, include_initial=True)
            rate = jnp.maximum(1 / replicas.num_steps, 1 / _MEMORY).astype(log_z.dtype)
            mean = ladder.log_z + rate * (log_z - ladder.log_z)
            info["log_z"] = mean[-2] + log_z[-1] - log_z[-2]
            ladder = ladder.replace(log_z=mean.at[-1].set(info["log_z"]))
        if self.ladder is not None:
            return _TrajectoryState(ladder, replicas), info
        ladder = ladder.replace(
            rbms=_leaning_to_model(ladder, replicas.states),
            steps=ladder.steps.at[-1].set(replicas.num_steps),
        )
        has_moved_on = info["swap_rates"][-1] < _LEAST_SWAP_RATE
        is_due = has_moved_on | (replicas.num_steps % _MEMORY == 0)
        state = _TrajectoryState(ladder, replicas)
        return lax.cond(is_due, lambda: _rearranged(state, has_moved_on), lambda: state), info


def _first_ladder(rbm: RBM, v: Array, num_rungs: int) -> Ladder:
    """Weights that fade to zero about the means of `v`. A new model's rungs hardly differ."""
    visible = rbm.visible.shifted(couplings.down(rbm.weights, hidden_mean(rbm, v).mean(axis=0)))
    hidden = rbm.hidden.shifted(couplings.up(rbm.weights, v.mean(axis=0)))
    t = jnp.linspace(0, 1, num_rungs, dtype=v.dtype)
    rbms = jax.vmap(AnnealingPath(visible, hidden, rbm).rbm_at)(t)
    return Ladder(rbms, jnp.zeros(num_rungs, jnp.int32), jnp.zeros_like(t))


def _leaning_to_model(ladder: Ladder, states: Array) -> RBM:
    """Nudge each rung's visible means towards the model's.

    A snapshot freezes a passing error in the clusters' weights, and no state of a cluster gets
    past a rung that lacks it. So small a step acts on little but the lines between clusters.
    """
    rbms, means = ladder.rbms, states.mean(axis=1)
    lengths = binary_scales(ladder.rung(-1).visible, states.reshape(-1, means.shape[1]))
    fields = _LEAN * (means[-1] - means) / means.shape[1] / lengths**2
    return rbms.replace(visible=jax.vmap(lambda units, x: units.shifted(x))(rbms.visible, fields))


def _rearranged(state: _TrajectoryState, keeps_snapshot: Array) -> _TrajectoryState:
    """Move the rung that is missed least: up to the model, or else into the widest gap.

    The aim is a small sum of the divergences between neighbours. Halving a gap halves its share.
    """
    rungs, states = snapshot_rungs(state.ladder), state.replicas.states
    gaps, skips = (compare(rungs, states, distance)[0].divergences for distance in (1, 2))
    losses = skips - gaps[:-1] - gaps[1:]
    places = jnp.arange(len(states), dtype=gaps.dtype)
    gap = jnp.argmax(gaps)
    place = jnp.where(keeps_snapshot, places[-1], gap + 0.5)
    losses = jnp.where(abs(places[1:-1] - place) < 1, jnp.inf, losses)  # spare the gap's own ends
    is_worth_it = keeps_snapshot | (losses.min() + _LEAST_GAIN < gaps[gap] / 2)
    moved = jnp.sort(places.at[1 + jnp.argmin(losses)].set(place))
    return _at_places(state, jnp.where(is_worth_it, moved, places))


def _at_places(state: _TrajectoryState, places: Array) -> _TrajectoryState:
    """The rungs with these indices, where a fraction stands for a blend of two neighbours."""
    below, above, t = jnp.floor(places).astype(int), jnp.ceil(places).astype(int), places % 1
    lower, upper = (jax.tree.map(lambda x, i=i: x[i], state.ladder) for i in (below, above))

    def blend(lower: RBM, upper: RBM, t: Array) -> RBM:
        visible, hidden = AnnealingPath(lower.visible, lower.hidden, upper).units_at(t)
        return RBM(visible, hidden, couplings.blend(lower.weights, upper.weights, t))

    ladder = Ladder(
        jax.vmap(blend)(lower.rbms, upper.rbms, t),
        (lower.steps + upper.steps) // 2,
        (lower.log_z + upper.log_z) / 2,
    )
    states, from_hot_end = state.replicas.states[below], state.replicas.from_hot_end[below]
    return _TrajectoryState(
        ladder, state.replicas.replace(states=states, from_hot_end=from_hot_end)
    )
