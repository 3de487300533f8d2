"""Drawing a row for each context."""

import jax
import jax.numpy as jnp
from jax import Array

from rbmjax._core.checks import check_width
from rbmjax._core.memory import check_chains_fit, check_steps_fit
from rbmjax.crbm.model import CRBM, check_crbm, given
from rbmjax.data.arguments import CellMask, Context, StartingStates, compiled
from rbmjax.inference.drawing import anneals, draw, for_draws, held_cells
from rbmjax.kernels.keys import split
from rbmjax.sampling.chains import chain_ends, check_has_start
from rbmjax.sampling.gibbs import check_clamp
from rbmjax.sampling.protocol import Sampler


@compiled("num_steps", "sampler")
def sample(
    key: Array,
    crbm: CRBM,
    context: Context,
    *,
    num_steps: int = 1000,
    sampler: Sampler | None = None,
    start: StartingStates = None,
    clamp: CellMask = None,
) -> Array:
    """One draw from p(v | context) for each row of context, as in `rj.sample`.

    Args:
        key: A random key.
        crbm: The model.
        context: Of shape `(..., context_size)`.
        num_steps: The most sweeps that a chain may spend. It is static.
        sampler: A Markov chain, for one plain chain a row.
        start: `(visible,)` or `(..., visible)`, as in `rj.sample`.
        clamp: True at the cells that keep their value in `start`. The others may be NaN there.

    Returns:
        States of shape `(..., visible)`.

    Examples:
        >>> rj.crbm.sample(key, rj.init_crbm(key, 3, 2, 6), np.eye(6), num_steps=10).shape
        (6, 3)
    """
    check_crbm(crbm)
    check_width("context", context, crbm.context_size)
    check_steps_fit("num_steps", num_steps, least=0)
    rows, size = context.reshape(-1, crbm.context_size), crbm.visible.size
    shape = (*context.shape[:-1], size)
    check_chains_fit("the number of rows in context", len(rows), crbm.rbm)
    if start is not None and start.shape not in (shape, (size,)):
        raise ValueError(
            f"start has shape {start.shape}, but expected {shape}, or {(size,)} for all."
        )
    if clamp is not None:
        check_has_start(start)
        check_clamp(clamp, jnp.zeros(shape))
    start, clamp = jax.tree.map(
        lambda x: jnp.broadcast_to(x, shape).reshape(-1, size), (start, clamp)
    )
    if len(rows) and anneals(num_steps, sampler, start, clamp):
        answer = draw(key, crbm, held_cells(start, clamp), rows, for_draws(1, num_steps))
        return answer.draws.reshape(shape)

    def plain_chain(key: Array, context: Array, start: Array | None, clamp: Array | None) -> Array:
        own = jax.tree.map(lambda x: x[None], (start, clamp))
        return chain_ends(key, given(crbm, context), 1, num_steps, sampler, *own)

    keys = split(key, len(rows))
    return jax.vmap(plain_chain)(keys, rows, start, clamp).reshape(shape)
