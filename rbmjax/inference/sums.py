"""The two sums in a log-probability: log p(row) = log f(row) - log Z."""

import functools
import math
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax
from jax.typing import ArrayLike

from rbmjax._core.checks import check_count, check_steps
from rbmjax._core.compiling import jit, low_effort_jit
from rbmjax._core.device import units_at_once
from rbmjax._core.memory import check_chains_fit
from rbmjax.inference.arguments import has_holes
from rbmjax.kernels.keys import split
from rbmjax.likelihood.asking import Rows, ask, may_sum
from rbmjax.likelihood.estimate import Estimate
from rbmjax.likelihood.exact import exact_log_partition, partition_cost
from rbmjax.likelihood.question import Answer, Question
from rbmjax.likelihood.weighing import FEWEST_EFFECTIVE_CHAINS
from rbmjax.rbm.family import Model, as_model, given_context, unconditional
from rbmjax.rbm.model import RBM
from rbmjax.sampling.missing import fill
from rbmjax.units.states import STATES_PER_BLOCK

EXACT_TERMS = 2**32  # a few seconds on a laptop
NUM_CHAINS, NUM_STEPS, MAX_STEPS, TOLERANCE = 128, 10_000, 30_000, 0.5
NUM_SEEDS = 256
_TERMS_FOR_AN_ANNEAL = 2**22  # of an exact sum, which take as long as one context's
SWEEPS_A_ROW, SWEEPS_A_DEEP_ROW = 5000, 1000
_NUM_ANCHORS = 32
_LOG_Z_ERROR, _ROW_ERROR, _MOST_ROW_ERROR = 0.005, 0.01, 0.1  # nats
_TERMS_AN_ELEMENT = 4  # that take as long
_FEWEST_SUMS_AT_ONCE = 16


def for_log_z(num_chains: int, num_steps: int) -> Question:
    return Question(
        num_steps=num_steps,
        num_sweeps=num_chains * num_steps,
        spare_work=0,
        num_chains=num_chains,
        log_error=_LOG_Z_ERROR,
    )


def for_rows(num_sweeps: int, num_steps: int, num_averaged: int = 1) -> Question:
    """Rows whose errors cancel in a mean may each have a larger one."""
    return Question(
        num_steps=num_steps,
        num_sweeps=num_sweeps,
        enough_chains=FEWEST_EFFECTIVE_CHAINS,
        log_error=min(_ROW_ERROR * max(math.sqrt(num_averaged) / 2, 1), _MOST_ROW_ERROR),
    )


def log_fs(key: Array, model: Model, rows: Rows, question: Question, deep_sweeps: int) -> Answer:
    """Of each row's observed cells. A whole row of a deep model has `deep_sweeps` instead."""
    if len(model.rbms) == 1:
        return ask(key, model.parameters, rows, question)
    is_holed, of_whole = has_holes(rows.held), for_whole_rows(question, deep_sweeps)
    holed = ask(key, model.parameters, rows, question, is_holed)
    return _by_row(is_holed, holed, ask(key, model.parameters, rows, of_whole, ~is_holed))


def for_whole_rows(question: Question, deep_sweeps: int) -> Question:
    return question._replace(num_sweeps=deep_sweeps, has_few_modes=True)


def log_partition(
    key: Array, model: Model, question: Question, rows: Any, seeds: Any = None
) -> Answer:
    """The model's log Z, on an axis of length 1.

    Modes are also sought from the `rows` and the `seeds`, both in a random order. If the question
    has a tolerance, reverse AIS starts from the first of the `rows`.
    """
    model = unconditional(model)
    top = model.undirected
    if may_sum(question) and partition_cost(top) <= EXACT_TERMS:
        return _exactly(summed_log_z(top))
    ask_key, *keys = split(key, 3)
    pairs = zip(keys, (rows, seeds), strict=True)
    states = [model.to_undirected(key, x[:NUM_SEEDS]) for key, x in pairs if x is not None]
    anchors = None
    if question.tolerance < math.inf:  # few rows go round again
        anchors = jnp.resize(states[0].astype(top.dtype), (1, _NUM_ANCHORS, top.visible.size))
    asked = Rows(jnp.zeros((1, 0)), None, anchors, jnp.vstack(states))
    return ask(ask_key, top, asked, question)


