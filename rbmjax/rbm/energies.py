"""The RBM's energy, its free energy and its two conditionals."""

from jax import Array

from rbmjax import couplings
from rbmjax._core.checks import check_width
from rbmjax.data.arguments import HiddenStates, VisibleStates, compiled
from rbmjax.rbm.model import RBM, check_rbm


@compiled()
def energy(rbm: RBM, v: VisibleStates, h: HiddenStates) -> Array:
    """E(v, h) = U_v(v) + U_h(h) - v'Wh.

    Args:
        rbm: The model.
        v: Visible states, of shape `(..., visible)`.
        h: Hidden states, of shape `(..., hidden)`.

    Returns:
        One value a row, of shape `(...)`.

    Examples:
        >>> rbm = rj.RBM(rj.Bernoulli.init(3), rj.Bernoulli.init(2), jnp.zeros((3, 2)))
        >>> rbm = rbm.replace(weights=jnp.ones((3, 2)))
        >>> float(rj.energy(rbm, jnp.ones(3), jnp.ones(2)))
        -6.0
    """
    field = hidden_field(rbm, v)
    check_width("h", h, rbm.hidden.size)
    v, h = v.astype(field.dtype), h.astype(field.dtype)
    return rbm.visible.energy(v) + rbm.hidden.energy(h) - (field * h).sum(axis=-1)


@compiled()
def free_energy(rbm: RBM, v: VisibleStates) -> Array:
    """F(v) = U_v(v) - G_h(v'W), so that p(v) = exp(-F(v)) / Z.

    For the hidden layer's free energy, use `free_energy(transpose(rbm), h)`.

    Args:
        rbm: The model.
        v: Visible states, of shape `(..., visible)`.

    Returns:
        One value a row, of shape `(...)`. Lower is more probable.

    Examples:
        >>> rbm = rj.RBM(rj.Bernoulli.init(3), rj.Bernoulli.init(2), jnp.zeros((3, 2)))
        >>> round(float(rj.free_energy(rbm, jnp.ones(3))), 3)
        -1.386
    """
    field = hidden_field(rbm, v)
    return rbm.visible.energy(v.astype(field.dtype)) - rbm.hidden.cgf(field)


@compiled()
def hidden_mean(rbm: RBM, v: VisibleStates) -> Array:
    """E[h | v], or sigmoid(b + v'W) for Bernoulli units.

    Args:
        rbm: The model.
        v: Visible states, of shape `(..., visible)`.

    Returns:
        The means, of shape `(..., hidden)`.

    Examples:
        >>> rbm = rj.RBM(rj.Bernoulli.init(3), rj.Bernoulli.init(2), jnp.zeros((3, 2)))
        >>> rj.hidden_mean(rbm, [1, 0, 1]).tolist()
        [0.5, 0.5]
    """
    field = hidden_field(rbm, v)
    return rbm.hidden.mean(field)


@compiled()
def visible_mean(rbm: RBM, h: HiddenStates) -> Array:
    """E[v | h], or sigmoid(a + Wh) for Bernoulli units.

    Args:
        rbm: The model.
        h: Hidden states, of shape `(..., hidden)`.

    Returns:
        The means, of shape `(..., visible)`.

    Examples:
        >>> rbm = rj.RBM(rj.Bernoulli.init(3), rj.Bernoulli.init(2), jnp.zeros((3, 2)))
        >>> rj.visible_mean(rbm, [1, 0]).tolist()
        [0.5, 0.5, 0.5]
    """
    field = visible_field(rbm, h)
    return rbm.visible.mean(field)


@compiled()
def sample_hidden(key: Array, rbm: RBM, v: VisibleStates) -> Array:
    """A draw from p(h | v).

    Args:
        key: A random key.
        rbm: The model.
        v: Visible states, of shape `(..., visible)`.

    Returns:
        States of shape `(..., hidden)`.

    Examples:
        >>> rj.sample_hidden(key, rj.init_rbm(key, 3, 2), np.eye(3)).shape
        (3, 2)
    """
    field = hidden_field(rbm, v)
    return rbm.hidden.sample(key, field)


@compiled()
def sample_visible(key: Array, rbm: RBM, h: HiddenStates) -> Array:
    """A draw from p(v | h).

    Args:
        key: A random key.
        rbm: The model.
        h: Hidden states, of shape `(..., hidden)`.

    Returns:
        States of shape `(..., visible)`.

    Examples:
        >>> rj.sample_visible(key, rj.init_rbm(key, 3, 2), np.eye(2)).shape
        (2, 3)
    """
    field = visible_field(rbm, h)
    return rbm.visible.sample(key, field)


def hidden_field(rbm: RBM, v: Array) -> Array:
    check_rbm(rbm)
    check_width("v", v, rbm.visible.size)
    return couplings.up(rbm.weights, v)


def visible_field(rbm: RBM, h: Array) -> Array:
    check_rbm(rbm)
    check_width("h", h, rbm.hidden.size)
    return couplings.down(rbm.weights, h)
