"""One question about many rows. Each is answered by the cheapest way: a sum, or the annealer."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from rbmjax._core.compiling import jit, low_effort_jit
from rbmjax._core.device import units_at_once
from rbmjax._core.mesh import shard
from rbmjax.data.arrays import is_traced
from rbmjax.kernels.keys import fold_in, split
from rbmjax.likelihood.question import Answer, Limits, Question, Results
from rbmjax.likelihood.starts import far_apart, scattered, search
from rbmjax.likelihood.sums import add_up
from rbmjax.likelihood.weighing import RoundShape, weigh
from rbmjax.rbm.family import as_model, given_context, unconditional, visible_of
from rbmjax.rbm.target import Target
from rbmjax.units.scaling import unit_lengths

# For testing the annealer on models that can be enumerated. It is part of every jit's key.
use_exact_sums = jax.make_user_context(True)

_ANNEALER = -1  # the other ways are the places of a target's sums
_SCATTERED_CHAINS, _SETTLING_SWEEPS = 256, 25
_FEW_ROWS = 16  # which take less time one by one than a larger program takes to compile
_EASY_BLOCKS = 4  # about what a row with one mode costs each chain, all included
_COST_OF_A_STATISTIC = 16  # times that of a term
_COST_OF_A_DRAW = 0.2  # for each term, among which it is chosen
_MOST_SUMS_AT_ONCE, _FEWEST_TERMS, _MOST_TERMS = 1024, 4, 1024


class Rows(NamedTuple):
    """What the question is about."""

    held: Array  # NaN at the cells that are not
    context: Array | None = None
    anchors: Array | None = None  # for each row, some states that should be typical of its target
    seeds: Array | None = None  # more states from which to search for modes


def ask(
    key: Array, parameters: Any, rows: Rows, question: Question, is_wanted: Array | None = None
) -> Answer:
    """The answers, on a first axis. Means and draws are of the data's columns.

    Outside a trace, a way that no row takes is never compiled.
    """
    if not len(rows.held):
        one = jax.tree.map(lambda x: jax.ShapeDtypeStruct((1, *x.shape[1:]), x.dtype), rows)
        like = _queues.eval_shape(parameters, one, question, None)[0]
        return jax.tree.map(lambda x: jnp.zeros((0, *x.shape[1:]), x.dtype), like)
    answers, queues, round_shape = _queues(parameters, rows, question, is_wanted)
    for way, costs in queues.items():
        if is_traced(costs) or _has_rows(costs):
            own = key, parameters, rows, costs, answers, question.results
            if way == _ANNEALER:
                answers = _anneal_rows(*own, round_shape, question.limits)
            else:
                answers = _sum_rows(*own, way)
    return answers


def are_summed(parameters: Any, rows: Rows, question: Question) -> bool:
    """Whether all rows of this shape have exact answers, whatever they hold."""
    return _ANNEALER not in _queues.eval_shape(parameters, rows, question, None)[1]


def may_sum(question: Question) -> bool:
    return question.may_sum and use_exact_sums.value


@low_effort_jit
def _has_rows(costs: Array) -> Array:
    return shard(jnp.isfinite(costs).any())


@functools.partial(jax.jit, static_argnames="question")
def _queues(
    parameters: Any, rows: Rows, question: Question, is_wanted: Array | None
) -> tuple[Answer, dict[int, Array], RoundShape]:
    """Blank answers, and for each way the cost of its rows, which is infinite for the others."""
    count, first = len(rows.held), _target(parameters, rows, 0)
    spare = question.spare_work / count
    round_shape = RoundShape.of(question, spare / first.sweep_cost)
    easy = _EASY_BLOCKS * round_shape.num_chains * round_shape.steps_per_block + question.num_draws
    limit = max(spare, easy * first.sweep_cost)
    limit /= _COST_OF_A_STATISTIC if question.statistic else 1
    sharers = 1 if rows.context is not None else min(count, _MOST_SUMS_AT_ONCE)

    costs, needs_annealer = {}, True
    for way, series in enumerate(first.sums() if may_sum(question) else ()):
        each = series.cost + series.shared_cost / sharers + _COST_OF_A_DRAW * question.num_draws
        if series.fewest * each <= limit and (series.lists_rows or not question.statistic):
            counts = jax.vmap(lambda i, way=way: _target(parameters, rows, i).sums()[way].count)
            costs[way] = each * counts(jnp.arange(count))
            needs_annealer &= series.most * each > limit
    if needs_annealer:
        costs[_ANNEALER] = jnp.full(count, float(limit))
    chosen = jnp.argmin(jnp.stack([*costs.values()]), axis=0)
    chosen = chosen if is_wanted is None else jnp.where(is_wanted, chosen, -1)
    queues = {way: jnp.where(chosen == i, costs[way], jnp.inf) for i, way in enumerate(costs)}

    width, dtype = visible_of(as_model(parameters)).size, first.undirected.dtype
    means = _scales(parameters, question.results)
    draws = jnp.zeros((question.num_draws, width), dtype)
    blank = Answer(jnp.zeros((), dtype), jnp.zeros_like(means, dtype), draws)
    blank = jax.tree.map(lambda x: jnp.asarray(x, dtype if type(x) is float else None), blank)
    blanks = jax.tree.map(lambda x: jnp.full((count, *x.shape), x), blank)
    return shard((blanks, queues, round_shape))


@functools.partial(jit, static_argnames=("results", "way"))
def _sum_rows(
    key: Array,
    parameters: Any,
    rows: Rows,
    costs: Array,
    answers: Answer,
    results: Results,
    way: int,
) -> Answer:
    parameters = shard(parameters)
    width, first = visible_of(as_model(parameters)).size, _target(parameters, rows, 0)
    num_units = sum(first.undirected.weights.shape)
    at_once, terms = min(len(costs), _MOST_SUMS_AT_ONCE), _MOST_TERMS
    if rows.context is not None or first.sums()[way].lists_rows:  # the rows share no term
        at_once = min(len(costs), max(units_at_once() // (num_units * _FEWEST_TERMS), 1))
        terms = min(max(units_at_once() // (num_units * at_once), _FEWEST_TERMS), _MOST_TERMS)

    def summed(index: Array) -> Answer:
        values_of = _statistic(parameters, rows, index, results)
        series = _target(parameters, rows, index).sums()[way]
        # Under a caller's vmap, an empty queue goes through the motions on some other way's row.
        series = series._replace(count=jnp.where(jnp.isfinite(costs[index]), series.count, 1))
        own_key, count = fold_in(key, index), results.num_draws
        log_sum, mean, draws = add_up(own_key, series, values_of, count, terms)
        return Answer(log_sum, mean, draws[:, :width])

    return shard(_in_blocks(summed, costs, answers, at_once))


@functools.partial(jit, static_argnames="results")
def _anneal_rows(
    key: Array,
    parameters: Any,
    rows: Rows,
    costs: Array,
    answers: Answer,
    results: Results,
    round_shape: RoundShape,
    limits: Limits,
) -> Answer:
    """Every row gets one round first, so that no easy one waits in a block for a hard one."""
    parameters = shard(parameters)
    (mode_key, row_key), first = split(key), _target(parameters, rows, 0)
    spare_sweeps = limits.spare_work / first.sweep_cost
    width, scales = visible_of(as_model(parameters)).size, _scales(parameters, results)
    pool_of = _pools(mode_key, parameters, rows, round_shape)

    def annealed(is_trial: Array | None, index: Array) -> Answer:
        pool_key, weigh_key, draw_key = split(fold_in(row_key, index), 3)
        target, statistic = _target(parameters, rows, index), results.statistic
        values_of = _statistic(parameters, rows, index, results)
        anchors, pool = None, pool_of(pool_key, target)
        if rows.anchors is not None:  # any in a mode of its own must get a start there
            pool = jnp.vstack([anchors := rows.anchors[index], pool])
        answer = weigh(
            weigh_key,
            target,
            limits,
            round_shape,
            pool,
            num_draws=results.num_draws,
            values_of=lambda key, x, means: values_of(target.rows(key, x) if statistic else means),
            scales=scales,
            spare_sweeps=spare_sweeps / jnp.isfinite(costs).sum(),
            anchors=anchors,
            is_trial=is_trial,
        )
        return answer._replace(draws=target.rows(draw_key, answer.draws)[:, :width])

    num_units = (round_shape.num_chains + results.num_draws) * sum(first.undirected.weights.shape)
    at_once = min(max(units_at_once() // num_units, 1), len(costs))
    if at_once == 1 or (len(costs) <= _FEW_ROWS and jax.default_backend() == "cpu"):
        return shard(_in_blocks(functools.partial(annealed, None), costs, answers, 1))

    def take_pass(number: Array, answers: Answer) -> Answer:
        left = jnp.where((number == 0) | ~answers.is_final, costs, jnp.inf)
        return _in_blocks(functools.partial(annealed, number == 0), left, answers, at_once)

    return shard(lax.fori_loop(0, 2, take_pass, answers))


def _pools(
    key: Array, parameters: Any, rows: Rows, round_shape: RoundShape
) -> Callable[[Array, Target], Array]:
    """From a key and a row's target to the states from which it searches for its modes.

    Many rows share one wide search of the model with nothing held. Each starts from its modes,
    and from a few scattered states.
    """

    def widely(key: Array, target: Target) -> Array:
        v = scattered(key, target.undirected, _SCATTERED_CHAINS)
        return v if rows.seeds is None else jnp.vstack([rows.seeds.astype(v.dtype), v])

    if len(rows.held) <= _FEW_ROWS:
        return widely
    count, (scatter_key, search_key, pool_key) = max(round_shape.num_groups, 8), split(key, 3)
    free = _target(parameters, rows, 0).unclamped
    found = search(search_key, free, widely(scatter_key, free), _SETTLING_SWEEPS)
    chosen, number = far_apart(free, found, count)
    is_mode = jnp.arange(count)[:, None] < jnp.minimum(number, 3 * count // 4)

    def pool(key: Array, target: Target) -> Array:
        others = scattered(key, target.undirected, count)[::-1]
        return jnp.where(is_mode, found.states[chosen], others)

    if rows.context is not None:
        return pool
    shared = pool(pool_key, free)
    return lambda key, target: shared


def _in_blocks(
    answer: Callable[[Array], Answer], costs: Array, answers: Answer, length: int
) -> Answer:
    """Answer the rows whose costs are finite. Those of like cost go together."""
    order, count = jnp.argsort(costs), jnp.isfinite(costs).sum()

    def block(number: Array, answers: Answer) -> Answer:
        places = order[jnp.minimum(number * length + jnp.arange(length), count - 1)]
        found = jax.vmap(answer)(places) if length > 1 else answer(places[0])
        return jax.tree.map(
            lambda x, new: x.at[places].set(jnp.astype(new, x.dtype)), answers, found
        )

    return lax.fori_loop(0, -(-count // length), block, answers)


def _own(parameters: Any, rows: Rows, index: Any) -> Any:
    return given_context(parameters, None if rows.context is None else rows.context[index])


def _target(parameters: Any, rows: Rows, index: Any) -> Target:
    row = rows.held[index] if rows.held.shape[1] else None
    return unconditional(as_model(_own(parameters, rows, index))).target(row)


def _statistic(
    parameters: Any, rows: Rows, index: Any, results: Results
) -> Callable[[Array], Array]:
    """From some completions of a row, or their means, to what is averaged."""
    width = visible_of(as_model(parameters)).size if results.has_means else 0
    if statistic := results.statistic:
        return lambda v: statistic(_own(parameters, rows, index), v[:, :width])
    return lambda v: v[:, :width]


def _scales(parameters: Any, results: Results) -> Array:
    model = as_model(parameters)
    lengths = unit_lengths(model.rbms[-1].hidden if results.statistic else visible_of(model))
    return lengths if results.has_means else lengths[:0]
