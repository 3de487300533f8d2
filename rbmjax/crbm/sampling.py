"""Drawing a row for each context."""

import jax
import jax.numpy as jnp
from jax import Array

from rbmjax._core.checks import check_width
from rbmjax._core.memory import check_chains_fit
from rbmjax.crbm.model import CRBM, check_crbm, given
from rbmjax.data.arguments import CellMask, Context, StartingStates, compiled
from rbmjax.sampling import chains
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
    """One draw from p(v | context) for each row of context, each by a chain of its own.

    Args:
        key: A random key.
        crbm: The model.
        context: Of shape `(..., context_size)`.
        num_steps: Steps of `sampler` that each chain takes. It is static.
        sampler: The Markov chain; by default one Gibbs sweep a step.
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
    rows, size = context.reshape(-1, crbm.context_size), crbm.visible.size
    shape = (*context.shape[:-1], size)
    check_chains_fit("the number of rows in context", len(rows), crbm.rbm)
    if start is not None and start.shape not in (shape, (size,)):
        raise ValueError(
            f"start has shape {start.shape}, but expected {shape}, or {(size,)} for all."
        )
    if clamp is not None:
        check_clamp(clamp, jnp.zeros(shape))

    def draw(key: Array, context: Array, start: Array | None, clamp: Array | None) -> Array:
        return chains.sample(
            key,
            given(crbm, context),
            num_samples=1,
            num_steps=num_steps,
            sampler=sampler,
            start=start,
            clamp=clamp,
        )

    by_row = jax.tree.map(lambda x: jnp.broadcast_to(x, shape).reshape(-1, size), (start, clamp))
    return jax.vmap(draw)(jax.random.split(key, len(rows)), rows, *by_row).reshape(shape)
