"""The estimates of one or more rounds of annealing, all of one length."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import optax
from jax import Array

from rbmjax.likelihood.annealer import Round


class Tally(NamedTuple):
    num_rounds: Array
    log_z: Array
    log_z_variance: Array
    ess: Array
    spread: Array
    mean: Array
    mean_variance: Array
    draws: Array

    @classmethod
    def of(cls, key: Array, found: Round, values: Array, num_draws: int) -> Self:
        """`values` has a row for each chain, on the same two axes as the round's arrays."""
        weights, chances = jnp.exp(found.log_weights - found.log_z), found.chances
        origin = values[0, 0]  # or a column with an offset would be rounded away
        mean = origin + jnp.sum(chances[..., None] * (values - origin), axis=(0, 1))
        ends = found.ends.reshape(chances.size, -1)
        return cls(
            num_rounds=jnp.ones_like(found.log_z),
            log_z=found.log_z,
            # What no chain has seen may hold about one chain's share.
            log_z_variance=variance_of_sum(weights) + jnp.sum(weights**2) / weights.size,
            ess=1 / jnp.sum(weights**2),
            spread=found.spread,
            mean=mean,
            mean_variance=variance_of_sum(chances[..., None] * (values - mean)),
            draws=ends[jax.random.choice(key, len(ends), (num_draws,), p=chances.ravel())],
        )

    def stderr(self, num_chains: int) -> Array:
        return stderr_of(self.log_z_variance, self.spread, num_chains * self.num_rounds, jnp)

    def has_errors_within(self, log_error: float, mean_errors: Array) -> Array:
        return (self.log_z_variance <= log_error**2) & jnp.all(self.mean_variance <= mean_errors**2)

    def joined(self, key: Array, new: "Tally") -> "Tally":
        """With one more round. Each counts alike, whatever its own estimate of Z."""
        count = self.num_rounds + 1
        share = 1 / count
        log_parts = jnp.stack([self.log_z + jnp.log1p(-share), new.log_z + jnp.log(share)])
        ours, theirs = jax.nn.softmax(log_parts) ** 2
        is_new = jax.random.bernoulli(key, share, (len(self.draws), 1))
        both = Tally(
            num_rounds=count,
            log_z=jax.nn.logsumexp(log_parts),
            log_z_variance=ours * self.log_z_variance + theirs * new.log_z_variance,
            ess=1 / (ours / self.ess + theirs / new.ess),
            spread=self.spread + share * (new.spread - self.spread),
            mean=self.mean + share * (new.mean - self.mean),
            mean_variance=(1 - share) ** 2 * self.mean_variance + share**2 * new.mean_variance,
            draws=jnp.where(is_new, new.draws, self.draws),
        )
        return optax.tree.where(self.num_rounds > 0, both, new)


def stderr_of(variance: Any, spread: Any, num_chains: Any, xp: Any) -> Any:
    """Of log Z. Very uneven weights hide their own variance, but not that of their logs."""
    return xp.sqrt(xp.maximum(variance, xp.minimum(xp.expm1(spread) / num_chains, 1)))


def variance_of_sum(x: Any) -> Any:
    """Over groups and chains. Groups have fixed sizes, so only the spread within them counts."""
    return x.shape[1] * x.var(axis=1, ddof=1).sum(axis=0)
