"""Drawing from a DBN, freely or given some cells of a row."""

import jax.numpy as jnp
from jax import Array
from jax.sharding import Mesh

from rbmjax._core.mesh import takes_mesh
from rbmjax.data.arguments import CellMask, ClassLabels, StartingStates, compiled
from rbmjax.data.labels import Labels, check_one_a_row
from rbmjax.dbn.model import DBN, check_dbn, upward
from rbmjax.dbn.passes import draw_down, draw_up
from rbmjax.inference.drawing import anneals, draw_rows, held_cells
from rbmjax.inference.impute import SAMPLER_BELOW_THE_TOP
from rbmjax.kernels.keys import split
from rbmjax.sampling.chains import chain_ends, check_sampling, checked_start
from rbmjax.sampling.protocol import Sampler


@takes_mesh
@compiled("num_samples", "num_steps", "sampler")
def sample(
    key: Array,
    dbn: DBN,
    *,
    num_samples: int,
    num_steps: int = 1000,
    sampler: Sampler | None = None,
    labels: ClassLabels = None,
    start: StartingStates = None,
    clamp: CellMask = None,
    mesh: Mesh | None = None,
) -> Array:
    """Draw from the top RBM as `rj.sample` does, then once down through each layer.

    With a `clamp`, the draws are from the whole DBN given those cells. The counts and the sampler
    are static.

    Args:
        key: A random key.
        dbn: The model.
        num_samples: The number of draws.
        num_steps: The most sweeps that a chain may spend.
        sampler: A Markov chain for the top RBM, to run plain chains there.
        labels: The class to hold the draws to: one for all, or `(num_samples,)`, where -1 leaves a
            draw free.
        start: `(visible,)` for all draws, or `(num_samples, visible)`. If nothing clamps it, q
            carries it upwards, and plain chains start there.
        clamp: True at the cells that keep their value in `start`. The others may be NaN there.
        mesh: Devices to split the work over, as in `fit`.

    Returns:
        States of shape `(num_samples, visible)`.

    Examples:
        >>> rj.dbn.sample(key, rj.init_dbn(key, (3, 2, 2)), num_samples=4, num_steps=10).shape
        (4, 3)
    """
    check_dbn(dbn)
    check_sampling(num_samples, num_steps, *dbn.layers)
    starts = checked_start(start, clamp, num_samples, dbn.visible.size)
    if labels is not None and labels.codes.shape:
        check_one_a_row("labels", labels, num_samples)
    (*lower, top), (key, start_key, *down_keys) = dbn.layers, split(key, len(dbn.layers) + 1)
    width, held = top.visible.size - dbn.num_labels, held_cells(start, clamp)
    if held is not None and lower:
        if sampler is not None:
            raise ValueError(SAMPLER_BELOW_THE_TOP)
        return draw_rows(key, dbn, num_samples, max(num_steps, 1), _labelled(held, labels))
    if labels is not None or (dbn.num_labels and start is not None):
        free = jnp.full((1, width), jnp.nan)
        held = _labelled(free if held is None else held, labels or _no_label(dbn))
    if anneals(num_steps, sampler, start, clamp):
        x = draw_rows(key, top, num_samples, num_steps, held)
    else:
        if starts is not None:
            starts = draw_up(start_key, upward(dbn)[:-1], starts.astype(top.dtype))[-1]
        if held is not None:
            held = jnp.broadcast_to(held, (num_samples, top.visible.size))
            starts = held if starts is None else held.at[:, :width].set(starts)
            clamp = ~jnp.isnan(held)
        x = chain_ends(key, top, num_samples, num_steps, sampler, starts, clamp)
    return draw_down(down_keys, lower, x[:, :width])[0]


def _no_label(dbn: DBN) -> Labels:
    return Labels(jnp.array(-1), dbn.num_labels, are_complete=False)


def _labelled(held: Array, labels: Labels | None) -> Array:
    """With the columns of a label, which are NaN where that is free."""
    if labels is None:
        return held
    one_hots = jnp.where(labels.codes.reshape(-1, 1) < 0, jnp.nan, labels.one_hots(held.dtype))
    count = max(len(held), len(one_hots))
    return jnp.hstack([jnp.broadcast_to(x, (count, x.shape[1])) for x in (held, one_hots)])
