"""Mean field: the independent layers that come nearest to a DBM's posterior."""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from rbmjax import couplings
from rbmjax._core.checks import check_steps, check_width
from rbmjax._core.memory import check_steps_fit
from rbmjax.data.arguments import VisibleStates, compiled
from rbmjax.data.arrays import ArrayInput
from rbmjax.data.support import checked_states
from rbmjax.dbm.model import DBM, check_dbm
from rbmjax.kernels.keys import fold_in, split
from rbmjax.rbm.model import in_one_dtype
from rbmjax.units.matching import neutral
from rbmjax.units.parts import log_marginal

MEAN_FIELD_STEPS = 50


class Posterior(NamedTuple):
    """Each layer's field under q, and its mean, from the visible layer up."""

    fields: list[Array]
    means: list[Array]


@compiled("num_steps")
def mean_field(
    dbm: DBM, v: VisibleStates, *, num_steps: int = MEAN_FIELD_STEPS
) -> tuple[Array, ...]:
    """The means of h1, ..., hL under q(h | v).

    It starts with one pass up. Each of `num_steps` iterations then sets the odd layers, and next
    the even ones, to their means given their neighbours', which never lowers the bound.

    Args:
        dbm: The model.
        v: Visible states, of shape `(..., visible)`.
        num_steps: Iterations. It is static.

    Returns:
        One array for each hidden layer, of shape `(..., its width)`.

    Examples:
        >>> [x.shape for x in rj.dbm.mean_field(rj.init_dbm(key, (3, 2, 4)), np.eye(3))]
        [(3, 2), (3, 4)]
    """
    check_dbm(dbm)
    check_width("v", v, dbm.visible.size)
    return tuple(fit_mean_field(dbm, v, None, num_steps).means[1:])


def elbo(
    key: Array,
    dbm: DBM,
    v: ArrayInput,
    *,
    log_z: ArrayLike,
    num_samples: int = 1,
    num_steps: int = MEAN_FIELD_STEPS,
) -> Array:
    """The mean-field bound on log p(v): -E(v, means) + entropy - log Z.

    Mean field has local optima, so this keeps the best of `num_samples` starts: that of
    `mean_field`, and then random ones. With log Z from AIS the result is an estimate of a bound,
    not a bound. The counts are static.

    Args:
        key: A random key.
        dbm: The model.
        v: Visible states, of shape `(..., visible)`.
        log_z: The log partition function, exact or estimated.
        num_samples: Starts of mean field.
        num_steps: Iterations from each.

    Returns:
        One value a row, of shape `(...)`.

    Examples:
        >>> dbm = rj.init_dbm(key, (3, 2, 2))
        >>> round(float(rj.dbm.elbo(key, dbm, [1, 0, 1], log_z=np.log(128))), 1)
        -2.1
    """
    check_dbm(dbm)
    v = checked_states("v", v, dbm.visible)
    return best_bound(key, dbm, v, None, num_samples, num_steps) - log_z


@compiled("num_samples", "num_steps")
def best_bound(
    key: Array, dbm: DBM, v: Array, observed: Array | None, num_samples: int, num_steps: int
) -> Array:
    """The bound plus log Z, on the likelihood of the observed cells."""
    check_steps_fit("num_samples", num_samples, width=2 + v.size // dbm.visible.size)

    def from_start(key: Array | None) -> Array:
        q = fit_mean_field(dbm, v, observed, num_steps, key)
        return log_weight(dbm, q.fields, q.means, observed)

    if num_samples == 1:
        return from_start(None)
    others = lax.map(from_start, split(key, num_samples - 1))
    return jnp.maximum(from_start(None), others.max(axis=0))


def fit_mean_field(
    dbm: DBM, v: Array, observed: Array | None, num_steps: int, key: Array | None = None
) -> Posterior:
    """Mean field, in which cells that are not observed are more hidden units.

    It starts from a pass up or, given a key, from random states.
    """
    check_steps("num_steps", num_steps, least=0)
    dbm = in_one_dtype(dbm)
    units, weights, top = dbm.units, dbm.weights, len(dbm.weights)
    v = v.astype(weights[0].dtype)

    def with_field(q: Posterior, layer: int, field: Array) -> Posterior:
        fields, means = list(q.fields), list(q.means)
        fields[layer], means[layer] = field, units[layer].mean(field)
        if layer == 0:
            means[0] = v if observed is None else jnp.where(observed, v, means[0])
        return Posterior(fields, means)

    zeros = [jnp.zeros((*v.shape[:-1], layer.size), v.dtype) for layer in units]
    q = with_field(Posterior(zeros, zeros), 0, zeros[0])
    from_data = data_field(dbm, v, observed)

    def iterate(_: Array, q: Posterior) -> Posterior:
        for layer in free_layers(dbm, observed):
            q = with_field(q, layer, layer_field(dbm, q.means, layer, from_data))
        return q

    for layer in range(1, top + 1):
        field = couplings.up(weights[layer - 1], q.means[layer - 1])
        if layer < top and key is None:
            field *= 2  # in place of the input from above
        elif layer < top and key is not None:
            above = neutral(units[layer + 1]).sample(fold_in(key, layer), zeros[layer + 1])
            field += couplings.down(weights[layer], above)
        q = with_field(q, layer, field)
    return lax.fori_loop(0, num_steps, iterate, q)


def free_layers(dbm: DBM, observed: Array | None) -> tuple[int, ...]:
    """The odd layers and then the even ones, with the visible layer if it has holes."""
    count = len(dbm.units)
    return *range(1, count, 2), *range(2 if observed is None else 0, count, 2)


def data_field(dbm: DBM, v: Array, observed: Array | None) -> Array | None:
    """The field that whole rows send up, which stays the same from step to step."""
    return couplings.up(dbm.weights[0], v) if observed is None else None


def layer_field(dbm: DBM, states: Sequence[Array], layer: int, from_data: Array | None) -> Array:
    """The field on a layer from the states, or the means, of its neighbours."""
    fields = []
    if layer == 1 and from_data is not None:
        fields.append(from_data)
    elif layer:
        fields.append(couplings.up(dbm.weights[layer - 1], states[layer - 1]))
    if layer < len(dbm.weights):
        fields.append(couplings.down(dbm.weights[layer], states[layer + 1]))
    return sum(fields[1:], fields[0])


def log_weight(
    dbm: DBM, fields: Sequence[Array], states: Sequence[Array], observed: Array | None
) -> Array:
    """-E(v, h) - log q(h | v), where q has these fields and h takes in the missing cells.

    The free units' own energies cancel, and the rest is linear in each layer. So at q's means this
    is its mean under q: the bound plus log Z.
    """
    pairs = zip(dbm.weights, states, states[1:], strict=False)
    total = sum(jnp.sum(couplings.up(weights, x) * y, axis=-1) for weights, x, y in pairs)
    for layer in free_layers(dbm, observed):
        total += dbm.units[layer].cgf(fields[layer]) - (fields[layer] * states[layer]).sum(-1)
    if observed is None:
        return total - dbm.visible.energy(states[0])
    return total + log_marginal(dbm.visible, states[0], fields[0], observed)
