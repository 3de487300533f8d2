import jax
import numpy as np
import pytest
from scipy import stats

from rbmjax._core.random import threefry_blocks
from rbmjax.kernels.draws import categorical, uniform
from tests.helpers import KEY


@pytest.mark.parametrize("shape", [(), (7,), (33, 5)])
def test_bits_are_those_of_jax(shape):
    key = jax.random.fold_in(KEY, 7)
    counters = np.arange(np.prod(shape), dtype=np.uint32).reshape(shape)
    bits = np.bitwise_xor(*threefry_blocks(jax.random.key_data(key), counters))
    np.testing.assert_array_equal(bits, jax.random.bits(key, shape, np.uint32))


@pytest.mark.parametrize("key", [KEY, jax.random.PRNGKey(1), jax.random.key(2, impl="rbg")])
@pytest.mark.parametrize("for_coins", [False, True])
def test_draws_are_uniform_with_any_kind_of_key(key, for_coins):
    draws = np.asarray(uniform(key, (50_000,), np.float32, for_coins))
    assert stats.kstest(draws, "uniform").pvalue > 1e-3


def test_zero_is_never_drawn_so_impossible_events_never_happen():
    draws = uniform(KEY, (2**25,), np.float32)
    assert (draws.min(), draws.max()) == (2**-24, 1 - 2**-24)


def test_a_coin_that_needs_its_tail_is_fair_and_free_of_its_neighbours():
    blocks = np.asarray(uniform(KEY, (2**23, 4), np.float32, for_coins=True))
    assert 0 < blocks.min() <= blocks.max() < 1
    rows, places = np.nonzero(blocks < 2**-13)
    tails = blocks[rows, places] * 2**16 % 1
    assert stats.kstest(tails, "uniform").pvalue > 1e-3
    # Even the parity of the other three coins tells nothing.
    others = [blocks[rows, (places + shift) % 4] < 0.5 for shift in (1, 2, 3)]
    for is_heads in [*others, np.bitwise_xor.reduce(others)]:
        assert stats.ks_2samp(tails[is_heads], tails[~is_heads]).pvalue > 1e-3


def test_categories_come_in_their_shares():
    shares = np.array([0.5, 0.3, 0, 0.2])
    with np.errstate(divide="ignore"):
        counts = np.bincount(categorical(KEY, jax.numpy.array(np.log(shares)), (10_000,)))
    assert counts[2] == 0
    assert stats.chisquare(counts[shares > 0], 10_000 * shares[shares > 0]).pvalue > 1e-3
