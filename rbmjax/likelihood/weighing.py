"""Rounds of annealing, for as long as a question needs them.

A search finds the first starts, and each round finds better ones for the next. While the weights
spread too far, the anneal grows threefold. After that, rounds of one length add up.
"""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from rbmjax._core.mesh import by_rows
from rbmjax.kernels.keys import fold_in, split
from rbmjax.likelihood.annealer import Length, anneal_groups, log_q_of_each, reverse_gap
from rbmjax.likelihood.question import Answer, Limits, Question
from rbmjax.likelihood.regrouping import need_own_starts, regrouped
from rbmjax.likelihood.starts import Starts, first_starts, search
from rbmjax.likelihood.tally import Tally
from rbmjax.rbm.target import Target

FEWEST_EFFECTIVE_CHAINS = 32  # behind a figure that reverse AIS has checked
MOST_DRIFT = 0.1  # nats
_MOST_SPREAD = 0.25  # the variance of the log weights
_LENGTHENING, _MOST_ROUNDS = 3, 64
_FEWEST_CHAINS, _USUAL_CHAINS, _MOST_CHAINS = 8, 128, 2048
_MOST_GROUPS, _SMALLEST_GROUP = 32, 4
_SWEEPS_FOR_A_CHAIN = 80  # that a row must afford before it gets one more
_SWEEPS_FOR_LONG_BLOCKS = 50_000
_DECORRELATION = 4  # times the length of an anneal that was long enough


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class RoundShape:
    """How many chains a round has, and how many steps they take at a time."""

    num_groups: int
    group_size: int
    steps_per_block: int

    @classmethod
    def of(cls, question: Question, spare_sweeps: float) -> Self:
        sweeps = max(question.num_sweeps, spare_sweeps)
        block = 5 if sweeps < _SWEEPS_FOR_LONG_BLOCKS else 10 if question.num_steps < 1000 else 25
        chains: float = min(max(question.enough_chains, _USUAL_CHAINS), _MOST_CHAINS)
        if question.has_few_modes:
            chains = min(sweeps // _SWEEPS_FOR_A_CHAIN, _USUAL_CHAINS)
        chains = max(int(question.num_chains or chains), _FEWEST_CHAINS)
        groups = min(chains // _SMALLEST_GROUP, _MOST_GROUPS)
        return cls(groups, -(-chains // groups), min(block, question.num_steps))

    @property
    def num_chains(self) -> int:
        return self.num_groups * self.group_size


class _Progress(NamedTuple):
    key: Array
    starts: Starts
    num_blocks: Array
    spent: Array  # in blocks, by each chain
    tally: Tally  # of the rounds of this length
    shorter: Array  # the log Z of the length before, and its variance
    drift: Array
    gap: Array  # and its error
    is_long_enough: Array
    is_done: Array


def weigh(
    key: Array,
    target: Target,
    limits: Limits,
    round_shape: RoundShape,
    pool: Array,
    *,
    num_draws: int,
    values_of: Callable[[Array, Array, Array], Array],
    scales: Array,
    spare_sweeps: Array | float,
    anchors: Array | None = None,
    is_trial: Array | None = None,
) -> Answer:
    """The answer for one target, whose draws are states.

    Args:
        key: A random key.
        target: The distribution.
        limits: When to stop.
        round_shape: The groups and chains of a round.
        pool: Visible states of `target.undirected`, from which to search for modes.
        num_draws: Of states.
        values_of: From a key, states and the means of their rows to what is averaged.
        scales: Of those values, for `limits.mean_error`.
        spare_sweeps: This row's part of the spare work.
        anchors: States that should be typical of the target, from which reverse AIS checks it.
        is_trial: In a block of rows under `vmap`, whether to stop after one round.
    """
    block = round_shape.steps_per_block
    per_block = round_shape.num_chains * block
    spare = spare_sweeps / per_block
    allowance = jnp.maximum(spare, limits.num_sweeps / per_block)
    longest = jnp.clip(allowance, 1, limits.num_steps // block).astype(int)
    longest_in_doubt = (longest * jnp.maximum(limits.max_steps / limits.num_steps, 1)).astype(int)
    # A lone draw comes from a whole round, so its weights may be as uneven as is cheapest.
    most_spread = 1 if num_draws == 1 else _MOST_SPREAD

    def take_round(now: _Progress) -> _Progress:
        key, anneal_key, mean_key, value_key, draw_key, join_key, back_key = split(now.key, 7)
        length = Length(now.num_blocks, block)
        found = anneal_groups(anneal_key, target, now.starts, round_shape.group_size, length)
        ends = found.ends.reshape(round_shape.num_chains, -1)
        mean, variance, row_means = target.moments(mean_key, ends)
        values = values_of(value_key, ends, row_means).reshape(*found.ends.shape[:2], len(scales))
        tally = now.tally.joined(join_key, Tally.of(draw_key, found, values, num_draws))
        spent = now.spent + length.num_blocks

        error = 2 * jnp.sqrt(tally.log_z_variance + now.shorter[1])
        drift = jnp.maximum(abs(tally.log_z - now.shorter[0]) - error, 0)
        is_long_enough = (tally.spread <= most_spread) & (drift <= MOST_DRIFT)
        grows = ~is_long_enough & (length.num_blocks < longest)
        is_precise = tally.has_errors_within(limits.log_error, limits.mean_error * scales)
        is_precise &= tally.ess * limits.mean_error >= 1  # the share that no chain need have seen
        limit = jnp.where(tally.ess >= limits.enough_chains, spare, allowance)
        is_spent = (spent + length.num_blocks > limit) | (tally.num_rounds >= _MOST_ROUNDS)
        is_done, gap = ~grows & (is_precise | is_spent), now.gap

        if anchors is not None:
            gap = lax.cond(
                is_done,
                lambda: reverse_gap(back_key, target, found, anchors, length, tally.log_z),
                lambda: gap,
            )
            fewest = min(FEWEST_EFFECTIVE_CHAINS, round_shape.num_chains / 4)
            is_in_doubt = ~(abs(gap[0]) <= limits.tolerance) | (tally.ess < fewest)
            grows |= is_done & is_in_doubt & (length.num_blocks < longest_in_doubt)
            is_done &= ~grows

        def better_starts() -> Starts:
            near = None if anchors is None else log_q_of_each(target, found.starts, anchors)
            return regrouped(found, need_own_starts(found), mean, variance, near)

        longer = _longer(now.num_blocks, longest, longest_in_doubt)
        is_last = is_done if is_trial is None else is_trial  # which is alike in a whole block
        return _Progress(
            key=key,
            starts=lax.cond(is_last, lambda: now.starts, better_starts),
            num_blocks=jnp.where(grows, longer, now.num_blocks),
            spent=spent,
            tally=tally._replace(num_rounds=jnp.where(grows, 0, tally.num_rounds)),
            shorter=jnp.where(grows, jnp.stack([tally.log_z, tally.log_z_variance]), now.shorter),
            drift=drift,
            gap=gap,
            is_long_enough=is_long_enough,
            is_done=is_done,
        )

    search_key, round_key, last_key = split(key, 3)
    starts = first_starts(target, search(search_key, target, pool, block), round_shape.num_groups)
    zero, no = jnp.zeros((), starts.mean.dtype), jnp.array(False)
    draws = jnp.zeros((num_draws, target.units.size), zero.dtype)
    means = jnp.zeros(len(scales), zero.dtype)
    empty = Tally(zero, zero, zero, zero, zero, means, means, draws)
    unknown = jnp.array([0, jnp.inf], zero.dtype)
    one_block, no_gap = jnp.ones_like(longest), zero + jnp.zeros(2)
    first = _Progress(round_key, starts, one_block, zero, empty, unknown, zero, no_gap, no, no)
    may_repeat = True if is_trial is None else ~is_trial
    last = lax.while_loop(lambda x: ~x.is_done & (may_repeat | (x.spent == 0)), take_round, first)

    tally, num_blocks = last.tally, last.num_blocks
    left = jnp.where(last.is_done, jnp.int32(limits.steps_per_draw) // block - num_blocks, 0)
    more = jnp.where(last.is_long_enough, jnp.minimum(_DECORRELATION * num_blocks, left), left)
    return Answer(
        log_sum=tally.log_z,
        mean=tally.mean,
        draws=_decorrelated(last_key, target, tally.draws, Length(more, block)),
        stderr=tally.stderr(round_shape.num_chains),
        ess=tally.ess,
        num_steps=num_blocks * block,
        drift=last.drift,
        gap=last.gap[0],
        gap_stderr=last.gap[1],
        is_final=last.is_done,
    )


def _longer(length: Array, longest: Array, longest_in_doubt: Array) -> Array:
    """Threefold, or straight to the limit if that would leave too small a last step."""
    limit = jnp.where(length < longest, longest, longest_in_doubt)
    return jnp.where(2 * _LENGTHENING * length > limit, limit, _LENGTHENING * length)


def _decorrelated(key: Array, target: Target, x: Array, length: Length) -> Array:
    """Draws that are copies of one chain go their own ways within its mode."""

    def block(index: Array, x: Array) -> Array:
        return by_rows(target.swept(split(fold_in(key, index), (length.steps_per_block, 2)), x))

    return lax.fori_loop(0, length.num_blocks, block, x) if len(x) else x
