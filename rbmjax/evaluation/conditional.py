"""The mean likelihood of a conditional model, in which each row has its own log Z."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from jax import Array

from rbmjax._core.hosts import to_host
from rbmjax._core.random import fold_in
from rbmjax.data.batch import Batch
from rbmjax.data.source import has_missing, row_chunks
from rbmjax.evaluation.scores import Budget, RowMean, mean_over_rows
from rbmjax.likelihood.conditional import annealed_terms, exact_terms
from rbmjax.likelihood.exact import partition_cost
from rbmjax.rbm.family import ConditionalModel

_FEWEST_CHAINS, _CHAINS_FOR_ONE_A_ROW = 4, 16
_MOST_SHORTENING, _LENGTHENING = 30, 3
_TERMS_FOR_AN_ANNEAL = 2**22  # of an exact sum, which take as long as one row's


class ConditionalScore(NamedTuple):
    rows: RowMean
    log_z: float  # the mean over rows
    bias: float = 0.0  # that the jackknife took from the likelihood
    ess: float | None = None  # the mean over rows; None if exact
    num_steps: int | None = None
    reverse: RowMean | None = None


def conditional_score(
    key: Array,
    model: ConditionalModel,
    data: Batch,
    train: Any,
    budget: Budget,
    two_sided: bool = False,
) -> ConditionalScore:
    """`budget` has the chains and steps for each row. Their moments come from the `train` rows.

    The log of a mean weight is too low, by twice as much from half the chains, so the jackknife
    takes that bias out. Reverse AIS is left as it is, a lower bound.
    """
    from scipy.special import logsumexp

    has_holes = bool(has_missing(data.values))
    is_exact = len(data.values) * partition_cost(model.rbms[0]) <= budget.exact_terms
    widest = max(data.values, data.context, key=lambda table: table.shape[1])
    found = []
    for chunk in row_chunks(widest):
        own = model.given, model.parameters, data.values[chunk], data.context[chunk]
        if is_exact:
            terms = [x[:, None] for x in map(to_host, exact_terms(*own, has_holes))]
        else:
            effort = {"num_chains": budget.num_chains, "num_steps": budget.num_steps}
            options = effort | {"has_holes": has_holes, "two_sided": two_sided}
            terms = annealed_terms(fold_in(key, chunk.start), *own, train, **options)
        found.append([to_host(x).astype(np.float64) for x in terms])
    log_f, log_z, *reverse = map(np.concatenate, zip(*found, strict=True))

    def mean(*estimates: np.ndarray) -> RowMean:
        return mean_over_rows(lambda chunk: [x[chunk] for x in estimates], data)

    if is_exact:
        return ConditionalScore(mean((log_f - log_z)[:, 0]), mean(log_z[:, 0]).value)

    def halves(log_weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """An estimate from each half of the chains, and how much the two gain when joined."""
        each = np.array([logsumexp(x, axis=1, b=1 / x.shape[1]) for x in np.hsplit(log_weights, 2)])
        return each, logsumexp(each, axis=0, b=1 / 2) - each.mean(axis=0)

    (f, f_gain), (z, z_gain) = halves(log_f), halves(log_z)
    f, z = f + 2 * f_gain, z + 2 * z_gain
    rows, bias = mean(*f - z), mean(f_gain + z_gain).value
    ess = np.exp(2 * logsumexp(log_z, axis=1) - logsumexp(2 * log_z, axis=1))
    return ConditionalScore(
        rows._replace(stderr=math.hypot(rows.stderr, bias)),
        mean(*z).value,
        bias,
        mean(ess).value,
        budget.num_steps,
        mean(*f + np.add(*halves(reverse[0]))) if reverse else None,
    )


def settled_score(
    key: Array,
    model: ConditionalModel,
    data: Batch,
    train: Any,
    budget: Budget,
    tolerance: float,
    max_steps: int | None,
) -> tuple[ConditionalScore, list[str]]:
    """The score and its problems, for `evaluate`'s budget, which many rows share.

    With `max_steps` it is two-sided, and the anneal grows until no problem is left.
    """
    chains = max(budget.num_chains // (2 * _CHAINS_FOR_ONE_A_ROW) * 2, _FEWEST_CHAINS)
    if budget.exact_terms:
        most = max(budget.exact_terms, len(data.values) * _TERMS_FOR_AN_ANNEAL)
        budget = budget._replace(exact_terms=most)
    shortening = np.clip(chains * len(data.values) / budget.num_chains, 1, _MOST_SHORTENING)
    steps, is_two_sided = budget.num_steps, max_steps is not None
    while True:
        own = budget._replace(num_chains=chains, num_steps=math.ceil(steps / shortening))
        score = conditional_score(fold_in(key, steps), model, data, train, own, is_two_sided)
        advice = f"Raise {'max_steps' if is_two_sided else 'num_steps'} above {steps}."
        problems = [f"{problem} {advice}" for problem in _problems(score, tolerance)]
        if not problems or max_steps is None or steps >= max_steps:
            return score, problems
        steps = min(_LENGTHENING * steps, max_steps)


def _problems(score: ConditionalScore, tolerance: float) -> Iterator[str]:
    if not score.bias <= tolerance / 5:
        yield (
            f"The chains of each row disagree, by {score.bias:.2f} nats, so the likelihood may be "
            "out by more than its error bar."
        )
    if score.reverse and not (gap := abs(score.rows.value - score.reverse.value)) <= tolerance:
        yield f"AIS and reverse AIS disagree by {gap:.2f} nats, so the anneal is too short."
