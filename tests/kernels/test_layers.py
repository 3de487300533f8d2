"""Draws and sums of softplus, which units ask for outside a sweep."""

import jax
import numpy as np
import pytest

from rbmjax.kernels.draws import uniform
from rbmjax.kernels.softplus import sum_softplus
from tests.helpers import KEY
from tests.kernels.helpers import by_xla, kernels_in


@pytest.mark.parametrize("for_coins", [False, True])
@pytest.mark.parametrize("shape", [(), (0, 3), (7,), (131, 257)])
def test_draws_are_the_definitions_to_the_last_bit(shape, for_coins):
    draw = jax.jit(jax.vmap(lambda key: uniform(key, shape, np.float32, for_coins)))
    keys = jax.random.split(KEY, 3)
    assert "@rbmjax_draws" in draw.lower(keys).as_text()
    np.testing.assert_array_equal(draw(keys), by_xla(draw, keys))


@pytest.mark.parametrize("shape", [(1,), (3, 17), (2, 300, 2049)])
@pytest.mark.parametrize("scale", [1e-3, 3, 1e3])
def test_sums_of_softplus_match_float64(shape, scale):
    x = np.float32(scale * np.random.default_rng(0).normal(size=shape))
    assert kernels_in(sum_softplus, x) == {"softplus"}
    expected = np.logaddexp(0, np.float64(x)).sum(axis=-1)
    # Each term is good to 2e-7, and the roundings of their sum take a random walk.
    rtol = 2**-23 * np.sqrt(shape[-1])
    np.testing.assert_allclose(jax.jit(sum_softplus)(x), expected, rtol, 2e-7 * shape[-1])


def test_a_sum_of_softplus_keeps_what_is_not_finite():
    x = np.float32([[np.nan, 0], [np.inf, 0], [-np.inf, 0]])
    np.testing.assert_allclose(jax.jit(sum_softplus)(x), [np.nan, np.inf, np.log(2)], 1e-6)
