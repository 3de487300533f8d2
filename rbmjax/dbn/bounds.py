"""A DBN's joint probability, and bounds and estimates of its likelihood."""

from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from rbmjax import couplings
from rbmjax._core.checks import check_count, check_layer_count, check_shape
from rbmjax._core.compiling import low_effort_jit
from rbmjax._core.memory import check_steps_fit
from rbmjax.data.arguments import ClassLabels, compiled
from rbmjax.data.arrays import ArrayInput
from rbmjax.data.support import checked_states
from rbmjax.dbn.model import DBN, check_dbn, downward, top_log_f, upward
from rbmjax.dbn.passes import draw_up
from rbmjax.inference import sums
from rbmjax.kernels.draws import categorical
from rbmjax.kernels.keys import split
from rbmjax.likelihood.estimate import Estimate, log_mean
from rbmjax.rbm.energies import energy, hidden_field, hidden_mean, sample_visible, visible_field
from rbmjax.rbm.labelled import Labelled
from rbmjax.sampling.missing import fill
from rbmjax.units.parts import log_conditional, log_marginal


def log_joint(
    dbn: DBN, states: Sequence[ArrayInput], *, log_z: ArrayLike, labels: ArrayInput = None
) -> Array:
    """log p(v, h1, ..., hL) = log p(v | h1) + ... - E_top(h(L-1), hL) - log Z.

    Args:
        dbn: The model.
        states: `(v, h1, ..., hL)`, each of shape `(..., width)`.
        log_z: The top RBM's log Z.
        labels: One class or `(...)`. Without them, or at -1, the label is summed out.

    Returns:
        One value a row, of shape `(...)`.

    Examples:
        >>> dbn = rj.init_dbn(key, (3, 2, 2))
        >>> states = [0, 0, 0], [0, 0], [0, 0]
        >>> round(float(rj.dbn.log_joint(dbn, states, log_z=np.log(16)) / np.log(2)), 3)
        -7.0
    """
    check_dbn(dbn)
    units = [dbn.visible, *(rbm.hidden for rbm in dbn.layers)]
    check_layer_count(states, len(units))
    states = [checked_states(f"states[{i}]", x, units[i]) for i, x in enumerate(states)]
    return _log_joint(dbn, states, labels) - log_z


def elbo(key: Array, dbn: DBN, v: ArrayInput, *, log_z: ArrayLike, num_samples: int = 16) -> Array:
    """The variational lower bound on log p(v), the ELBO.

    ELBO(v) = E_q[log p(v | h1) + ... - F_top(h(L-1)) - log q] - log Z

    Args:
        key: A random key.
        dbn: The model.
        v: Visible states, of shape `(..., visible)`.
        log_z: The top RBM's log Z. If that comes from AIS, the result is an estimate of a bound,
            not a bound.
        num_samples: Draws from q to average over, for each row. It is static.

    Returns:
        One value a row, of shape `(...)`.

    Examples:
        >>> dbn = rj.init_dbn(key, (3, 2, 2))
        >>> round(float(rj.dbn.elbo(key, dbn, [1, 0, 1], log_z=np.log(16))), 1)
        -2.1
    """
    check_dbn(dbn)
    v = checked_states("v", v, dbn.visible)
    return log_weights(key, dbn, v, num_samples).mean(axis=0) - log_z


def log_prob(
    key: Array, dbn: DBN, v: ArrayInput, *, log_z: ArrayLike, num_samples: int = 1000
) -> Array:
    """An importance-weighted estimate of log p(v): logmeanexp of log p(v, h) - log q(h | v).

    In expectation it is the ELBO at one sample, and rises towards log p(v) with more.

    Args:
        key: A random key.
        dbn: The model.
        v: Visible states, of shape `(..., visible)`.
        log_z: As in `elbo`.
        num_samples: Draws from q for each row. It is static.

    Returns:
        One value a row, of shape `(...)`.

    Examples:
        >>> dbn = rj.init_dbn(key, (3, 2, 2))
        >>> round(float(rj.dbn.log_prob(key, dbn, [1, 0, 1], log_z=np.log(16))), 1)
        -2.1
    """
    check_dbn(dbn)
    v = checked_states("v", v, dbn.visible)
    draws = log_weights(key, dbn, v, num_samples)
    return jax.nn.logsumexp(draws, axis=0, b=1 / len(draws)) - log_z


def annealed_log_prob(
    key: Array,
    dbn: DBN,
    v: ArrayInput,
    *,
    log_z: ArrayLike,
    num_chains: int = 16,
    num_steps: int = 100,
) -> Estimate:
    """log p(v) by annealing the hidden layers, as `rj.score` does, with each row's error.

    The mean weight has no bias, so its log errs low. The counts are static.

    Args:
        key: A random key.
        dbn: The model.
        v: Visible states, of shape `(..., visible)`.
        log_z: As in `elbo`. Its own error is not in the result's.
        num_chains: Chains for each row.
        num_steps: The longest that they anneal.

    Returns:
        An `Estimate` whose arrays have shape `(...)`.

    Examples:
        >>> dbn = rj.init_dbn(key, (3, 2, 2))
        >>> estimate = rj.dbn.annealed_log_prob(key, dbn, [1, 0, 1], log_z=np.log(16))
        >>> round(float(estimate.value), 1)
        -2.1
    """
    check_dbn(dbn)
    v = checked_states("v", v, dbn.visible)
    return sums.annealed_log_prob(key, dbn, v, log_z, num_chains, num_steps)


