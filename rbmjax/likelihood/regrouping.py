"""Better starts for the next round of annealing, from where the chains of this one ended."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from rbmjax.likelihood.annealer import Round
from rbmjax.likelihood.starts import BROAD_SHARE, CLEARLY, HANDICAP, Starts, pooled

_LEAST_LOYALTY = 3 / 4  # the share of a start's chains that must end clearly nearest to it
_NEGLIGIBLE = -12.0  # the log of a mode's share of the mass
_MOST_NEGLECT = 4  # a mode's share of the mass, over its share of the broad start's chains
_LEAST_ADVANTAGE, _SLIGHT_SPREAD = 8, 1.0  # in the variance of log weights


def are_modes(found: Round) -> Array:
    """Whether each start holds its chains. If not, most of them count for nothing."""
    return _kept_starts(found, may_join_broad=False)


def need_own_starts(found: Round) -> Array:
    """The modes that the broad start would measure worse.

    And those that would fall to another start, whose chains may never go there.
    """
    are_kept, is_shared = _kept_starts(found, may_join_broad=True), found.starts.is_shared
    falls_to_broad = nearest(found.log_q - found.starts.handicaps, are_kept) == 0
    shares = jnp.mean(is_shared * falls_to_broad.mean(axis=1), 1, where=is_shared)
    return are_kept | (are_modes(found) & (shares < _LEAST_LOYALTY))


def _kept_starts(found: Round, *, may_join_broad: bool) -> Array:
    leader = found.starts.leader
    weights, from_broad = jnp.exp(found.log_weights - found.log_z), (leader == 0)[:, None]
    broad_spread = jnp.var(found.own_log_weights - found.log_z, where=from_broad)
    is_precise = found.spreads < broad_spread / _LEAST_ADVANTAGE + _SLIGHT_SPREAD

    def consider(best: Array, group: Array) -> tuple[Array, Array]:
        own = found.log_q[..., group]
        inside = own > best + CLEARLY
        loyalty = jnp.mean(inside, where=(leader == group)[:, None])
        stays = (leader[group] == group) & (loyalty >= _LEAST_LOYALTY)
        if may_join_broad:
            visits, share = jnp.mean(inside, where=from_broad), jnp.sum(weights, where=inside)
            stays &= (_MOST_NEGLECT * visits <= share) | is_precise[group]
        return jnp.where(stays, jnp.maximum(best, own), best), stays

    broad = found.log_q[..., 0] - may_join_broad * HANDICAP
    return jnp.append(True, lax.scan(consider, broad, jnp.arange(1, len(leader)))[1])


def nearest(log_q: Array, is_mode: Array) -> Array:
    return jnp.argmax(jnp.where(is_mode, log_q, -jnp.inf), axis=-1)


def regrouped(
    found: Round, is_mode: Array, mean: Array, variance: Array, anchors_log_q: Array | None
) -> Starts:
    """Each mode's start moves to the `mean` and `variance` of the ends that are near it.

    It is given up if it has next to no mass, and none of the *anchors*: states that matter to the
    caller. The spare groups go by the root of the mass, as small modes need their odds right too.
    """
    groups, size = jnp.arange(len(is_mode)), found.ends.shape[1]
    inside = nearest(found.log_q - found.starts.handicaps, is_mode).ravel() == groups[:, None]
    log_weights = (found.log_weights - found.log_z).ravel()
    log_shares = jax.nn.logsumexp(jnp.where(inside, log_weights, -jnp.inf), axis=1)
    # A short anneal finds too little, by about half the variance of its log weights.
    log_shares = jnp.minimum(log_shares + found.spreads, 0)
    matters = log_shares > _NEGLIGIBLE
    if anchors_log_q is not None:
        matters = matters.at[nearest(anchors_log_q, is_mode)].set(True)
    stays = (is_mode & matters).at[0].set(True)

    wants = jnp.where(stays, jnp.exp(log_shares / 2), 0)
    ends = jnp.cumsum(wants.at[0].max(BROAD_SHARE * wants.sum()))
    points = (jnp.cumsum(~stays) - 0.5) / jnp.maximum(jnp.sum(~stays), 1) * ends[-1]
    points = jnp.where(jnp.cumsum(~stays) < BROAD_SHARE * len(groups), 0, points)
    leader = jnp.where(stays, groups, jnp.sum(points[:, None] > ends, axis=1))

    inside = (inside & (found.starts.leader.repeat(size) == groups[:, None])).at[0].set(True)
    is_empty = ~inside.any(axis=1, keepdims=True)
    pairs = zip(found.starts[:2], pooled(inside.astype(mean.dtype), mean, variance), strict=True)
    mean, variance = (jnp.where(is_empty, old, new)[leader] for old, new in pairs)
    return Starts(mean, variance, leader)
