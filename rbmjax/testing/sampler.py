"""Checking a sampler against enumeration."""

from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rbmjax._core.checks import check_count
from rbmjax._core.memory import check_steps_fit
from rbmjax.inference.sample import sample
from rbmjax.kernels.keys import numpy_generator
from rbmjax.rbm.energies import free_energy
from rbmjax.rbm.model import RBM, check_rbm
from rbmjax.sampling.protocol import Sampler
from rbmjax.units.bernoulli import Bernoulli
from rbmjax.units.states import count_states, map_states

_MAX_STATES = 2**10
_SIMULATIONS = 1000
_STANDARD_DEVIATIONS = 5


class _Case(NamedTuple):
    name: str
    rbm: RBM
    starts_exact: bool
    is_clamped: bool = False


def check_sampler(
    key: Array,
    sampler: Sampler,
    *,
    rbm: RBM | None = None,
    num_samples: int = 4096,
    num_steps: int = 300,
    with_clamp: bool = True,
) -> dict[str, float]:
    """Assert that a sampler's chains end in the exact p(v).

    Chains must reach a small random model from a single state, with and without a clamp. From exact
    samples they must also keep the weights of two far modes, which finds mistakes that random
    models hide, such as a wrong swap rule. A case fails if its total variation is five standard
    deviations above that of as many exact samples.

    Args:
        key: A random key.
        sampler: The sampler to check.
        rbm: A model to reach instead of those, with at most 1,024 visible states.
        num_samples: Chains. More of them find smaller mistakes.
        num_steps: Steps a chain. Raise it for a sampler that is right but slow.
        with_clamp: False skips the clamped case.

    Returns:
        The total variation from the exact p(v), by case.

    Raises:
        AssertionError: Naming the first case that failed.

    Examples:
        >>> max(rj.testing.check_sampler(key, rj.gibbs(), num_steps=30).values()) < 0.05
        True
    """
    check_count("num_samples", num_samples, least=100)
    check_steps_fit("num_steps", num_steps)
    cases = [case for case in _cases(rbm) if with_clamp or not case.is_clamped]
    return {
        case.name: _check(key, sampler, case, num_samples, num_steps)
        for key, case in zip(jax.random.split(key, len(cases)), cases, strict=True)
    }


def _cases(rbm: RBM | None) -> Iterator[_Case]:
    if rbm is None:
        a, b, weights = (
            jnp.asarray(np.random.default_rng(seed).normal(size=shape), jnp.float32)
            for seed, shape in enumerate([(5,), (4,), (5, 4)])
        )
        rbm = RBM(Bernoulli(a), Bernoulli(b), weights)
        ones = jnp.ones((6, 16), jnp.float32)
        two_modes = RBM(Bernoulli(-14 * ones[:, 0]), Bernoulli(0 * ones[0]), ones)
        yield _Case("two far modes, from exact samples", two_modes, starts_exact=True)
    check_rbm(rbm)
    if count_states(rbm.visible) > _MAX_STATES:
        raise ValueError(
            f"rbm has more than {_MAX_STATES} visible states, too many to compare frequencies. "
            "Use a smaller model, or rj.diagnostics.check_chains."
        )
    yield _Case("from one state", rbm, starts_exact=False)
    yield _Case("clamped", rbm, starts_exact=False, is_clamped=True)


def _check(key: Array, sampler: Sampler, case: _Case, num_samples: int, num_steps: int) -> float:
    rng_key, chain_key = jax.random.split(key)
    rng = numpy_generator(rng_key)
    units = case.rbm.visible
    states = np.asarray(map_states(lambda v: v, units, case.rbm.dtype))[0]
    log_f = -np.asarray(free_energy(case.rbm, states), np.float64)
    clamp = None
    if case.is_clamped:
        assert units.sites is not None
        clamp = np.arange(units.size) < units.sites[0].values.shape[1]  # the first site
        log_f[(states != states[-1])[:, clamp].any(axis=1)] = -np.inf
    p = np.exp(log_f - np.logaddexp.reduce(log_f))

    start = rng.choice(states, num_samples, p=p) if case.starts_exact else states[-1]
    ends = sample(
        chain_key,
        case.rbm,
        num_samples=num_samples,
        num_steps=num_steps,
        sampler=sampler,
        start=start,
        clamp=clamp,
    )
    counts = np.array([(np.asarray(ends) == state).all(axis=1).sum() for state in states])
    if strays := num_samples - counts[np.isfinite(log_f)].sum():
        raise AssertionError(
            f"Case '{case.name}': {strays} chains ended at no state of the units, or moved a "
            "clamped cell."
        )

    def total_variation(counts: np.ndarray) -> np.ndarray:
        return np.abs(counts / num_samples - p).sum(axis=-1) / 2

    by_chance = total_variation(rng.multinomial(num_samples, p, _SIMULATIONS))
    distance = float(total_variation(counts))
    if distance > (limit := by_chance.mean() + _STANDARD_DEVIATIONS * by_chance.std()):
        raise AssertionError(
            f"Case '{case.name}': the total variation from p(v) is {distance:.4f}, but chance "
            f"explains at most {limit:.4f}. The sampler is wrong, or needs more than {num_steps} "
            "steps."
        )
    return distance
