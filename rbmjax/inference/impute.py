"""`impute`: the holes of some rows, given their other cells."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from rbmjax._core.checks import check_count, check_steps
from rbmjax._core.compiling import jit
from rbmjax._core.memory import check_fits
from rbmjax.data.arguments import compiled
from rbmjax.data.arrays import ArrayInput
from rbmjax.data.entries import Unstored
from rbmjax.inference import tables
from rbmjax.inference.arguments import checked_model, checked_rows, flat, flat_context, has_holes
from rbmjax.inference.drawing import LEAST_MEAN_ERROR, for_draws
from rbmjax.kernels.keys import split
from rbmjax.likelihood.asking import Rows, ask
from rbmjax.likelihood.clamped import ClampedRBM
from rbmjax.likelihood.question import Question
from rbmjax.rbm import rowwise
from rbmjax.rbm.family import as_model, given_context, unconditional, visible_of
from rbmjax.sampling.chains import chain_ends
from rbmjax.sampling.protocol import Sampler

SAMPLER_BELOW_THE_TOP = (
    "A sampler runs in the top RBM alone, so it cannot feel cells that are held below it. Leave "
    "sampler out."
)
NUM_SAMPLES, NUM_STEPS = 100, 100
_PLAIN_CHAINS_AT_ONCE = 1024


def impute(
    key: Array,
    model: Any,
    v: ArrayInput,
    *,
    unstored: Unstored = None,
    context: ArrayInput = None,
    num_samples: int = NUM_SAMPLES,
    num_steps: int = NUM_STEPS,
    sampler: Sampler | None = None,
    draws: bool = False,
) -> Array:
    """Replace each NaN by its mean given the rest of its row.

    That is exact where the holes, or a hidden layer, are cheap to sum. Otherwise chains anneal from
    inside each mode that the row leaves open, so an easy row costs little. The options are static.
    For a `Table`, it warns if another column foretells a column's holes.

    Args:
        key: A random key.
        model: An RBM, a DBN, a DBM or a CRBM. A label is summed out.
        v: Rows with NaN at missing cells, of shape `(..., visible)`.
        unstored: `"missing"`, for a sparse matrix whose unstored cells are holes, as in `fit`.
        context: For a CRBM, of shape `(..., context_size)`.
        num_samples: The number of draws for each row. A mean rests on about as many chains, and on
            more where the rows are few.
        num_steps: The most sweeps that a chain may spend.
        sampler: A Markov chain, such as `rj.gibbs()`, for plain chains that take all those steps.
        draws: Whether to return draws instead of the means.

    Returns:
        `v` with its holes filled or, with `draws`, states of shape `(num_samples, ..., visible)`.

    Examples:
        >>> rbm = rj.RBM(rj.Bernoulli.init(3), rj.Bernoulli.init(2), jnp.zeros((3, 2)))
        >>> rj.impute(key, rbm, [1, np.nan, 0]).tolist()
        [1.0, 0.5, 0.0]
    """
    view = checked_model(model)
    check_count("num_samples", num_samples)
    check_steps("num_steps", num_steps)
    v = checked_rows("v", v, view, unstored=unstored)
    if draws:
        what = f"{num_samples:,} draws of these rows"
        advice = "Lower num_samples, or pass fewer rows at a time."
        check_fits(what, int(num_samples) * v.size, view.rbms[0].dtype, advice)
    rows = Rows(flat(v, view), flat_context(context, view, v.shape[:-1]))
    model, asked = lax.stop_gradient((model, rows))
    key, relation_key = tables.split_for_relations(key, model)
    if isinstance(model, rowwise.RowwiseRBM):
        if sampler is not None:
            raise ValueError("The holes of a RowwiseRBM take no chains. Leave sampler out.")
        found = (
            rowwise.visible_draws(key, model, asked.held, num_samples)
            if draws
            else rowwise.visible_means(model, asked.held)
        )
    elif sampler is not None and v.size:
        found = _by_plain_chains(key, model, asked, num_samples, num_steps, sampler, draws)
    else:
        question = (for_draws if draws else for_means)(num_samples, num_steps)
        answer = ask(key, model, asked, question, has_holes(asked.held))
        found = answer.draws if draws else answer.mean
    tables.warn_of_predictable_holes(visible := visible_of(view), rows.held, found)
    found = tables.without_holes(visible, found)
    if draws and sampler is None and v.size:
        found = tables.keeping_relations(relation_key, model, found, asked)
    filled = _filled(rows.held, found)
    return filled.reshape((num_samples, *v.shape) if draws else v.shape)


def for_means(num_samples: int, num_steps: int) -> Question:
    return Question(
        num_steps=num_steps,
        num_sweeps=num_samples * num_steps,
        enough_chains=num_samples / 2,
        mean_error=LEAST_MEAN_ERROR,
    )


@jit
def _filled(rows: Array, found: Array) -> Array:
    return jnp.where(jnp.isnan(rows), jnp.moveaxis(found, 0, -2), rows)


@compiled("num_samples", "num_steps", "sampler", "draws")
def _by_plain_chains(
    key: Array,
    parameters: Any,
    rows: Rows,
    num_samples: int,
    num_steps: int,
    sampler: Sampler,
    draws: bool,
) -> Array:
    def complete(inputs: tuple[Array, Array, Array | None]) -> Array:
        keys, row, context = inputs
        target = unconditional(as_model(given_context(parameters, context))).target(row)
        if not isinstance(target, ClampedRBM):
            raise ValueError(SAMPLER_BELOW_THE_TOP)
        start = jnp.broadcast_to(target.row, (num_samples, len(target.row)))
        rbm, clamp = target.undirected, target.is_held
        ends = chain_ends(keys[0], rbm, num_samples, num_steps, sampler, start, clamp)
        return (ends if draws else target.moments(keys[1], ends)[2].mean(axis=0))[..., : len(row)]

    inputs = split(key, (len(rows.held), 2)), rows.held, rows.context
    return lax.map(complete, inputs, batch_size=-(-_PLAIN_CHAINS_AT_ONCE // num_samples))
