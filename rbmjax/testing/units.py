"""Checking a unit type against sums and quadrature over its own energy."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rbmjax._core.checks import check_count
from rbmjax._core.linalg import precise_matmul
from rbmjax.data.arrays import all_finite
from rbmjax.units.matching import match, neutral, parameter_dtype
from rbmjax.units.parts import count_sites, each_part
from rbmjax.units.protocol import Units
from rbmjax.units.scaling import Scaling, is_real

_GRID_POINTS, _GRID_SPREADS = 20_001, 20
_TOLERANCE = 2e-3
_FALSE_ALARM_RATE = 1e-6
_STANDARD_ERRORS = 6
_HUGE_FIELD, _HUGE_COUNT = 1e4, 1e6


class _Truth(NamedTuple):
    """One site's distribution, on a grid for a continuous one."""

    states: np.ndarray
    p: np.ndarray
    log_mass: float


def check_units(key: Array, units: Units, *, num_samples: int = 20_000) -> None:
    """Assert that a layer's methods agree with its energy. Pass a few units that differ.

    At a random field, each site is summed over its states or integrated over a grid. The CGF, the
    mean and `num_samples` draws must agree with that, and the sites must be independent. Values and
    gradients must be finite at fields of 1e4 or, for counts, whose mean may grow as exp(field), at
    those that make a million likeliest. `shifted`, `blended`, `matched` and any `sharpened` or
    `rescaled` must do what the protocol says.

    Args:
        key: A random key.
        units: The layer to check.
        num_samples: Draws to compare with the energy.

    Raises:
        AssertionError: Naming the first method that failed.

    Examples:
        >>> rj.testing.check_units(key, rj.Bernoulli(jnp.array([0.5, -1.0])))
    """
    check_count("num_samples", num_samples, least=1000)
    for (part,) in each_part(units):
        lengths = {jnp.shape(parameter)[:1] for parameter in jax.tree.leaves(part)}
        _require(len(lengths) == 1 and () not in lengths, "Each array's first axis must be sites")
    field_key, sample_key = jax.random.split(key)
    noise = jax.random.normal(field_key, (units.size,), parameter_dtype(units))
    field = np.asarray(noise / jax.jit(Scaling.of)(units).spread)
    cgf, mean, slope, draws = map(np.asarray, _at_field(sample_key, units, field, num_samples))
    _require(draws.shape == (num_samples, units.size), "sample must keep the field's shape")
    _require(np.all(units.supports(draws)), "supports must accept what sample draws")

    sites = list(_sites(units, field, draws))
    truths = [_integrate(*site) for site in sites]
    spread = draws.std(axis=0) + _TOLERANCE
    true_mean = np.concatenate([truth.p @ truth.states for truth in truths])
    _require_close(cgf, sum(truth.log_mass for truth in truths), "cgf must sum exp(-U + field.x)")
    _require_close((mean - true_mean) / spread, 0, "mean must be the mean of x under the energy")
    _require_close((slope - mean) / spread, 0, "The gradient of cgf must be mean")
    _check_draws([own for _, _, own in sites], truths)
    for name, is_finite in _finite_at_huge_fields(sample_key, units).items():
        _require(is_finite, f"{name} must be finite at fields of {_HUGE_FIELD:g}")
    for rule, (actual, expected) in _derived(units, field, draws).items():
        _require_close(actual, expected, rule)


@jax.jit(static_argnums=3)
def _at_field(key: Array, units: Units, field: Array, count: int) -> tuple[Array, ...]:
    draws = units.sample(key, jnp.broadcast_to(field, (count, len(field))))
    return units.cgf(field), units.mean(field), jax.grad(units.cgf)(field), draws


def _sites(units: Units, *arrays: np.ndarray) -> Iterator[tuple[Any, ...]]:
    """Each site as a layer of its own, with its columns of the arrays."""
    for part, *own in each_part(jax.device_get(units), *arrays):
        pieces = zip(*(np.split(x, count_sites(part), axis=-1) for x in own), strict=True)
        for index, columns in enumerate(pieces):
            yield jax.tree.map(lambda x, index=index: x[index : index + 1], part), *columns


def _integrate(site: Units, field: np.ndarray, draws: np.ndarray) -> _Truth:
    spacing = 1.0
    if site.sites is not None:
        states = np.asarray(site.sites[0].values, np.float64)
    else:
        half_width = _GRID_SPREADS * (draws.std(dtype=np.float64) + _TOLERANCE * (draws.std() == 0))
        states, spacing = np.linspace(-half_width, half_width, _GRID_POINTS, retstep=True)
        states = states[:, None] + draws.mean(dtype=np.float64)
        if not np.all(site.supports(draws + 0.5)):  # counts
            states, spacing = np.unique(states.round())[:, None], 1.0
        states = states[np.asarray(site.supports(states))[:, 0]]
    log_f = states @ field - np.asarray(_energy(site, states.astype(field.dtype)), np.float64)
    log_sum = np.logaddexp.reduce(log_f)
    return _Truth(states, np.exp(log_f - log_sum), log_sum + np.log(spacing))