def log_partitions(
    key: Array, model: Model, rows: Rows, question: Question, exact_terms: float
) -> Answer:
    """The log Z of each row's context. With a tolerance, reverse AIS starts from the row."""
    parameters = model.parameters
    if may_sum(question) and partition_cost(model.rbms[0]) <= exact_terms:
        return _exactly(_exact_log_zs(parameters, rows.context))
    ask_key, fill_key = split(key)
    anchors = _filled(fill_key, parameters, rows) if question.tolerance < math.inf else None
    asked = Rows(rows.held[:, :0], rows.context, anchors)
    return ask(ask_key, parameters, asked, question._replace(may_sum=False))


def annealed_log_prob(
    key: Array, parameters: Any, v: Array, log_z: ArrayLike, num_chains: int, num_steps: int
) -> Estimate:
    """Of whole rows, with a given effort and a given log Z."""
    check_count("num_chains", num_chains, least=2)
    check_steps("num_steps", num_steps)
    check_chains_fit("num_chains", num_chains, unconditional(as_model(parameters)).undirected)
    question = for_log_z(num_chains, num_steps)._replace(may_sum=False)
    answer = ask(key, parameters, Rows(v.reshape(-1, v.shape[-1])), question)
    fields = (x.reshape(v.shape[:-1]) for x in (answer.log_sum, answer.stderr, answer.ess))
    return Estimate(next(fields) - log_z, *fields)


def exact_terms_of_each(num_contexts: int) -> float:
    return max(EXACT_TERMS / num_contexts, _TERMS_FOR_AN_ANNEAL)


def unbiased(answer: Answer) -> Array:
    """The log of an estimate is too low, by half its variance."""
    return answer.log_sum + answer.stderr**2 / 2


def doubts(
    ess: float, gap: float, tolerance: float, advice: str, on_chains: str = ""
) -> Iterator[str]:
    """Reasons to distrust a likelihood that rests on an annealed log Z."""
    if not ess >= FEWEST_EFFECTIVE_CHAINS:
        yield (
            f"AIS rests on an effective sample size of {ess:.1f} chains, below "
            f"{FEWEST_EFFECTIVE_CHAINS}, so the likelihood may be too high by more than its error "
            f"bar. {advice}{on_chains}"
        )
    if gap < -tolerance:
        yield (
            f"Reverse AIS overshoots: it is {-gap:.2f} nats above AIS, though it should be the "
            "lower. Annealed chains end nearer to the data than the model's own samples are, so "
            f"neither figure is a bound. {advice}"
        )
    elif not gap <= tolerance:
        yield (
            f"AIS and reverse AIS disagree by {gap:.2f} nats, so the anneal is too short to trust, "
            f"and the likelihood may be too high. {advice}"
        )


def doubts_of_rows(bias: float, tolerance: float, advice: str) -> Iterator[str]:
    if not bias <= tolerance / 5:
        yield (
            f"The chains of each row disagree, by {bias:.2f} nats, so the likelihood may be out by "
            f"more than its error bar. {advice}"
        )


@jit
@jax.vmap
def _by_row(is_first: Array, first: Answer, second: Answer) -> Answer:
    return optax.tree.where(is_first, first, second)


def _exactly(log_z: Array) -> Answer:
    return Answer(log_z, log_z[:0], log_z[:0])


@functools.partial(low_effort_jit, work=lambda rbm: partition_cost(rbm) / _TERMS_AN_ELEMENT)
def summed_log_z(rbm: RBM) -> Array:
    return exact_log_partition(rbm)[None]


@jit
def _exact_log_zs(parameters: Any, context: Array) -> Array:
    def of_row(context: Array) -> Array:
        return exact_log_partition(given_context(parameters, context))

    num_units = STATES_PER_BLOCK * max(as_model(parameters).rbms[0].weights.shape)
    at_once = max(units_at_once() // num_units, _FEWEST_SUMS_AT_ONCE)
    return lax.map(of_row, context, batch_size=min(len(context), at_once))


@jit
def _filled(key: Array, parameters: Any, rows: Rows) -> Array:
    def of_row(key: Array, row: Array, context: Array | None) -> Array:
        return fill(key, given_context(parameters, context), row[None], (row == row)[None])

    return jax.vmap(of_row)(split(key, len(rows.held)), rows.held, rows.context)
