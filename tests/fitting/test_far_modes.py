"""A mode that holds none of the data and most of the mass, against exact sums."""

import jax.numpy as jnp
import numpy as np
import pytest

import rbmjax as rj
from rbmjax.fitting import defaults, validation
from tests.helpers import KEY, assert_identical

ROWS = np.random.default_rng(0).random((500, 100)) < 0.05

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def search_in_small_runs(monkeypatch):
    monkeypatch.setattr(defaults, "_FEWEST_WEIGHTS_TO_SEARCH", 0)
    monkeypatch.setattr(defaults, "_FEWEST_STEPS", 0)


def with_a_far_mode(log_odds):
    """Independent units and, with these odds, a hidden unit that turns nearly all of them on."""
    rbm = rj.init_rbm(KEY, 100, 21, data=ROWS)
    bias = log_odds - rbm.visible.cgf(jnp.full(100, 6.0)) + rbm.visible.cgf(jnp.zeros(100))
    hidden = rj.Bernoulli(rbm.hidden.bias.at[0].set(bias))
    return rj.RBM(rbm.visible, hidden, rbm.weights.at[:, 0].set(6))


def fitted(start, **options):
    return rj.fit(KEY, start, ROWS, num_steps=20, learning_rate=1e-6, **options)[0]


def score(rbm):
    return float(rj.log_prob(rbm, ROWS, log_z=rj.exact_log_partition(rbm)).mean())


def test_fit_takes_the_mass_back_and_a_finished_run_gives_that_model(tmp_path):
    start, sound = with_a_far_mode(10), score(with_a_far_mode(-30))
    assert score(start) < sound - 9
    rbm = fitted(start, checkpoint=tmp_path)
    assert score(rbm) > sound - 0.5
    assert_identical(fitted(rbm, checkpoint=tmp_path), rbm)


def test_a_model_without_one_is_left_as_it_was_trained(monkeypatch):
    rbm = fitted(start := with_a_far_mode(-30))
    monkeypatch.setattr(defaults, "_FEWEST_STEPS", 100)
    assert_identical(rbm, fitted(start))


def test_ctrl_c_leaves_the_search_to_a_resumed_run(tmp_path, monkeypatch):
    searches = []

    def interrupt(*arguments):
        searches.append(arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.warns(UserWarning, match="interrupted"):
        patch.setattr(validation, "without_far_modes", interrupt)
        so_far = fitted(start := with_a_far_mode(10), checkpoint=tmp_path)
    assert len(searches) == 1
    assert_identical(fitted(so_far, checkpoint=tmp_path), fitted(start))
