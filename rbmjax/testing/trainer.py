"""Checking a trainer against a distribution that is small enough to enumerate."""

import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from rbmjax._core.memory import check_steps_fit
from rbmjax.data.arguments import compiled
from rbmjax.kernels.draws import categorical, uniform
from rbmjax.kernels.keys import split, split_keys
from rbmjax.likelihood.exact import exact_log_partition
from rbmjax.rbm.energies import free_energy
from rbmjax.rbm.init import init_rbm
from rbmjax.rbm.model import RBM
from rbmjax.training.protocol import Trainer, require_trainer

_STATES = np.array([*itertools.product([0, 1], repeat=5)], np.float32)
_PATTERNS, _SHARES, _NOISE = [[1, 1, 1, 0, 0], [0, 1, 1, 1, 1]], [0.7, 0.3], 0.1
_NUM_HIDDEN, _BATCH_SIZE, _MISSING = 4, 128, 0.3
_MOST_LEFT = 0.2  # of the divergence of independent units

_CURES = {
    "plain rows": "Check the sign of its gradient.",
    "weighted rows": "Make each row count by its sample_weight, which may have any sum.",
    "rows with holes": "Make it fill or skip the cells where observed is False.",
}


def check_trainer(
    key: Array, trainer: Trainer, *, num_steps: int = 10_000, with_holes: bool = True
) -> dict[str, float]:
    """Assert that a trainer learns a small distribution from plain, weighted and incomplete rows.

    In each case the mean model over the last quarter of the run must close four fifths of the gap
    between independent units and the truth. The trainer's state must keep its form, and what a
    missing cell holds must not change the result.

    Args:
        key: A random key.
        trainer: The trainer to check.
        num_steps: Updates a case. Raise it for a trainer that is right but slow.
        with_holes: False skips the case with missing cells.

    Returns:
        The exact KL divergence from the truth to the trained model, by case.

    Raises:
        AssertionError: Naming the first case that failed.

    Examples:
        >>> found = rj.testing.check_trainer(key, rj.pcd(optax.adam(0.01)), num_steps=1000)
        >>> max(found.values()) < 0.05
        True
    """
    require_trainer(trainer)
    check_steps_fit("num_steps", num_steps, width=35)  # three keys, and the model
    flips = abs(_STATES[:, None] - _PATTERNS).sum(axis=-1, dtype=float)
    p = _NOISE**flips * (1 - _NOISE) ** (_STATES.shape[1] - flips) @ _SHARES
    independent = np.where(_STATES, p @ _STATES, 1 - p @ _STATES).prod(axis=1)
    limit, found = _MOST_LEFT * p @ np.log(p / independent), {}
    for case in [*_CURES][: None if with_holes else -1]:
        rbm = _trained(key, trainer, p, np.nan, case, num_steps)
        if case == "rows with holes":
            other = _trained(key, trainer, p, 1.0, case, num_steps)
            if not jax.tree.all(jax.tree.map(np.array_equal, rbm, other)):
                raise AssertionError(f"Case '{case}': it reads missing cells. {_CURES[case]}")
        log_q = -free_energy(rbm, _STATES) - exact_log_partition(rbm)
        found[case] = float(p @ (np.log(p) - np.asarray(log_q)))
        if not found[case] < limit:
            raise AssertionError(
                f"Case '{case}': after {num_steps} steps the model is {found[case]:.3f} nats from "
                f"the truth, but must be within {limit:.3f}. {_CURES[case]} If it is only slow, "
                "raise num_steps."
            )
    return found


@compiled("trainer", "case", "num_steps")
def _trained(key: Array, trainer: Any, p: Array, hole: Any, case: str, num_steps: int) -> RBM:
    def draw(key: Array) -> Array:
        return jnp.asarray(_STATES)[categorical(key, jnp.log(p), (_BATCH_SIZE,))]

    def step(state: Any, keys: Array) -> tuple[Any, RBM]:
        batch, weight, observed = draw(keys[0]), None, None
        if case == "weighted rows":
            batch, weight = (jnp.concatenate([x] * 4) for x in (_STATES, 10 * p))
        if case == "rows with holes":
            observed = uniform(keys[1], batch.shape, jnp.float32) > _MISSING
            batch = jnp.where(observed, batch, hole)
        new, _ = trainer.step(keys[2], state, batch, sample_weight=weight, observed=observed)
        if _form(new) != _form(state):
            raise AssertionError(
                f"Case '{case}': step changed the state's structure, shapes or types, which no "
                "scan allows. Give init's state the form that step returns."
            )
        return new, new.rbm

    model_key, row_key, init_key, step_key = split_keys(key, 4)
    state = trainer.init(
        init_key, init_rbm(model_key, _STATES.shape[1], _NUM_HIDDEN), draw(row_key)
    )
    if not isinstance(getattr(state, "rbm", None), RBM):
        raise AssertionError("init must return a state whose rbm is the model.")
    _, models = lax.scan(step, state, split(step_key, (num_steps, 3)))
    return jax.tree.map(lambda x: x[-num_steps // 4 :].mean(axis=0), models)


def _form(state: Any) -> Any:
    return jax.tree.structure(state), [
        (x.shape, x.dtype) for x in map(jnp.asarray, jax.tree.leaves(state))
    ]
