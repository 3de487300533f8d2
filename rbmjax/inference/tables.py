"""What a `Table` adds to the verbs: its relations in draws, and what its holes mean in fills."""

from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from rbmjax._core.compiling import jit
from rbmjax._core.hosts import to_host
from rbmjax._core.printing import warn
from rbmjax.data.arrays import is_traced
from rbmjax.kernels.keys import fold_in, split
from rbmjax.likelihood.asking import Rows
from rbmjax.rbm.family import as_model, given_context, unconditional, visible_of
from rbmjax.tables.relations import broken_cells
from rbmjax.tables.table import Table
from rbmjax.units.protocol import Units

_MOST_ROUNDS, _SWEEPS_A_ROUND = 200, 5


def split_for_relations(key: Array, parameters: Any) -> tuple[Array, Array | None]:
    """A key for the draws, and one for `keeping_relations` if the model has any."""
    table = visible_of(as_model(parameters))
    if isinstance(table, Table) and any(x.at_most or x.implies for x in table.columns):
        draw_key, relation_key = split(key)
        return draw_key, relation_key
    return key, None


def keeping_relations(key: Array | None, parameters: Any, draws: Array, rows: Rows) -> Array:
    """Draws of shape `(rows, draws, size)`, in which cells that broke a relation are drawn again.

    All else in such a draw is held. Rejecting it whole would favour draws with holes, which break
    nothing, and would seldom end where relations are many.
    """
    if key is None:
        return draws
    draws, count = _mended(key, parameters, draws, rows.held, rows.context)
    if not is_traced(count) and count:
        warn(
            f"{count} draws break a relation that all training rows keep, since the model hardly "
            "ever keeps it there. Check any cells that you gave, or train for longer."
        )
    return draws


def without_holes(visible: Units, states: Array) -> Array:
    """States, or their means, whose every column shows its value."""
    if not isinstance(visible, Table) or not visible._marks_holes.any():
        return states
    return jnp.where(visible._marks_holes, 0, states)


def warn_of_predictable_holes(visible: Units, rows: Array, found: Array) -> None:
    """`found` has each row's means or its draws, which say how likely each hole was."""
    if not isinstance(visible, Table) or all(x.predicted_by is None for x in visible.columns):
        return
    if is_traced(rows, found) or not len(rows):
        return
    own = visible._own_columns
    for column, cells, marks in visible._pieces(to_host(rows), to_host(found)):
        if column.predicted_by is None:
            continue
        is_due = np.isnan(cells[:, 0]) & (marks.reshape(len(rows), -1).mean(axis=1) > 0.5)
        if is_due.any():
            warn(
                f"Column {column.name!r} has {is_due.sum()} holes that column "
                f"{own[column.predicted_by].name!r} foretells. The training rows had few values "
                "there to learn from, and perhaps none exists, so those fills are only guesses."
            )


@jit
def _mended(
    key: Array, parameters: Any, draws: Array, held: Array, context: Array | None
) -> tuple[Array, Array]:
    """And how many are still broken."""
    table = cast(Table, visible_of(as_model(parameters)))
    is_free = (
        jnp.isnan(held[:, None, : table.size]) if held.shape[1] else jnp.ones(table.size, bool)
    )

    def redrawn(key: Array, row: Array, is_broken: Array, context: Array | None) -> Array:
        up_key, entry_key, sweep_key, row_key = split(key, 4)
        model = unconditional(as_model(given_context(parameters, context)))
        target = model.target(jnp.where(is_broken, jnp.nan, row))
        x = target.entered(entry_key, model.to_undirected(up_key, row[None]))
        x = target.swept(split(sweep_key, (_SWEEPS_A_ROUND, 2)), x)
        return jnp.where(is_broken, target.rows(row_key, x)[0, : table.size], row)

    def again(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        count, draws, is_broken = carry
        keys = split(fold_in(key, count), draws.shape[:2])
        draws = jax.vmap(jax.vmap(redrawn, (0, 0, 0, None)))(keys, draws, is_broken, context)
        return count + 1, draws, broken_cells(table._pieces(draws, is_free))

    first = jnp.int32(0), draws, broken_cells(table._pieces(draws, is_free))
    _, draws, is_broken = lax.while_loop(lambda x: (x[0] < _MOST_ROUNDS) & x[2].any(), again, first)
    return draws, is_broken.any(axis=-1).sum()
