import itertools

import numpy as np
import optax
import pytest

import rbmjax as rj
from rbmjax.data.batch import Batch, checked_weights
from rbmjax.data.source import Source
from rbmjax.data.survey import survey_rows
from rbmjax.fitting.defaults import first_rate
from rbmjax.fitting.trial import decay_by_trial
from rbmjax.rbm.family import as_model
from tests import oracle
from tests.helpers import KEY, random_rbm, rows_from

LINES = np.uint8(list(itertools.product([0, 1], repeat=4)))
BARS_AND_STRIPES = np.unique([*np.repeat(LINES, 4, axis=1), *np.tile(LINES, 4)], axis=0)


def draws(width=40):
    return np.random.default_rng(0).random((1000, width))


@pytest.mark.parametrize(
    ("rows", "distance"),
    [
        (draws() < 0.5, 0),
        (draws() < np.linspace(0.2, 0.8, 1000)[:, None], 0),
        (draws() < np.repeat([0.1, 0.9], [900, 100])[:, None], 0.8 * np.sqrt(40)),
        (draws(784) < np.repeat([0.01, 1], [999, 1])[:, None], 0),
        (draws()[:100] < 0.5, 0),
        (BARS_AND_STRIPES, 2),
        (draws()[:1] < 0.5, 0),
    ],
    ids=[
        "noise",
        "a continuum",
        "two unequal clusters",
        "an outlier",
        "a small set",
        "a few patterns",
        "one row",
    ],
)
def test_the_survey_measures_the_distance_between_clusters(rows, distance):
    assert survey_rows(
        KEY, rj.Bernoulli.init(rows.shape[1]), Batch(Source(rows))
    ).cluster_distance == pytest.approx(distance, abs=0.2)


def test_holes_do_not_bring_clusters_nearer():
    rows = draws(400) < np.repeat([0.1, 0.9], 500)[:, None]
    holed = np.where(np.random.default_rng(1).random(rows.shape) < 0.3, np.nan, rows)
    survey = survey_rows(KEY, rj.Bernoulli.init(400), Batch(Source(holed)))
    assert survey.cluster_distance == pytest.approx(0.8 * 20, abs=0.3)


def test_holes_make_no_clusters():
    rng = np.random.default_rng(0)
    rows = np.column_stack([rng.random((1000, 20)) < 0.1, np.full(1000, 1_700_012_345.0)])
    rows[:800, 0] = rows[::9, -1] = np.nan
    units = rj.Concat((rj.Bernoulli.init(20), rj.Gaussian.init(1)))
    assert not survey_rows(KEY, units, Batch(Source(rows))).is_clustered


def test_a_cluster_with_no_weight_is_not_seen():
    rows = draws() < np.repeat([0.1, 0.9], 500)[:, None]
    assert survey_rows(KEY, rj.Bernoulli.init(rows.shape[1]), Batch(Source(rows))).is_clustered
    assert not survey_rows(
        KEY, rj.Bernoulli.init(rows.shape[1]), Batch(rows, np.repeat([1.0, 0.0], 500))
    ).is_clustered


@pytest.mark.slow
def test_bars_and_stripes_are_all_stored_on_request():
    start = rj.init_rbm(KEY, 16, 16, data=BARS_AND_STRIPES)
    rbm, history = rj.fit(KEY, start, BARS_AND_STRIPES, weight_decay=1e-4)
    assert history.settings["sampler"] == "trajectory_tempering"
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
    assert stopped.metrics["step"][-1] < stopped.settings["num_steps"] == 3000
    _, whole = rj.fit(KEY, start, train, valid=valid, trainer=trainer, num_steps=3000)
    assert whole.metrics["step"][-1] == 3000
    assert whole.settings["best_step"] == stopped.settings["best_step"]


def test_only_few_discrete_columns_raise_the_rate_of_a_wide_model():
    def rate(visible):
        rbm = rj.init_rbm(KEY, visible, 256)
        (trainable,) = as_model(rbm).trainables(0, False).values()
        return first_rate(trainable)

    assert rate(20) == pytest.approx(0.03)
    assert rate(100) == rate(rj.Gaussian.init(20)) == pytest.approx(0.01)