@jax.jit
def _energy(units: Units, x: Array) -> Array:
    return units.energy(x)


def _check_draws(draws: list[np.ndarray], truths: list[_Truth]) -> None:
    """Compare distribution functions, within the Dvoretzky-Kiefer-Wolfowitz bound."""
    count = len(draws[0])
    limit = np.sqrt(np.log(2 * len(draws) / _FALSE_ALARM_RATE) / (2 * count)) + _TOLERANCE
    halves = []
    for own, truth in zip(draws, truths, strict=True):
        order = 1 + np.arange(own.shape[1])  # so that a one-hot becomes one number
        drawn, places = own @ order, truth.states @ order
        sorting = np.argsort(places)
        found = np.searchsorted(np.sort(drawn), places[sorting], side="right") / count
        distance = np.abs(found - np.cumsum(truth.p[sorting])).max()
        _require(distance < limit, "sample must follow exp(-U + field.x)")
        halves.append(drawn > drawn.mean())
    varied = [x for x in halves if 0.01 < x.mean() < 0.99]
    if len(varied) > 1:
        correlation = np.abs(np.triu(np.corrcoef(varied), 1)).max()
        _require(
            correlation < _STANDARD_ERRORS / count**0.5, "sample must draw sites independently"
        )


@jax.jit
def _finite_at_huge_fields(key: Array, units: Units) -> dict[str, Array]:
    signs = jnp.stack([jnp.ones(units.size), (-1) ** jnp.arange(units.size)])
    fields = (_HUGE_FIELD * jnp.concatenate([signs, -signs])).astype(parameter_dtype(units))
    fields = jnp.hstack([_capped_for_counts(*piece) for piece in each_part(units, fields)])
    results = {
        "cgf": units.cgf(fields),
        "mean": units.mean(fields),
        "sample": units.sample(key, fields),
        "The gradient of cgf": jax.grad(lambda u, x: u.cgf(x).sum(), (0, 1))(units, fields),
        "The gradient of mean": jax.grad(lambda u, x: u.mean(x).sum(), (0, 1))(units, fields),
    }
    return {name: all_finite(result) for name, result in results.items()}


def _capped_for_counts(part: Units, fields: Array) -> Array:
    """For counts, no field above the energy's slope at a huge one, which it makes likeliest."""
    if part.sites is not None or is_real(part):
        return fields
    return jnp.fmin(fields, jax.grad(part.energy)(jnp.full_like(fields[0], _HUGE_COUNT)))


@jax.jit
def _derived(units: Units, field: Array, draws: Array) -> dict[str, tuple[Array, Array]]:
    """For each rule, two things that it makes equal."""
    x, zeros = draws[:64], jnp.zeros_like(field)

    def energy(units: Units, x: Array = x) -> Array:
        return units.energy(x) - units.energy(x[0])  # a constant does not matter

    shifted, matched = units.shifted(field), match(units, draws)
    zero, one = jnp.zeros((), x.dtype), jnp.ones((), x.dtype)
    rules = {
        "shifted must take field.x from U": (
            energy(shifted),
            energy(units) - precise_matmul(x - x[0], field),
        ),
        "blended must start at self": (energy(matched.blended(units, zero)), energy(matched)),
        "blended must end at other": (energy(matched.blended(units, one)), energy(units)),
        "matched must have the mean it is given": (
            (matched.mean(zeros) - draws.mean(axis=0)) / (draws.std(axis=0) + 1),
            zeros,
        ),
        "Parameters of zero must give a finite cgf": (0 * neutral(units).cgf(zeros), zero),
    }
    for index, (part, own) in enumerate(each_part(units, x)):
        if hasattr(part, "sharpened"):
            rule = f"sharpened must multiply U (part {index})"
            rules[rule] = energy(part.sharpened(3), own), 3 * energy(part, own)
        if is_real(part):
            moved = part.rescaled(own[0], 0 * own[0] + 3)
            rule = f"rescaled must change the variable and log_scale (part {index})"
            rules[rule] = (
                jnp.append(energy(moved, own[0] + 3 * own), moved.log_scale),
                jnp.append(energy(part, own), part.log_scale + np.log(3)),
            )
    return rules


def _require_close(actual: Any, expected: Any, rule: str) -> None:
    error = np.max(np.abs(actual - expected) / (1 + _TOLERANCE * np.abs(expected)))
    _require(error < _TOLERANCE, f"{rule}; it is off by {error:.3g}")


def _require(holds: Any, rule: str) -> None:
    if not holds:
        raise AssertionError(f"{rule}.")
