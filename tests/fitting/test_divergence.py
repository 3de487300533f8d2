"""The default trainer, on data and at rates that throw a plain one off."""

import jax
import numpy as np
import optax
import pytest
from scipy.special import logsumexp

import rbmjax as rj
from rbmjax.fitting.rules import backtracking
from tests import oracle
from tests.helpers import KEY, assert_close, assert_identical, clustered_rows, interrupted_after

RNG = np.random.default_rng(0)
MAGNET = np.where((RNG.random((5000, 1)) < 0.83) ^ (RNG.random((5000, 36)) < 0.02), 1, -1)
ROWS = clustered_rows(200)


def magnet_log_likelihood(rbm):
    """With log Z by importance sampling in float64, from coins of every bias."""
    rng, chances = np.random.default_rng(1), np.array([0.02, 0.1, 0.3, 0.5, 0.7, 0.9, 0.98])
    ups = rng.random((200_000, 36)) < rng.choice(chances, (200_000, 1))
    count = ups.sum(axis=1, keepdims=True)
    log_q = logsumexp(count * np.log(chances) + (36 - count) * np.log1p(-chances), 1, 1 / 7)
    a, b, w = oracle.parameters(rbm)

    def log_f(v):
        return v @ a + np.logaddexp(0, b + v @ w).sum(axis=1)

    return log_f(MAGNET).mean() - logsumexp(log_f(2 * ups - 1) - log_q, b=1 / len(ups))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_a_magnet_of_spins_does_not_explode(seed):
    """A short run has a higher rate than one of the default length."""
    key = jax.random.key(seed)
    start = rj.init_rbm(key, rj.Spin.init(36), 36, data=MAGNET)
    rbm, history = rj.fit(key, start, MAGNET, num_steps=1500)
    assert magnet_log_likelihood(rbm) == pytest.approx(-3.99, abs=0.3)
    assert history.settings["num_restarts"] == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    "train",
    [
        lambda start, rows: rj.fit(KEY, start, rows, num_steps=30)[0],
        lambda start, rows: rj.fit(KEY, rj.dbn.untie(start), rows, num_steps=30)[0],
        lambda start, rows: rj.greedy_stack(
            KEY, start, rows, trainer=rj.cd(optax.sgd(0.5)), num_steps=30, batch_size=50
        )[0],
    ],
    ids=["fit", "up-down", "SGD"],
)
@pytest.mark.filterwarnings("ignore:Training ended worse")
def test_spins_train_to_the_model_that_bits_do(train):
    bits = train(rj.init_dbn(KEY, (6, 4, 3), data=ROWS), ROWS)
    start = rj.init_dbn(KEY, [*map(rj.Spin.init, (6, 4, 3))], data=2.0 * ROWS - 1)
    found = rj.dbn.exact_log_prob(train(start, 2.0 * ROWS - 1), 2 * oracle.states(6) - 1)
    assert_close(found, oracle.dbn_log_prob(bits), atol=1e-3)


def fit_fast(**options):
    call = {"learning_rate": 30.0, "num_steps": 1500} | options
    return rj.fit(KEY, rj.init_rbm(KEY, 6, 4, data=ROWS), ROWS, **call)


@pytest.mark.parametrize("valid", [None, ROWS], ids=["no valid", "valid"])
def test_a_run_that_diverges_goes_back_and_lowers_its_rate(valid):
    with pytest.warns(UserWarning, match="diverged at learning_rate=30, so it went back"):
        rbm, history = fit_fast(valid=valid)
    assert history.settings["learning_rate"] == 30 / 3 ** history.settings["num_restarts"] < 30
    assert (np.diff(history.metrics["step"]) > 0).all() and history.metrics["step"][-1] == 1500
    p, start = oracle.histogram(ROWS), rj.init_rbm(KEY, 6, 4, data=ROWS)
    assert p @ oracle.log_marginal(rbm) > p @ oracle.log_marginal(start) + 0.5


@pytest.mark.filterwarnings("ignore:Training diverged at")
def test_a_restart_survives_a_checkpoint(tmp_path):
    with interrupted_after(300, restarts=1):  # whose step depends on the processor's rounding
        _, history = fit_fast(checkpoint=tmp_path)
    assert history.settings["num_restarts"]
    assert_identical(fit_fast(checkpoint=tmp_path), fit_fast())


@pytest.mark.filterwarnings("ignore:invalid value:RuntimeWarning")
def test_a_rate_past_all_cuts_raises_with_one_to_pass(monkeypatch):
    monkeypatch.setattr(backtracking, "MOST_RESTARTS", 1)
    with pytest.raises(rj.DivergenceError, match=r"Pass a learning_rate below 1e\+38"):
        fit_fast(learning_rate=3e38)


@pytest.mark.slow
def test_the_rate_and_the_decay_are_taken_for_each_layer():
    start = rj.init_dbn(KEY, (6, 4, 4), data=ROWS)
    options = {"learning_rate": (0.02, None), "valid": ROWS[:50], "num_steps": 300}
    free, history = rj.fit(KEY, start, ROWS, weight_decay=0, **options)
    assert [x["weight_decay"] for x in history.settings] == [0, 0]
    assert history.settings[0]["learning_rate"] == 0.02 != history.settings[1]["learning_rate"]
    held, _ = rj.fit(KEY, start, ROWS, weight_decay=0.1, **options)
    assert np.abs(held.layers[0].weights).max() < np.abs(free.layers[0].weights).max() / 2


@pytest.mark.slow
def test_a_tied_layer_that_is_tempered_draws_the_warning():
    trained, _ = rj.fit(KEY, rj.init_dbn(KEY, (36, 8), data=MAGNET > 0), MAGNET > 0, num_steps=1000)
    trainer = rj.pcd(optax.adam(1e-3), sampler=rj.trajectory_tempering(num_replicas=3))
    call = {"first_layer": 1, "num_steps": 1, "trainer": trainer}
    with pytest.warns(UserWarning, match=r"layers\[1\] is tied or already trained"):
        rj.fit(KEY, rj.dbn.add_layer(KEY, trained, 36), MAGNET > 0, **call)


@pytest.mark.slow
@pytest.mark.parametrize("rows", [ROWS, RNG.random((500, 12)) < 0.5], ids=["clustered", "plain"])
@pytest.mark.filterwarnings("ignore:Training ended worse")
def test_up_down_decays_p_and_not_q(rows):
    start = rj.dbn.untie(rj.init_dbn(KEY, (rows.shape[1], 4, 4), data=rows))
    start = jax.tree.map(lambda x: 30 * x if x.ndim == 2 else x, start)
    # After a first update, q has seen only the first p, whatever the decay.
    free, held = (rj.fit(KEY, start, rows, weight_decay=x, num_steps=1)[0] for x in (0, 100))
    assert_identical(held.recognition, free.recognition)
    assert (held.layers[0].weights != free.layers[0].weights).any()
