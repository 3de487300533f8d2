"""Exact sums over what a row leaves open: the ways to fill its holes, or the hidden states."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from rbmjax._core.linalg import precise_matmul
from rbmjax.kernels.keys import fold_in, split
from rbmjax.rbm.energies import visible_field
from rbmjax.rbm.model import RBM
from rbmjax.rbm.target import Sum
from rbmjax.units.parts import each_part, log_marginal, site_cgfs, site_of_each_column
from rbmjax.units.protocol import Units
from rbmjax.units.states import count_states, states_at

_MOST_TERMS = 2**30
_COST_OF_A_WEIGHT, _COST_OF_A_MEAN = 200, 200  # in multiplications


def over_completions(units: Units, row: Array, log_f: Callable[[Array], Array], cost: float) -> Sum:
    """A term for each way to fill the holes. Its number has a digit for each missing site."""
    runs, is_endless = [], jnp.array(False)
    for part, own in each_part(units, row):
        if part.sites is None:
            is_endless |= jnp.isnan(own).any()
            runs.append((own[None], np.zeros((1, len(own)))))
        for number, values in part.sites or ():
            cells, own = jnp.split(own, [number * values.shape[1]])
            runs.append((cells.reshape(number, -1), values))
    levels = jnp.concatenate([jnp.where(jnp.isnan(x[:, 0]), len(values), 1) for x, values in runs])
    strides = jnp.cumprod(levels) // levels  # which overflow only in a sum that is too long
    is_endless |= jnp.log2(levels).sum() > math.log2(_MOST_TERMS)

    def rows(index: Array) -> Array:
        digits = index[:, None] // strides % levels
        by_run = jnp.split(digits, np.cumsum([len(cells) for cells, _ in runs[:-1]], dtype=int), 1)
        filled = [
            jnp.asarray(values, row.dtype)[own].reshape(len(index), -1)
            for (_, values), own in zip(runs, by_run, strict=True)
        ]
        return jnp.where(jnp.isnan(row), jnp.hstack(filled), row)

    return Sum(
        count=jnp.where(is_endless, jnp.inf, jnp.prod(levels)),
        fewest=1,
        most=_count_terms(units),
        cost=cost,
        shared_cost=0,
        terms=lambda index: (log_f(v := rows(index)), v),
        rows=lambda _, index: rows(index),
        lists_rows=True,
    )


def over_hidden_states(
    rbm: RBM, row: Array, log_prior: Callable[[Array], Array], cost: float
) -> Sum:
    """A term for each h. Given that, each visible site is on its own, and a missing one sums to 1.

    Under `vmap`, rows share all but two products. `cost` is what `log_prior` adds to a term.
    """
    is_held, sites = ~jnp.isnan(row), site_of_each_column(rbm.visible)
    site_is_held = is_held[sites.searchsorted(range(sites[-1] + 1))]

    def terms(index: Array) -> tuple[Array, Array]:
        fields = visible_field(rbm, h := states_at(rbm.hidden, index, rbm.dtype))
        # At each site, p(x | field) = p(x | origin) exp((field - origin).x - G(field) + G(origin)).
        origin = fields.mean(axis=0)
        gains = site_cgfs(rbm.visible, fields) - site_cgfs(rbm.visible, origin)
        log_p = precise_matmul(jnp.where(is_held, row, 0), (fields - origin).T)
        log_p -= precise_matmul(site_is_held, gains.T)
        log_p += log_marginal(rbm.visible, row, origin, is_held)
        return log_p + log_prior(h), rbm.visible.mean(fields)

    def rows(key: Array, index: Array) -> Array:
        fields = visible_field(rbm, states_at(rbm.hidden, index, rbm.dtype))
        return jnp.where(is_held, row, rbm.visible.sample(key, fields))

    count, size = _count_terms(rbm.hidden), rbm.visible.size
    shared = size * (rbm.hidden.size + _COST_OF_A_MEAN) + cost
    return Sum(count, count, count, 3 * size + _COST_OF_A_WEIGHT, shared, terms, rows, False)


class _Partial(NamedTuple):
    peak: Array  # the largest log f so far
    total: Array  # in units of that, since a running logarithm would round small terms away
    mean: Array
    chosen: Array  # the term of each draw


def add_up(
    key: Array, series: Sum, statistic: Callable[[Array], Array], num_draws: int, length: int
) -> tuple[Array, Array, Array]:
    """The log of the sum, the weighted mean of a statistic of its rows' means, and some draws.

    It takes up to `length` terms at a time.
    """
    count = int(series.most) if series.fewest == series.most else series.count.astype(jnp.int32)
    length, (choice_key, row_key) = int(min(length, series.most)), split(key)

    def block(number: Array) -> tuple[Array, Array, Array]:
        index = number * length + jnp.arange(length)
        log_f, means = series.terms(jnp.minimum(index, count - 1))
        return index, jnp.where(index < count, log_f, -jnp.inf), statistic(means)

    def add(number: Array, so_far: _Partial) -> _Partial:
        index, log_f, values = block(number)
        peak = jnp.maximum(so_far.peak, log_f.max())
        masses = jnp.append(jnp.exp(log_f - peak), so_far.total * jnp.exp(so_far.peak - peak))
        shares = masses / masses.sum()
        mean = shares[-1] * so_far.mean + precise_matmul(shares[:-1], values)
        # Each draw stays as it is, or moves to a term of this block.
        place = jax.random.choice(fold_in(choice_key, number), length + 1, (num_draws,), p=shares)
        chosen = jnp.where(place == length, so_far.chosen, index[0] + place)
        return _Partial(peak, masses.sum(), mean, chosen)

    index, log_f, values = jax.eval_shape(block, 0)
    zero, mean = jnp.zeros((), log_f.dtype), jnp.zeros(values.shape[1:], values.dtype)
    nothing = _Partial(zero - jnp.inf, zero, mean, jnp.zeros(num_draws, index.dtype))
    peak, total, mean, chosen = lax.fori_loop(0, -(-count // length), add, nothing)
    draws = series.rows(row_key, chosen if num_draws else jnp.arange(1))[:num_draws]
    return peak + jnp.log(total), mean, draws


def _count_terms(units: Units) -> float:
    return count if (count := count_states(units)) <= _MOST_TERMS else math.inf
