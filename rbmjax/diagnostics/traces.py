"""Statistics of traces, which hold some number for each step of each chain."""

import jax.numpy as jnp
from jax import Array

from rbmjax.data.arguments import Numbers, compiled


@compiled()
def r_hat(trace: Numbers) -> Array:
    """Split R-hat: the spread over all chains, as a multiple of the spread within half a chain.

    It is near 1 when the chains have forgotten their starts, which says little unless those were
    scattered. Chains stuck at different values give infinity.

    Args:
        trace: A number for each step of each chain, of shape `(steps, chains, ...)`.

    Returns:
        One value for each traced quantity, of shape `(...)`.

    Examples:
        >>> noise = np.random.default_rng(0).normal(size=(1000, 4))
        >>> round(float(rj.diagnostics.r_hat(noise)), 1)
        1.0
    """
    trace = _checked(trace)
    half = len(trace) // 2
    within, overall = _variances(jnp.concatenate([trace[:half], trace[-half:]], axis=1))
    return jnp.where(overall == 0, 1, jnp.sqrt(overall / within))


@compiled()
def autocorrelation_time(trace: Numbers) -> Array:
    """The steps that one independent draw costs: 1 + 2 (the sum of the autocorrelations).

    The sum stops at the first pair of lags that is not positive. Differences between chains count
    as correlation, so stuck chains give about twice their length, which then means "at least".

    Args:
        trace: A number for each step of each chain, of shape `(steps, chains, ...)`.

    Returns:
        One value for each traced quantity, of shape `(...)`.

    Examples:
        >>> noise = np.random.default_rng(0).normal(size=(1000, 4))
        >>> round(float(rj.diagnostics.autocorrelation_time(noise.repeat(3, axis=0))))
        3
    """
    trace = _checked(trace)
    steps = len(trace)
    within, overall = _variances(trace)
    spectrum = jnp.abs(jnp.fft.rfft(trace - trace.mean(axis=0), 2 * steps, axis=0)) ** 2
    covariance = jnp.fft.irfft(spectrum.mean(axis=1), axis=0)[:steps] / (steps - 1)
    correlation = 1 - (within - covariance) / overall
    pairs = correlation[: steps - 1 : 2] + correlation[1::2]
    is_signal = jnp.cumsum(pairs <= 0, axis=0) == 0
    return jnp.where(overall == 0, 1, 2 * jnp.sum(pairs, axis=0, where=is_signal) - 1)


def _checked(trace: Array) -> Array:
    if trace.ndim < 2 or len(trace) < 4 or not trace.shape[1]:
        raise ValueError(
            f"trace has shape {trace.shape}, but expected (steps, chains, ...) with at least 4 "
            "steps and a chain. For one chain, pass trace[:, None]."
        )
    trace = trace.astype(jnp.promote_types(trace.dtype, jnp.float32))
    return trace - trace[0, 0]  # so that a constant has a variance of exactly 0


def _variances(trace: Array) -> tuple[Array, Array]:
    """The variance within a chain, and an estimate of that of all chains together."""
    steps, chains = trace.shape[:2]
    within = trace.var(axis=0, ddof=1).mean(axis=0)
    between = trace.mean(axis=0).var(axis=0, ddof=min(1, chains - 1))
    return within, within * (steps - 1) / steps + between
