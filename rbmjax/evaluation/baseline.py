"""The likelihood of independent columns, which is what a model has to beat."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from rbmjax._core.compiling import low_effort_jit
from rbmjax._core.hosts import to_host
from rbmjax.data.batch import Batch
from rbmjax.data.moments import match_table
from rbmjax.data.source import has_missing
from rbmjax.data.support import with_holes_marked
from rbmjax.evaluation.scores import mean_over_rows
from rbmjax.tables.table import Table
from rbmjax.units.matching import parameter_dtype
from rbmjax.units.parts import log_conditional, log_marginal, unshared
from rbmjax.units.protocol import Units


def independent_mean(visible: Units, fitted_to: Batch, scored: Batch) -> float:
    """The mean log-likelihood of units of this kind with no hidden layer."""
    visible = visible._untrained() if isinstance(visible, Table) else unshared(visible)
    fitted_to = fitted_to.replace(values=with_holes_marked(fitted_to.values, visible))
    units = jax.tree.map(to_host, match_table(visible, fitted_to))
    return mean_over_rows(lambda x: [independent_log_prob(units, scored.values[x])], scored).value


def independent_log_prob(units: Units, rows: Any) -> Array:
    """log p of each row's cells that are not NaN, under units with no field."""
    return _log_prob(units, rows, has_holes=bool(has_missing(rows)))


@functools.partial(low_effort_jit, static_argnames=("has_holes",))
def _log_prob(units: Units, rows: Array, has_holes: bool) -> Array:
    field = jnp.zeros(units.size, parameter_dtype(units))
    if has_holes:
        return log_marginal(units, rows, field, ~jnp.isnan(rows))
    return log_conditional(units, rows, field)
