"""Monte Carlo estimates, with their errors."""

import jax
import jax.numpy as jnp
from jax import Array

from rbmjax._core.printing import Brief


class Estimate(Brief):
    """A Monte Carlo estimate, its standard error, and the effective number of chains behind it."""

    value: Array
    stderr: Array
    ess: Array


def log_mean(log_weights: Array) -> Estimate:
    """The log of the mean weight of the chains, which lie on the first axis."""
    count = len(log_weights)
    relative = count * jax.nn.softmax(log_weights, axis=0)
    return Estimate(
        value=jax.nn.logsumexp(log_weights, axis=0, b=1 / count),
        stderr=jnp.sqrt(jnp.var(relative, axis=0, ddof=1) / count),  # the delta method
        ess=count / jnp.mean(relative**2, axis=0),
    )
