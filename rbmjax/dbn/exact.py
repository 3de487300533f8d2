"""A small DBN's likelihood, bound and gap, by enumeration.

Both the likelihood and the bound are found a layer at a time from the top, so the cost is set by
pairs of neighbouring layers, not by all layers together.
"""

import functools
import itertools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from rbmjax._core.compiling import count_elements, low_effort_jit
from rbmjax._core.linalg import precise_matmul
from rbmjax.data.arrays import ArrayInput
from rbmjax.data.support import checked_states
from rbmjax.dbn.model import DBN, check_dbn, top_log_f, upward
from rbmjax.likelihood.exact import exact_log_partition, partition_cost
from rbmjax.rbm.energies import hidden_field, visible_field
from rbmjax.rbm.model import RBM
from rbmjax.units.states import count_states, map_states

_MAX_STATES = 2**22
_MAX_PAIRS = 2**36
_PAIRS_PER_BLOCK = 2**22
_TERMS_AN_ELEMENT = 32  # most are in products, which are as fast however the rest is compiled

# From log p(x | h) + (the value of h) and log q(h | x), each over all h, to the value of x.
_Reduction = Callable[[Array, Array], Array]


def exact_log_prob(dbn: DBN, v: ArrayInput) -> Array:
    """log p(v), summed over every hidden state.

    Refused unless each layer between the visible and the top one has at most 2^22 states, two such
    neighbours have at most 2^36 together, and the top RBM has an exact log Z.

    Args:
        dbn: The model.
        v: Visible states, of shape `(..., visible)`.

    Returns:
        One value a row, of shape `(...)`.

    Examples:
        >>> round(float(rj.dbn.exact_log_prob(rj.init_dbn(key, (3, 2, 2)), [1, 0, 1])), 1)
        -2.1
    """
    return _enumerate(dbn, _checked(dbn, v), _marginalise)


def exact_elbo(dbn: DBN, v: ArrayInput) -> Array:
    """`elbo` with its mean over q and its log Z both exact. Limits as for `exact_log_prob`.

    Args:
        dbn: The model.
        v: Visible states, of shape `(..., visible)`.

    Returns:
        One value a row, of shape `(...)`.

    Examples:
        >>> round(float(rj.dbn.exact_elbo(rj.init_dbn(key, (3, 2, 2)), [1, 0, 1])), 1)
        -2.1
    """
    return _enumerate(dbn, _checked(dbn, v), _average_over_q)


def exact_posterior_kl(dbn: DBN, v: ArrayInput) -> Array:
    """KL(q(h | v) || p(h | v)) = log p(v) - ELBO(v). Limits as for `exact_log_prob`.

    Args:
        dbn: The model.
        v: Visible states, of shape `(..., visible)`.

    Returns:
        One value a row, of shape `(...)`.

    Examples:
        >>> round(float(rj.dbn.exact_posterior_kl(rj.init_dbn(key, (3, 2, 2)), [1, 0, 1])), 2)
        0.0
    """
    return jnp.maximum(exact_log_prob(dbn, v) - exact_elbo(dbn, v), 0)


def enumeration_cost(dbn: DBN, num_rows: int) -> float:
    """The number of terms in `exact_log_prob`; infinite if it would refuse."""
    *lower, top = dbn.layers
    counts = [count_states(rbm.hidden) for rbm in lower]
    pairs = [below * above for below, above in itertools.pairwise(counts)]
    if max(counts, default=0) > _MAX_STATES or max(pairs, default=0) > _MAX_PAIRS:
        return math.inf
    tables = sum(count * rbm.visible.size for count, rbm in zip(counts, lower, strict=True))
    ends = (
        num_rows * counts[0] + counts[-1] * top.hidden.size * max(dbn.num_labels, 1) if lower else 0
    )
    return partition_cost(top) + sum(pairs) + tables + ends


def _checked(dbn: DBN, v: Array) -> Array:
    check_dbn(dbn)
    if enumeration_cost(dbn, 1) == math.inf:
        widths = (dbn.visible.size, *(rbm.hidden.size for rbm in dbn.layers))
        raise ValueError(
            f"A DBN of widths {widths} is too large for an exact sum, which allows 2^22 states in "
            "a middle layer, 2^36 in two neighbours and 2^30 in the top RBM's smaller layer. "
            "Use rj.dbn.elbo, or let rj.evaluate choose."
        )
    return checked_states("v", v, dbn.visible)


def _work(dbn: DBN, v: Array, reduce: _Reduction) -> float:
    terms = enumeration_cost(dbn, math.prod(v.shape[:-1]))
    return count_elements(dbn, v) + terms / _TERMS_AN_ELEMENT


@functools.partial(low_effort_jit, static_argnames="reduce", work=_work)
def _enumerate(dbn: DBN, v: Array, reduce: _Reduction) -> Array:
    values = _values(dbn, reduce)(v.reshape(-1, v.shape[-1]))
    return values.reshape(v.shape[:-1]) - exact_log_partition(dbn.layers[-1])


def enumerated_log_f(dbn: DBN, allowed_labels: Array | None) -> Callable[[Array], Array]:
    """From rows to their log p + log Z."""
    return _values(dbn, _marginalise, allowed_labels)


def _values(
    dbn: DBN, reduce: _Reduction, allowed_labels: Array | None = None
) -> Callable[[Array], Array]:
    value: Callable[[Array], Array] = functools.partial(
        top_log_f, dbn, allowed_labels=allowed_labels
    )
    for rbm, q in zip(reversed(dbn.layers[:-1]), reversed(upward(dbn)[:-1]), strict=True):
        value = _value_below(rbm, q, value, reduce)
    return value


def _value_below(
    rbm: RBM, q: RBM, value_above: Callable[[Array], Array], reduce: _Reduction
) -> Callable[[Array], Array]:
    """List the values of all hidden states, and return the function that values visible rows."""
    tabulate = functools.partial(map_states, units=rbm.hidden, dtype=rbm.dtype)
    states = tabulate(lambda h: h).reshape(-1, rbm.hidden.size)
    table = tabulate(lambda h: value_above(h) - rbm.visible.cgf(visible_field(rbm, h))).ravel()
    own_energy = q.hidden.energy(states)

    def value_of_row(x: Array) -> Array:
        coupling, field = precise_matmul(hidden_field(rbm, x), states.T), hidden_field(q, x)
        log_q = precise_matmul(field, states.T) - own_energy - q.hidden.cgf(field)
        return reduce(coupling + table, log_q) - rbm.visible.energy(x.astype(field.dtype))

    rows_per_block = max(1, _PAIRS_PER_BLOCK // len(states))
    return lambda rows: lax.map(value_of_row, rows, batch_size=min(rows_per_block, len(rows)))


def _marginalise(log_p: Array, log_q: Array) -> Array:
    return jax.nn.logsumexp(log_p)


def _average_over_q(log_p: Array, log_q: Array) -> Array:
    # Normalising q again keeps its rounding error from being multiplied by a large log p.
    return jnp.sum(jax.nn.softmax(log_q) * (log_p - log_q))
