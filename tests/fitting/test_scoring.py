"""A mode that holds none of the data and most of the mass, against exact sums."""

import jax.numpy as jnp
import numpy as np
import pytest

import rbmjax as rj
from rbmjax.likelihood.modes import weigh_modes
from tests.helpers import KEY, random_rbm

ROWS = np.random.default_rng(0).random((500, 100)) < 0.05


@pytest.mark.slow
@pytest.mark.parametrize("log_odds", [-30, 10])
@pytest.mark.filterwarnings("ignore:Training ended worse")
def test_the_validation_score_counts_a_far_mode(log_odds):
    # Independent units and, with these odds, a hidden unit that turns nearly all of them on.
    rbm = rj.init_rbm(KEY, 100, 21, data=ROWS)
    bias = log_odds - rbm.visible.cgf(jnp.full(100, 6.0)) + rbm.visible.cgf(jnp.zeros(100))
    hidden = rj.Bernoulli(rbm.hidden.bias.at[0].set(bias))
    rbm = rj.RBM(rbm.visible, hidden, rbm.weights.at[:, 0].set(6))
    _, history = rj.fit(KEY, rbm, ROWS, valid=ROWS, num_steps=1, learning_rate=1e-9)
    truth = rj.log_prob(rbm, ROWS, log_z=rj.exact_log_partition(rbm)).mean()
    assert history.metrics["valid_log_likelihood"][0] == pytest.approx(float(truth), abs=0.1)


@pytest.mark.slow
def test_reverse_annealing_shows_an_anneal_that_is_too_short():
    rows = np.float32(np.random.default_rng(0).random((128, 40)) < 0.5)

    weights = random_rbm(40, 60, scale=2).weights
    glass = rj.RBM(*(rj.Bernoulli(-weights.sum(axis) / 2) for axis in (1, 0)), weights)
    short, long = (weigh_modes(KEY, glass, rows, 4, n, is_checked=True).gap for n in (10, 2000))
    assert long < 1 < 5 < short
