import itertools

import numpy as np
import optax
import pytest

import rbmjax as rj
from rbmjax.data.batch import Batch, checked_weights
from rbmjax.data.source import Source
from rbmjax.fitting.trial import decay_by_trial
from tests import oracle
from tests.helpers import KEY, random_rbm, rows_from

LINES = np.uint8(list(itertools.product([0, 1], repeat=4)))
BARS_AND_STRIPES = np.unique([*np.repeat(LINES, 4, axis=1), *np.tile(LINES, 4)], axis=0)


def draws(width=40):
    return np.random.default_rng(0).random((1000, width))


@pytest.mark.slow
def test_bars_and_stripes_are_all_stored_on_request():
    start = rj.init_rbm(KEY, 16, 16, data=BARS_AND_STRIPES)
    rbm, history = rj.fit(KEY, start, BARS_AND_STRIPES, weight_decay=1e-4)
    assert history.settings["sampler"] == "jumping"
    p = np.exp(rj.log_prob(rbm, BARS_AND_STRIPES, log_z=rj.exact_log_partition(rbm)))
    assert p.sum() > 0.9
    assert p.min() > 0.25 / 30
    sampler = rj.trajectory_tempering(ladder=history.ladder)
    samples = rj.sample(KEY, rbm, num_samples=400, num_steps=150, sampler=sampler)
    matches = (np.asarray(samples)[:, None] == BARS_AND_STRIPES).all(axis=2)
    assert matches.any(axis=1).mean() > 0.9
    assert matches.any(axis=0).all()


@pytest.mark.slow
def test_digits_with_no_options_beat_every_peer():
    digits = rj.datasets.digits()
    rows = np.concatenate([digits.train, digits.valid])
    rbm, history = rj.fit(KEY, rj.init_rbm(KEY, 64, 16, data=rows), rows)
    assert (history.settings["sampler"], history.ladder) == ("gibbs", None)
    assert rj.evaluate(KEY, rbm, digits.test).log_likelihood > -18.5


@pytest.mark.slow
def test_the_trial_tells_noise_from_patterns_that_repeat():
    noise = np.float32(draws(16)[:30] < 0.5)
    start = rj.init_rbm(KEY, 16, 16, data=noise)

    def decay(weight=None, rbm=start):
        return decay_by_trial(KEY, rbm, Batch(Source(noise), checked_weights(weight, 30)))

    assert decay(np.full(30, 5)) < 0.003 < 0.03 < decay()
    assert decay(np.linspace(1, 5, 30)) > 0.03  # a row that its weight repeats is still one row
    assert decay(rbm=start.replace(weights=100 * start.weights)) == decay()


@pytest.mark.slow
def test_the_decay_rises_until_a_small_set_stops_overfitting():
    train, valid = np.split(rows_from(random_rbm(12, 3, scale=0.6), 640), [140])
    start = rj.init_rbm(KEY, 12, 10, data=train)
    plain, _ = rj.fit(KEY, start, train, num_steps=1000)
    adapted, history = rj.fit(KEY, start, train, valid=valid, num_steps=1000)
    decay = history.metrics["weight_decay"]
    assert decay[-1] > 2 * decay[0]
    last = history.metrics["valid_log_likelihood"][-1]
    gains = oracle.log_marginal(adapted) - oracle.log_marginal(plain)
    assert oracle.histogram(valid) @ gains > 0.1
    assert last > oracle.histogram(valid) @ oracle.log_marginal(plain) + 0.1


@pytest.mark.slow
def test_a_run_of_default_length_stops_once_it_overfits():
    train, valid = np.split(draws()[:, :10] < 0.5, [30])
    start, trainer = rj.init_rbm(KEY, 10, 8, data=train), rj.pcd(optax.adam(0.003))
    _, stopped = rj.fit(KEY, start, train, valid=valid, trainer=trainer)
    assert stopped.metrics["step"][-1] < 5000 < stopped.settings["num_steps"]
    _, whole = rj.fit(KEY, start, train, valid=valid, trainer=trainer, num_steps=5000)
    assert whole.metrics["step"][-1] == 5000
    assert whole.settings["best_step"] == stopped.settings["best_step"]


@pytest.mark.slow
@pytest.mark.mostly_runs
def test_a_default_run_ends_when_its_score_stalls_and_returns_its_best():
    truth = random_rbm(10, 3)
    rows = rows_from(truth, 4000)
    rbm, history = rj.fit(KEY, rj.init_rbm(KEY, 10, 6, data=rows), rows)
    steps, scores = (history.metrics[name] for name in ("step", "train_log_likelihood"))
    assert steps[-1] < history.settings["num_steps"] / 3
    assert history.settings["best_step"] == steps[scores.argmax()]
    assert scores.max() == pytest.approx(rj.evaluate(KEY, rbm, rows[:]).log_likelihood, abs=0.1)
    assert oracle.histogram(rows) @ (oracle.log_marginal(rbm) - oracle.log_marginal(truth)) > -0.01
    rates = history.metrics["learning_rate"]
    assert rates.max() > 2 * rates[0] > 10 * rates[-1]


@pytest.mark.slow
@pytest.mark.mostly_runs
def test_the_decay_that_fit_chooses_spares_the_large_weights_of_a_hard_rule():
    """Of 4^20 equally likely rows, 600 are too few to do without a strong decay."""
    codes = np.random.default_rng(0).integers(4, size=(1000, 20))
    train, valid = np.split(np.eye(4, 3, dtype=np.float32)[codes].reshape(1000, -1), [600])
    start = rj.init_rbm(KEY, 60, 80, data=train)
    _, chosen = rj.fit(KEY, start, train, valid=valid, num_steps=5000)
    decay = chosen.metrics["weight_decay"][-1]
    _, plain = rj.fit(KEY, start, train, valid=valid, num_steps=5000, weight_decay=decay)
    ours, theirs = (x.metrics["valid_log_likelihood"][-1] for x in (chosen, plain))
    assert 20 * np.log(1 / 4) > ours > theirs + 1
