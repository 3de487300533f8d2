"""What `fit` refuses before it trains: too large a model, and processes that disagree."""

import zlib
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rbmjax._core.hosts import check_same_everywhere, gathered, spans_processes
from rbmjax._core.memory import check_fits
from rbmjax._core.mesh import HIDDEN, check_hidden_size, count_shards
from rbmjax.fitting import fingerprint
from rbmjax.fitting.stage import Stage
from rbmjax.rbm.family import Model
from rbmjax.rbm.init import SMALLER_MODEL

# The model before and after an update, its gradient, and the snapshots to go back to.
_FEWEST_COPIES = 7
_ADVICE = "Each must make the same call."


def check_request(key: Array, model: Model, **options: Any) -> None:
    """`options` are numbers or arrays of them, which all processes must share."""
    for rbm in model.rbms:
        check_hidden_size(rbm.hidden.size)
    count = sum(x.size for rbm in model.rbms for x in jax.tree.leaves(rbm.weights))
    what, dtype = f"Training {count:,} weights", model.rbms[0].dtype
    check_fits(what, _FEWEST_COPIES * count, dtype, SMALLER_MODEL, count_shards(HIDDEN))
    if not spans_processes():
        return
    check_same_everywhere(
        _ADVICE,
        key=jax.random.key_data(key).tolist(),
        model=[f"{float(jnp.sum(abs(x))):.4g}" for x in jax.tree.leaves(model.parameters)],
        **{name: _hash_of_start(x) for name, x in options.items()},
    )


def check_same_stage(stage: Stage) -> None:
    """Processes with other trainers would drift apart, each sure that the model is shared."""
    if not spans_processes():
        return
    first, *others = gathered(fingerprint.facts_of_stage(stage))
    for index, theirs in enumerate(others, 1):
        if found := next(iter(fingerprint.differences(theirs, first).values()), None):
            raise ValueError(f"Process 0 (here) and process {index} differ in {found}. {_ADVICE}")


def _hash_of_start(x: Any) -> int:
    return zlib.crc32(repr(np.ravel(x)[:1000].tolist()).encode())
