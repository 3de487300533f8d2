"""The partition function, and samples, by enumeration."""

import functools
import math

import jax
import jax.numpy as jnp
from jax import Array, lax

from rbmjax._core.checks import check_count
from rbmjax._core.memory import check_fits
from rbmjax.data.arguments import compiled
from rbmjax.kernels.draws import categorical
from rbmjax.kernels.keys import split
from rbmjax.likelihood import factored
from rbmjax.rbm.energies import free_energy, sample_hidden
from rbmjax.rbm.model import RBM, check_rbm, transpose
from rbmjax.units.states import block_length, count_states, map_states, states_at

_MAX_STATES = 2**30
_MAX_GROUPS = 2**22
_BRANCHES = 64
_STATES_AT_ONCE = 4096


@compiled()
def exact_log_partition(rbm: RBM) -> Array:
    """log Z, the log of the sum of exp(-F) over the states of the smaller layer.

    Memory is bounded, and time doubles with each unit. A smaller layer of more than 2^30 states (30
    binary units) is refused.

    Args:
        rbm: The model.

    Returns:
        A scalar, in nats.

    Examples:
        >>> rbm = rj.RBM(rj.Bernoulli.init(3), rj.Bernoulli.init(2), jnp.zeros((3, 2)))
        >>> round(float(jnp.exp(rj.exact_log_partition(rbm))))
        32
    """
    _check_size(rbm, "log Z", "Estimate log Z with rj.ais, or let rj.evaluate choose.")
    rbm = _smaller_layer_first(rbm)
    return jax.nn.logsumexp(_log_masses(rbm, block_length(rbm.visible)))


@compiled("num_samples")
def exact_sample(key: Array, rbm: RBM, *, num_samples: int) -> Array:
    """Independent draws from p(v) with no chain.

    It costs about as much as `exact_log_partition`, and has the same limit. The count is static.

    Args:
        key: A random key.
        rbm: The model.
        num_samples: The number of rows to draw.

    Returns:
        States of shape `(num_samples, visible)`.

    Examples:
        >>> rj.exact_sample(key, rj.init_rbm(key, 3, 2), num_samples=4).shape
        (4, 3)
    """
    _check_size(rbm, "sample", "Run chains with rj.sample.")
    check_count("num_samples", num_samples)
    num_units = int(num_samples) * (rbm.visible.size + rbm.hidden.size)
    check_fits(f"{num_samples:,} samples", num_units, rbm.dtype, "Lower num_samples.", shards=1)
    group_key, member_key, other_key = split(key, 3)
    turned = _smaller_layer_first(rbm)
    units, dtype = turned.visible, rbm.dtype
    # A table of every state might not fit, so draw a group of states first.
    block, least = block_length(units), count_states(units) / _MAX_GROUPS
    length = next((n for n in range(1, block) if n >= least and block % n == 0), block)

    def draw_member(key_and_group: tuple[Array, Array]) -> Array:
        key, group = key_and_group
        members = states_at(units, group * length + jnp.arange(length), dtype)
        return members[categorical(key, -free_energy(turned, members))]

    groups = _draw_index(group_key, _log_masses(turned, length), num_samples)
    keys = split(member_key, num_samples)
    x = lax.map(draw_member, (keys, groups), batch_size=min(num_samples, _STATES_AT_ONCE // length))
    return x if turned is rbm else sample_hidden(other_key, turned, x)


def partition_cost(rbm: RBM) -> float:
    """The number of terms in `exact_log_partition`; infinite if it would refuse."""
    summed, other = sorted((rbm.visible, rbm.hidden), key=count_states)
    num_states = count_states(summed)
    return num_states * other.size if num_states <= _MAX_STATES else math.inf


def _check_size(rbm: RBM, result: str, advice: str) -> None:
    check_rbm(rbm)
    if partition_cost(rbm) == math.inf:
        raise ValueError(
            f"This {rbm.visible.size} x {rbm.hidden.size} RBM is too large for an exact {result}: "
            f"its smaller layer has more than 2^30 states. {advice}"
        )


def _smaller_layer_first(rbm: RBM) -> RBM:
    return transpose(rbm) if count_states(rbm.hidden) < count_states(rbm.visible) else rbm


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def _log_masses(rbm: RBM, length: int) -> Array:
    """The log of the sum of exp(-F) over each run of `length` visible states."""
    if not factored.pays_off(rbm):
        return _plain_log_masses(rbm, length)

    @jax.custom_batching.sequential_vmap  # a batched choice would work out both ways
    def either_way(rbm: RBM) -> Array:
        return factored.log_masses(rbm, length, lambda: _plain_log_masses(rbm, length))

    return either_way(rbm)


@_log_masses.defjvp
def _log_masses_jvp(length: int, primals: tuple[RBM], tangents: tuple[RBM]) -> tuple[Array, Array]:
    """The factored sums are in range, but their derivatives need not be."""
    return jax.jvp(lambda rbm: _plain_log_masses(rbm, length), primals, tangents)


def _plain_log_masses(rbm: RBM, length: int) -> Array:
    @jax.checkpoint  # or a gradient would keep the field of every state
    def of_block(v: Array) -> Array:
        return jax.nn.logsumexp(-free_energy(rbm, v).reshape(-1, length), axis=1)

    return map_states(of_block, rbm.visible, rbm.dtype).ravel()


def _draw_index(key: Array, log_masses: Array, count: int) -> Array:
    """Draw down a tree of sums, since float32 cannot resolve millions of options in one draw."""
    if len(log_masses) == 1:
        return jnp.zeros(count, jnp.int32)
    parent_key, child_key = split(key)
    padded = jnp.pad(log_masses, (0, -len(log_masses) % _BRANCHES), constant_values=-jnp.inf)
    families = padded.reshape(-1, _BRANCHES)
    parents = _draw_index(parent_key, jax.nn.logsumexp(families, axis=1), count)
    return parents * _BRANCHES + categorical(child_key, families[parents])
