"""Draws from a model, given any cells, with each mode in its true share."""

import math
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from rbmjax._core.compiling import jit
from rbmjax._core.mesh import by_rows
from rbmjax.inference.tables import keeping_relations, split_for_relations
from rbmjax.kernels.keys import split
from rbmjax.likelihood.asking import Rows, ask, may_sum
from rbmjax.likelihood.exact import exact_sample, partition_cost
from rbmjax.likelihood.question import Answer, Question
from rbmjax.rbm.family import as_model, unconditional
from rbmjax.rbm.rowwise import RowwiseRBM, visible_draws

LEAST_MEAN_ERROR = 0.005
_ERROR_BESIDE_CHANCE = 0.25  # the draws' own chance error in a share is up to 0.5 / sqrt(count)
_FEWEST_CHAINS, _MOST_CHAINS = 8, 2048  # whose sweeps a row may spend
_EXACT_TERMS, _TERMS_A_DRAW = 2**28, 4096


def for_draws(count: int, num_steps: int, anneal_steps: int | None = None) -> Question:
    """A draw has `num_steps` sweeps, of which the anneal may take half, or else `anneal_steps`."""
    anneal_steps = anneal_steps or max(num_steps // 2, 1)
    return Question(
        num_steps=anneal_steps,
        num_sweeps=min(max(count, _FEWEST_CHAINS), _MOST_CHAINS) * num_steps,
        enough_chains=count,
        mean_error=max(_ERROR_BESIDE_CHANCE / math.sqrt(count), LEAST_MEAN_ERROR),
        num_draws=count,
        steps_per_draw=num_steps,
    )


def draw(
    key: Array, parameters: Any, held: Array | None, context: Array | None, question: Question
) -> Answer:
    """`held` and `context` have the same number of rows, and each gets the question's draws."""
    parameters, held, context = lax.stop_gradient((parameters, held, context))
    count = next((len(x) for x in (held, context) if x is not None), 1)
    rows = Rows(jnp.zeros((count, 0)) if held is None else held, context)
    key, relation_key = split_for_relations(key, parameters)
    if isinstance(parameters, RowwiseRBM):  # to which a new row is one that is all holes
        held = jnp.full((1, parameters.visible.size), jnp.nan) if held is None else held
        draws = visible_draws(key, parameters, held, question.num_draws)
        nothing = jnp.zeros(count)
        return Answer(nothing, nothing, jnp.where(jnp.isnan(held[:, None]), draws, held[:, None]))
    if held is None and context is None:
        answer = _draw_freely(key, parameters, question)
    else:
        answer = ask(key, parameters, rows, question)
    return answer._replace(draws=keeping_relations(relation_key, parameters, answer.draws, rows))


def _draw_freely(key: Array, parameters: Any, question: Question) -> Answer:
    (top_key, down_key), model = split(key), unconditional(as_model(parameters))
    top, count = model.undirected, question.num_draws
    if may_sum(question) and partition_cost(top) <= max(_EXACT_TERMS, _TERMS_A_DRAW * count):
        nothing = jnp.zeros(1)
        answer = Answer(nothing, nothing, exact_sample(top_key, top, num_samples=count)[None])
    else:
        answer = ask(top_key, top, Rows(jnp.zeros((1, 0))), question)
    return answer._replace(draws=_from_undirected(down_key, parameters, answer.draws[0])[None])


def draw_rows(
    key: Array, parameters: Any, count: int, num_steps: int, held: Array | None = None
) -> Array:
    """`count` rows. `held` is NaN at the free cells, and has one row for all or one for each."""
    each = count if held is None else count // len(held)
    draws = draw(key, parameters, held, None, for_draws(each, num_steps)).draws
    return by_rows(draws.reshape(count, -1))


def anneals(num_steps: int, sampler: Any, start: Any, clamp: Any) -> bool:
    """Or else the caller has asked for plain chains."""
    return num_steps > 0 and sampler is None and (start is None or clamp is not None)


def held_cells(start: Array | None, clamp: Array | None) -> Array | None:
    """Their values in one or more rows, and NaN at the others."""
    if start is None or clamp is None:
        return None
    return jnp.atleast_2d(jnp.where(clamp != 0, start, jnp.nan))


@jit
def _from_undirected(key: Array, parameters: Any, x: Array) -> Array:
    return unconditional(as_model(parameters)).from_undirected(key, x)
