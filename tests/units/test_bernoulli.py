import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import expit, logsumexp, softmax

import rbmjax as rj
from rbmjax.units.matching import draw_states, match
from tests import oracle
from tests.helpers import KEY, assert_close, assert_frequencies, assert_mean

BIAS, FIELD = np.array([0.3, -1.0, 0.0]), np.array([-0.8, 2.5, 0.0])
UNITS = rj.Bernoulli(jnp.asarray(BIAS))
STATES = oracle.states(3)


def test_cgf_mean_and_draws_against_a_sum():
    logits = STATES @ (BIAS + FIELD)
    assert_close(UNITS.energy(STATES), -STATES @ BIAS)
    assert_close(UNITS.cgf(FIELD), logsumexp(logits))
    assert_close(UNITS.mean(FIELD), softmax(logits) @ STATES)
    assert_frequencies(UNITS.sample(KEY, np.tile(FIELD, (20_000, 1))), softmax(logits))


def test_derivatives_of_the_cgf_are_the_mean_and_variance_even_at_zero():
    p = expit(BIAS + FIELD)
    assert_close(jax.grad(UNITS.cgf)(FIELD), p)
    assert_close(jax.hessian(UNITS.cgf)(FIELD), np.diag(p * (1 - p)))


def test_huge_fields_stay_finite():
    field = jnp.array([1e4, -1e4, 1e4])
    assert_close(UNITS.cgf(field), 2e4 + 0.3, atol=0.01)
    assert_close(jax.grad(UNITS.cgf)(field), np.array([1.0, 0, 1]))


def test_a_nan_probability_gives_a_nan_draw():
    assert np.isnan(UNITS.sample(KEY, jnp.array([jnp.nan, 0, 0]))).tolist() == [True, False, False]


def test_rare_events_keep_their_rate_in_bfloat16():
    units = rj.Bernoulli(jnp.full(1000, -7, jnp.bfloat16))
    assert_mean(units.sample(KEY, jnp.zeros((500, 1000), jnp.bfloat16)).ravel(), expit(-7))


def test_shift_and_blend_act_on_the_energy():
    other = rj.Bernoulli(jnp.asarray(FIELD))
    assert_close(UNITS.shifted(FIELD).energy(STATES), UNITS.energy(STATES) - STATES @ FIELD)
    blend = 0.75 * UNITS.energy(STATES) + 0.25 * other.energy(STATES)
    assert_close(UNITS.blended(other, 0.25).energy(STATES), blend)


@pytest.mark.parametrize("num_rows", [1, 2500])
def test_matching_weighs_rows_skips_nan_and_smooths_by_half_a_row(num_rows):
    rng = np.random.default_rng(0)
    data = np.where(
        rng.random((num_rows, 3)) < [0.2, 1, 0], np.nan, rng.random((num_rows, 3)) < 0.3
    )
    weight = rng.random(num_rows)
    seen = ~np.isnan(data) * (weight / weight.mean())[:, None]
    expected = (np.nansum(seen * data, axis=0) + 0.5) / (seen.sum(axis=0) + 1)
    assert_close(match(UNITS, data, weight).mean(jnp.zeros(3)), expected)


def test_grey_levels_are_drawn_at_their_own_rates():
    grey = np.array([0, 0.3, 1])
    assert_mean(draw_states(KEY, UNITS, np.tile(grey, (5000, 1))), grey)
