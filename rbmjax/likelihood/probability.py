"""Log-probabilities, given log Z."""

from jax import Array
from jax.typing import ArrayLike

from rbmjax._data import ArrayInput
from rbmjax.rbm import RBM, check_rbm, energy, free_energy
from rbmjax.units.support import checked_states


def log_prob(rbm: RBM, v: ArrayInput, *, log_z: ArrayLike) -> Array:
    """log p(v) = -F(v) - log Z, in nats. `(..., visible)` gives `(...)`.

    For the other marginal, use `log_prob(transpose(rbm), h, log_z=log_z)`. A row that is not a
    state (0 or 1 for Bernoulli units) is refused or, when traced, gives NaN.
    """
    check_rbm(rbm)
    return -free_energy(rbm, checked_states("v", v, rbm.visible)) - log_z


def log_joint(rbm: RBM, v: ArrayInput, h: ArrayInput, *, log_z: ArrayLike) -> Array:
    """log p(v, h) = -E(v, h) - log Z. `(..., visible)` and `(..., hidden)` give `(...)`."""
    check_rbm(rbm)
    v, h = checked_states("v", v, rbm.visible), checked_states("h", h, rbm.hidden)
    return -energy(rbm, v, h) - log_z