def _units_drawn(key: Array, dbn: DBN, v: Array, num_samples: int) -> int:
    check_count("num_samples", num_samples)
    widths = (rbm.visible.size + rbm.hidden.size for rbm in dbn.layers)
    return num_samples * v.size // dbn.visible.size * sum(widths)


@compiled("num_samples", jit=partial(low_effort_jit, work=_units_drawn))
def log_weights(key: Array, dbn: DBN, v: Array, num_samples: int) -> Array:
    """`log_weight` for each draw, on a new first axis. With one layer, one draw is exact."""
    check_count("num_samples", num_samples)
    if len(dbn.layers) == 1:
        return top_log_f(dbn, v)[None]
    check_steps_fit("num_samples", num_samples, width=2 + v.size // dbn.visible.size)
    return lax.map(lambda key: _drawn_log_weight(key, dbn, v), split(key, num_samples))


@compiled("num_samples", jit=partial(low_effort_jit, work=_units_drawn))
def observed_log_weights(key: Array, dbn: DBN, rows: Array, num_samples: int) -> Array:
    """`log_weights` for the cells of `rows` that are not NaN. The others are drawn too."""
    check_steps_fit("num_samples", num_samples, width=4 + len(rows))
    fill_key, draw_key = split(key)
    rbm, q, observed = downward(dbn)[0], upward(dbn)[0], ~jnp.isnan(rows)
    field = visible_field(rbm, hidden_mean(q, fill(fill_key, q, rows, observed)))

    def one_draw(keys: Array) -> Array:
        v = jnp.where(observed, rows, rbm.visible.sample(keys[0], field))
        return _drawn_log_weight(keys[1], dbn, v) - log_marginal(rbm.visible, v, field, ~observed)

    return lax.map(one_draw, split(draw_key, (num_samples, 2)))


@compiled()
def _log_joint(dbn: DBN, states: Sequence[Array], labels: ClassLabels) -> Array:
    *lower, top = downward(dbn)
    total = -energy(top, states[-2], states[-1])
    if dbn.num_labels:
        _, bias, weights = Labelled.split(dbn.layers[-1])
        gains = bias + couplings.down(weights, states[-1])
        counted = jnp.ones_like(bias)
        if labels is not None:
            if labels.codes.shape:
                check_shape("labels", labels.codes, total.shape, "one for each row, or one for all")
            counted = labels.allowed(bias.dtype)
        total += jax.nn.logsumexp(gains + jnp.log(counted), axis=-1)
    for rbm, below, above in zip(lower, states, states[1:], strict=False):
        total += log_conditional(rbm.visible, below, visible_field(rbm, above))
    return total


def log_weight(
    dbn: DBN,
    states: Sequence[Array],
    observed: Array | None = None,
    allowed_labels: Array | None = None,
) -> Array:
    """log p(v, h) + log Z - log q(h | v), for the states of all layers but the top one.

    That is summed out, and so are cells that are not `observed`, though q reads what they hold.
    """
    terms: list[Array] = []
    for p, q, x, h in zip(dbn.layers, upward(dbn), states, states[1:], strict=False):
        if observed is None or terms:
            log_p = log_conditional(p.visible, x, visible_field(p, h))
        else:
            log_p = log_marginal(p.visible, x, visible_field(p, h), observed)
        terms.append(log_p - log_conditional(q.hidden, h, hidden_field(q, x)))
    return sum(terms) + top_log_f(dbn, states[-1], allowed_labels)


@compiled("num_samples")
def resampled_states(
    key: Array,
    dbn: DBN,
    v: Array,
    num_samples: int,
    observed: Array | None = None,
    allowed_labels: Array | None = None,
) -> tuple[list[Array], Array]:
    """One of several draws from q for each row, chosen by weight, and their effective number.

    That is nearly a draw from the true posterior, and so are the cells that are not `observed`.
    """

    def weighted_draw(key: Array) -> tuple[list[Array], Array]:
        states = draw_up(key, upward(dbn)[:-1], v)
        return states[1:], log_weight(dbn, states, observed, allowed_labels)

    draw_key, choice_key, fill_key = split(key, 3)
    draws, weights = jax.vmap(weighted_draw)(split(draw_key, num_samples))
    chosen = categorical(choice_key, weights.T)
    hidden = [jnp.take_along_axis(x, chosen[None, :, None], axis=0)[0] for x in draws]
    if observed is not None:
        v = jnp.where(observed, v, sample_visible(fill_key, dbn.layers[0], hidden[0]))
    return [v, *hidden], log_mean(weights).ess


def _drawn_log_weight(key: Array, dbn: DBN, v: Array) -> Array:
    return log_weight(dbn, draw_up(key, upward(dbn)[:-1], v))
