"""Judge and return the average of the latest parameters (Polyak and Juditsky 1992).

At a high rate they circle the optimum, pushing the chains from mode to mode, and any one of them
may be tens of nats worse than their centre. The memory is a fixed share of the run so far, so it
suits a run of any length (Shamir and Zhang 2013).
"""

from typing import Any, NamedTuple

import jax
import numpy as np

from rbmjax._core.compiling import low_effort_jit

_MEMORY = 1 / 6
_SHORTEST_GAP, _GAPS_IN_A_RUN = 16, 100


class Average(NamedTuple):
    model: Any
    step: int  # of the last parameters in it


def next_step(step: int) -> int:
    """At which to take the parameters in. Those of neighbouring steps would add little."""
    gap = max(1 << (step // _GAPS_IN_A_RUN).bit_length() >> 1, _SHORTEST_GAP)
    return (step // gap + 1) * gap


def update(now: Average, model: Any, step: int, shortening: float = 1) -> Average:
    share = shortening * (step - now.step) / (_MEMORY * step)
    return Average(_blend(now.model, model, np.float32(share)) if share < 1 else model, step)


@low_effort_jit
def _blend(old: Any, new: Any, share: Any) -> Any:
    return jax.tree.map(lambda x, y: x + share.astype(x.dtype) * (y - x), old, new)
