import jax
import numpy as np
import pytest
from scipy import stats

from rbmjax._core.random import threefry_bits, uniform
from tests.helpers import KEY


@pytest.mark.parametrize("shape", [(), (7,), (33, 5)])
def test_bits_are_those_of_jax(shape):
    key = jax.random.fold_in(KEY, 7)
    bits = threefry_bits(jax.random.key_data(key), shape)
    np.testing.assert_array_equal(bits, jax.random.bits(key, shape, np.uint32))


@pytest.mark.parametrize("key", [KEY, jax.random.PRNGKey(1), jax.random.key(2, impl="rbg")])
def test_draws_are_uniform_with_any_kind_of_key(key):
    assert stats.kstest(np.asarray(uniform(key, (50_000,), np.float32)), "uniform").pvalue > 1e-3


def test_zero_is_never_drawn_so_impossible_events_never_happen():
    draws = uniform(KEY, (2**25,), np.float32)
    assert (draws.min(), draws.max()) == (2**-24, 1 - 2**-24)
