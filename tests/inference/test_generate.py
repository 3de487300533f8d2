import jax
import jax.numpy as jnp
import numpy as np
import pytest

import rbmjax as rj
from rbmjax.likelihood.annealer import Length, anneal_groups
from rbmjax.likelihood.asking import use_exact_sums
from rbmjax.likelihood.clamped import ClampedRBM
from rbmjax.likelihood.starts import Starts
from tests import oracle
from tests.helpers import (
    KEY,
    assert_frequencies,
    assert_mean,
    labelled,
    random_dbm,
    random_dbn,
    random_rbm,
)


def magnet(field=0.02):
    spins = rj.Spin(jnp.full(30, field))
    return rj.RBM(spins, rj.Spin(jnp.zeros(6)), jnp.full((30, 6), 0.5))


def magnet_share(field=0.02):
    """The chance that most hidden spins are up, summed over their total."""
    from scipy.special import comb

    ups = np.arange(7)
    weights = comb(6, ups) * np.cosh(field + 0.5 * (2 * ups - 6)) ** 30
    return weights[4:].sum() / weights.sum()


def assert_share(is_inside, share, effective=None):
    count = min(len(is_inside), effective or np.inf)
    assert abs(np.mean(is_inside) - share) < 4 * np.sqrt(share * (1 - share) / count)


@pytest.mark.slow
def test_a_magnet_points_both_ways_in_their_true_shares():
    with use_exact_sums(False):
        is_up = np.asarray(rj.generate(KEY, magnet(), num_samples=4000)).mean(axis=1) > 0
    assert 0.7 < magnet_share() < 0.8
    assert_share(is_up, magnet_share())
    assert_share(is_up[:500], magnet_share())  # in a random order


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [labelled(random_dbn((4, 3, 3))), random_dbm((4, 3, 2))],
    ids=["labelled DBN", "DBM"],
)
def test_deep_models_give_their_own_distribution(model):
    exact = (rj.dbn if isinstance(model, rj.DBN) else rj.dbm).exact_log_prob
    p = np.exp(np.float64(exact(model, oracle.states(4))))
    assert_frequencies(np.asarray(rj.generate(KEY, model, num_samples=3000)), p / p.sum())


@pytest.mark.slow
def test_real_modes_keep_their_shares_at_any_scale_and_offset():
    visible = rj.Gaussian(jnp.array([5000.0, 0]), jnp.log(jnp.array([10.0, 0.01])))
    weights = jnp.array([[2.0], [0.0]])  # moves the first column by 20 deviations
    hidden = rj.Bernoulli(jnp.array([np.log(0.2 / 0.8) - 2 * 5000 - 200]))
    with use_exact_sums(False):
        samples = np.asarray(rj.generate(KEY, rj.RBM(visible, hidden, weights), num_samples=2000))
    assert_share(samples[:, 0] > 5100, 0.2)


@pytest.mark.slow
def test_too_short_an_anneal_draws_a_warning():
    with pytest.warns(UserWarning, match="could not reach equilibrium in 1 steps"):
        samples = rj.generate(KEY, random_rbm(500, 500, scale=0.2), num_samples=100, max_steps=1)
    assert samples.shape == (100, 500)


@pytest.mark.slow
def test_a_round_has_no_bias_whatever_its_starts_and_held_cells():
    rbm, row = random_rbm(6, 4), jnp.array([1, np.nan, 0, np.nan, np.nan, np.nan])
    means = jnp.array(np.random.default_rng(0).uniform(0.1, 0.9, (3, 6)))[np.array([0, 1, 1, 2])]
    starts = Starts(means, means, jnp.array([0, 1, 1, 3]))

    def log_sum(key):
        return anneal_groups(key, ClampedRBM.of(rbm, row), starts, 2, Length(2, 2)).log_z

    agrees = (oracle.states(6)[:, [0, 2]] == [1, 0]).all(axis=1)
    truth = np.exp(-oracle.energies(rbm))[agrees].sum()
    assert_mean(np.exp(jax.jit(jax.vmap(log_sum))(jax.random.split(KEY, 20_000))), truth)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"num_samples": 0}, "num_samples"),
        ({"num_samples": 1, "max_steps": 0}, "max_steps"),
        ({"num_samples": 3, "given": np.ones((2, 30))}, "given has 2 rows"),
        ({"num_samples": 3, "given": np.full(30, 7)}, "given has 30 cells that are out of range"),
        ({"num_samples": 3, "context": [1]}, "takes no context"),
    ],
)
def test_bad_arguments_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        rj.generate(KEY, magnet(), **options)
