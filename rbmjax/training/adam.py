"""`fit`'s own optimiser. It freezes nothing, so a centered step can pass over the weights once."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import optax
from jax import Array

from rbmjax import couplings
from rbmjax.kernels.primitive import kernels_take, with_kernel
from rbmjax.rbm.model import RBM, has_real_units
from rbmjax.training.centering import Offsets, layers_of, with_fields
from rbmjax.training.decay import knee_of, with_decay
from rbmjax.units.scaling import is_recoded

_B2, _EPS = 0.999, 1e-8
_WEIGHTS_IN_A_TASK, _MOST_TASKS = 2**15, 32


class Adam(NamedTuple):
    """An optax optimiser, with its schedule in view."""

    init: Callable[..., Any]
    update: Callable[..., Any]
    schedule: optax.Schedule
    b1: float

    @classmethod
    def of(
        cls, schedule: optax.Schedule, b1: float, decay: Array | None, least_pull: float
    ) -> Self:
        init, update = with_decay(optax.adam(schedule, b1, _B2, _EPS), decay, least_pull)
        return cls(init, update, schedule, b1)

    def can_step(self, rbm: RBM) -> bool:
        """Whether it would see this model as it is: with a bare matrix, and no scales or spins."""
        is_recast = has_real_units(rbm) or any(map(is_recoded, layers_of(rbm)))
        return isinstance(rbm.weights, Array) and not is_recast

    def step(self, rbm: RBM, gradient: RBM, state: Any, offsets: Offsets) -> tuple[RBM, Any]:
        """The model after `apply_steps` of an update, and the optimiser's state.

        It needs no `Corrections`, since Adam never reads the layers' parameters.
        """
        before = optax.tree.get(state, "ScaleByAdamState")
        decay, pull = (optax.tree.get(state, name, 0.0) for name in ("weight_decay", "least_pull"))
        corrections = [1 - b ** (before.count + 1) for b in (self.b1, _B2)]
        numbers = (
            self.schedule(before.count),
            decay,
            1 - self.b1,
            1 - _B2,
            *corrections,
            _EPS,
            knee_of(decay, pull),
        )
        arrays = [x.weights for x in (rbm, before.mu, before.nu, gradient)]
        arrays += [jnp.array(numbers, rbm.dtype), offsets.visible, offsets.hidden]
        has_kernel = all(x.dtype == jnp.float32 for x in arrays) and kernels_take(arrays)
        weights, mu, nu, down, up = (
            with_kernel(_native_step, _step, *arrays) if has_kernel else _step(*arrays)
        )

        steps, state = self.update(gradient, state, rbm)  # only the layers' part is compiled
        after = optax.tree.get(state, "ScaleByAdamState")
        moments = {"mu": after.mu.replace(weights=mu), "nu": after.nu.replace(weights=nu)}
        moved = optax.apply_updates(rbm, steps).replace(weights=weights)
        return with_fields(moved, -down, -up), optax.tree.set(state, **moments)


def _step(
    weights: Array,
    mu: Array,
    nu: Array,
    gradient: Array,
    numbers: Array,
    below: Array,
    above: Array,
) -> tuple[Array, ...]:
    """The new weights and moments, and the fields that the change sends from the offsets."""
    rate, decay, first_share, second_share, first_correction, second_correction = numbers[:6]
    eps, knee = numbers[6:]
    slope = gradient + decay * weights.clip(-knee, knee)
    mu = first_share * slope + (1 - first_share) * mu
    nu = second_share * slope**2 + (1 - second_share) * nu
    change = -rate * (mu / first_correction) / (jnp.sqrt(nu / second_correction) + eps)
    return weights + change, mu, nu, couplings.down(change, above), couplings.up(change, below)


def _native_step(weights: Array, *others: Array) -> tuple[Array, ...]:
    rows, columns = weights.shape
    tasks = min(-(-weights.size // _WEIGHTS_IN_A_TASK), _MOST_TASKS)
    shapes = *[weights.shape] * 3, (rows,), (tasks, columns)
    *results, up = jax.ffi.ffi_call(
        "rbmjax_adam",
        [jax.ShapeDtypeStruct(shape, weights.dtype) for shape in shapes],
        vmap_method="broadcast_all",  # an operand that is overwritten cannot be shared
        input_output_aliases={0: 0, 1: 1, 2: 2},
    )(weights, *others)
    return *results, up.sum(axis=0)
