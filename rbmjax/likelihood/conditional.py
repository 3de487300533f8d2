"""The likelihood of rows that each have an RBM of their own, and so their own log Z."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from rbmjax.likelihood.ais import anneal, plan_anneal
from rbmjax.likelihood.exact import exact_log_partition
from rbmjax.likelihood.observed import clamped_ais
from rbmjax.rbm.energies import free_energy, visible_field
from rbmjax.rbm.model import RBM, transpose
from rbmjax.sampling.chains import sample
from rbmjax.sampling.missing import fill
from rbmjax.units.parts import log_marginal
from rbmjax.units.scaling import is_real
from rbmjax.units.states import count_states, map_states

# From a model's parameters and one row of context to that row's RBM.
Given = Callable[[Any, Array], RBM]

_SUMS_AT_ONCE, _CHAINS_AT_ONCE = 16, 1024
_PILOT_CHAINS, _PILOT_SWEEPS = 64, 10


@functools.partial(jax.jit, static_argnums=(0, 4))
def exact_terms(
    given: Given, parameters: Any, rows: Array, context: Array, has_holes: bool
) -> tuple[Array, Array]:
    """Each row's log f, with any NaN summed out, and its log Z."""

    def of_row(pair: tuple[Array, Array]) -> tuple[Array, Array]:
        rbm = given(parameters, pair[1])
        log_f = _log_f_of_observed(rbm, pair[0]) if has_holes else -free_energy(rbm, pair[0])
        return log_f, exact_log_partition(rbm)

    return lax.map(of_row, (rows, context), batch_size=min(len(rows), _SUMS_AT_ONCE))


@functools.partial(
    jax.jit, static_argnames=("given", "num_chains", "num_steps", "has_holes", "two_sided")
)
def annealed_terms(
    key: Array,
    given: Given,
    parameters: Any,
    rows: Array,
    context: Array,
    train: Array,
    *,
    num_chains: int,
    num_steps: int,
    has_holes: bool,
    two_sided: bool,
) -> list[Array]:
    """Log weights of shape `(rows, num_chains)`, with the means f, Z and, if two-sided, 1 / Z.

    Chains start from independent units with the moments of `train`. Real units may be far narrower
    given a context than they are in all, so theirs are those of a few chains of the row's own.
    """

    def of_row(inputs: tuple[Array, Array, Array]) -> list[Array]:
        keys, row, rbm = inputs[0], inputs[1], given(parameters, inputs[2])
        pilot = _pilot_rows(keys[0], rbm) if is_real(rbm.visible) else train
        path, ts = plan_anneal(keys[0], rbm, pilot, num_steps)
        v = path.visible.sample(keys[1], no_field := jnp.zeros((num_chains, len(row)), ts.dtype))
        found = [
            jnp.broadcast_to(-free_energy(rbm, row), num_chains),
            path.first_log_z + anneal(keys[2], path, v, ts)[1],
        ]
        if has_holes:
            means = path.visible.mean(no_field[0])
            found[0] = clamped_ais(keys[3], rbm, row[None], means, num_chains, num_steps)[0]
        if two_sided:
            v = row + no_field
            v = fill(keys[4], rbm, v, ~jnp.isnan(v)) if has_holes else v
            found.append(
                anneal(keys[5], path, v, jnp.append(ts, ts[-1])[::-1])[1] - path.first_log_z
            )
        return found

    at_once = min(len(rows), -(-_CHAINS_AT_ONCE // num_chains))
    return lax.map(
        of_row, (jax.random.split(key, (len(rows), 6)), rows, context), batch_size=at_once
    )


def _pilot_rows(key: Array, rbm: RBM) -> Array:
    return sample(key, rbm, num_samples=_PILOT_CHAINS, num_steps=_PILOT_SWEEPS)


def _log_f_of_observed(rbm: RBM, row: Array) -> Array:
    """A sum over the states of the smaller layer."""
    observed = ~jnp.isnan(row)

    def over_visible(v: Array) -> Array:
        return jnp.where(((v == row) | ~observed).all(axis=1), -free_energy(rbm, v), -jnp.inf)

    def over_hidden(h: Array) -> Array:
        log_p = log_marginal(rbm.visible, row, visible_field(rbm, h), observed)
        return log_p - free_energy(transpose(rbm), h)

    is_small = count_states(rbm.visible) <= count_states(rbm.hidden)
    terms, units = (over_visible, rbm.visible) if is_small else (over_hidden, rbm.hidden)
    return jax.nn.logsumexp(map_states(lambda x: jax.nn.logsumexp(terms(x)), units, rbm.dtype))
