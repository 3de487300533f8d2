"""Log-probabilities, given log Z."""

from jax import Array, lax
from jax.typing import ArrayLike

from rbmjax._core.checks import check_table, check_width
from rbmjax.data.arguments import VisibleStates, compiled
from rbmjax.data.arrays import ArrayInput
from rbmjax.data.support import checked_states
from rbmjax.rbm.energies import energy, free_energy
from rbmjax.rbm.model import RBM, check_rbm


def log_prob(rbm: RBM, v: ArrayInput, *, log_z: ArrayLike) -> Array:
    """log p(v) = -F(v) - log Z, in nats.

    For the other marginal, use `log_prob(transpose(rbm), h, log_z=log_z)`. A row that is not a
    state (0 or 1 for Bernoulli units) is refused or, when traced, gives NaN. For relaxed or
    straight-through states, use `surrogate_log_prob`.

    Args:
        rbm: The model.
        v: Visible states, of shape `(..., visible)`.
        log_z: The log partition function, exact or estimated.

    Returns:
        One value a row, of shape `(...)`.

    Examples:
        >>> rbm = rj.RBM(rj.Bernoulli.init(3), rj.Bernoulli.init(2), jnp.zeros((3, 2)))
        >>> round(float(jnp.exp(rj.log_prob(rbm, [1, 0, 1], log_z=rj.exact_log_partition(rbm)))), 3)
        0.125
    """
    check_rbm(rbm)
    return -free_energy(rbm, checked_states("v", v, rbm.visible)) - log_z


@compiled()
def surrogate_log_prob(rbm: RBM, z: VisibleStates, *, samples: VisibleStates) -> Array:
    """-F(z) + the mean F of the samples, which has the gradient of log p(z) and needs no log Z.

    Use it in a loss. Its value is not log p(z): to report that, use `score`.

    Args:
        rbm: The model.
        z: `(..., visible)`. They may be relaxed, such as values between 0 and 1.
        samples: `(rows, visible)`, drawn from the model, as by persistent chains. No gradient flows
            through them.

    Returns:
        One value a row, of shape `(...)`.

    Examples:
        >>> rbm = rj.init_rbm(key, 3, 2)
        >>> chains = rj.gibbs_step(key, rbm, jnp.zeros((100, 3)))
        >>> jax.grad(rj.surrogate_log_prob)(rbm, jnp.array([0.1, 0.9, 1.0]), samples=chains)
        RBM(3 Bernoulli, 2 Bernoulli; 11 float32 parameters)
    """
    check_rbm(rbm)
    check_width("z", z, rbm.visible.size)
    check_table("samples", samples.shape, rbm.visible.size)
    return free_energy(rbm, lax.stop_gradient(samples)).mean() - free_energy(rbm, z)


def log_joint(rbm: RBM, v: ArrayInput, h: ArrayInput, *, log_z: ArrayLike) -> Array:
    """log p(v, h) = -E(v, h) - log Z.

    Args:
        rbm: The model.
        v: Visible states, of shape `(..., visible)`.
        h: Hidden states, of shape `(..., hidden)`.
        log_z: The log partition function, exact or estimated.

    Returns:
        One value a row, of shape `(...)`.

    Examples:
        >>> rbm = rj.RBM(rj.Bernoulli.init(3), rj.Bernoulli.init(2), jnp.zeros((3, 2)))
        >>> round(float(rj.log_joint(rbm, [1, 0, 1], [0, 1], log_z=np.log(32))), 3)
        -3.466
    """
    check_rbm(rbm)
    v, h = checked_states("v", v, rbm.visible), checked_states("h", h, rbm.hidden)
    return -energy(rbm, v, h) - log_z
