"""`generate`: new rows from any model."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh

from rbmjax._core.checks import check_count, check_steps
from rbmjax._core.cures import option
from rbmjax._core.hosts import to_host
from rbmjax._core.memory import check_chains_fit
from rbmjax._core.mesh import off_the_mesh, takes_mesh
from rbmjax._core.printing import warn
from rbmjax.data.arrays import ArrayInput, as_array, is_traced
from rbmjax.data.context import context_reader
from rbmjax.inference.arguments import checked_model, checked_rows, flat, flat_context
from rbmjax.inference.drawing import draw, for_draws
from rbmjax.likelihood.question import Answer
from rbmjax.likelihood.weighing import MOST_DRIFT

_SWEEPS_AFTER_THE_ANNEAL = 500
_MOST_ERROR = 0.25  # nats, as from 16 effective chains


@takes_mesh
def generate(
    key: Array,
    model: Any,
    *,
    num_samples: int,
    given: ArrayInput = None,
    context: ArrayInput = None,
    max_steps: int = 3000,
    mesh: Mesh | None = None,
) -> Array:
    """Draw rows from a model, with each of its modes in its true share.

    The draws are exact where a layer is cheap to sum. Otherwise chains anneal from inside each
    mode, for as long as the model needs, and their ends are drawn by weight. Outside `jit`, a
    warning tells if `max_steps` was too few. The counts are static.

    Args:
        key: A random key.
        model: An RBM, a DBN, a DBM or a CRBM. A label is summed out.
        num_samples: The number of rows.
        given: One row, with NaN at the cells to draw, or one such row for each sample.
        context: For a CRBM: one row, or one for each sample.
        max_steps: The longest that the anneal may grow.
        mesh: Devices to split the work over, as in `fit`.

    Returns:
        States of shape `(num_samples, visible)`.

    Examples:
        >>> magnet = rj.RBM(rj.Spin.init(20), rj.Spin.init(4), jnp.ones((20, 4)))
        >>> round(float((rj.generate(key, magnet, num_samples=2000)[:, 0] > 0).mean()), 1)
        0.5
        >>> down = [-1] * 3 + [np.nan] * 17
        >>> round(float(rj.generate(key, magnet, num_samples=2000, given=down).mean()), 1)
        -1.0
    """
    view = checked_model(model)
    check_count("num_samples", num_samples)
    check_steps("max_steps", max_steps)
    check_chains_fit("num_samples", num_samples, view.rbms[0])
    held = None if given is None else flat(checked_rows("given", given, view), view)
    if held is not None and len(held) not in (1, num_samples):
        raise ValueError(
            f"given has {len(held)} rows, but must have one for all samples or one for each of the "
            f"{num_samples}."
        )
    context = None if context is None else as_array("context", context, context_reader(view))
    has_many = any(math.prod(x.shape[:-1]) > 1 for x in (held, context) if x is not None)
    count = num_samples if has_many else 1
    held = None if held is None else jnp.broadcast_to(held, (count, held.shape[1]))
    question = for_draws(num_samples // count, max_steps + _SWEEPS_AFTER_THE_ANNEAL, max_steps)
    answer = draw(key, model, held, flat_context(context, view, (count,)), question)
    if not is_traced(answer):
        _warn_if_unsettled(answer, question.num_draws, max_steps)
    return off_the_mesh(answer.draws.reshape(num_samples, -1))


def _warn_if_unsettled(answer: Answer, count: int, max_steps: int) -> None:
    error, drift = (np.median(to_host(x)) for x in (answer.stderr, answer.drift))
    if error > max(_MOST_ERROR, 1 / math.sqrt(count)) or drift > 2 * MOST_DRIFT:
        warn(
            f"generate could not reach equilibrium in {np.max(to_host(answer.num_steps))} steps: "
            f"log Z has an error of {error:.2f} nats, and last moved by {drift:.2f}. The modes may "
            f"have the wrong shares. Raise {option('max_steps')} above {max_steps}."
        )
