import pickle

import jax
import numpy as np
import pytest

import rbmjax as rj
from rbmjax.fitting.rules import mixing, odds
from tests.helpers import KEY, assert_identical, interrupted_after

PATTERNS = np.random.default_rng(0).random((3, 60)) < 0.5
SHARES = np.array([0.7, 0.25, 0.05])
CLUSTER = np.repeat([0, 1, 2], (600 * SHARES).round().astype(int))
ROWS = np.float32(PATTERNS[CLUSTER] ^ (np.random.default_rng(1).random((600, 60)) < 0.1))
# Of a row, under the mixture that made them.
BEST = SHARES @ np.log(SHARES) + 60 * (0.1 * np.log(0.1) + 0.9 * np.log(0.9))

pytestmark = pytest.mark.slow


def start(rows=ROWS):
    return rj.init_rbm(KEY, 60, 12, data=rows)


def shares_of(samples):
    nearest = np.abs(np.asarray(samples)[:, None] - PATTERNS).sum(axis=2).argmin(axis=1)
    return np.bincount(nearest, minlength=3) / len(samples)


def exact_shares(rbm):
    """Their standard error is below 0.25 of a point."""
    return shares_of(rj.exact_sample(KEY, rbm, num_samples=40_000))


@pytest.fixture
def no_jumps(monkeypatch):
    """As on clusters so rich that a batch covers little of them."""
    monkeypatch.setattr(mixing, "_LEAST_JUMPS", 1)


def test_far_clusters_get_their_shares_from_the_model_its_file_and_its_ladder(tmp_path):
    rbm, history = rj.fit(KEY, start(), ROWS, num_steps=1000)
    np.testing.assert_allclose(exact_shares(rbm), SHARES, atol=0.02)
    report = rj.evaluate(KEY, rbm, ROWS)
    assert report.log_likelihood > BEST - 0.3
    assert history.settings["sampler"] == "jumping"

    rj.save(tmp_path / "rbm", rbm)
    assert b"_centres" not in (tmp_path / "rbm").read_bytes()
    samples = rj.generate(KEY, rj.load(tmp_path / "rbm"), num_samples=5000)
    assert np.array_equal(samples, rj.generate(KEY, rbm, num_samples=5000))
    np.testing.assert_allclose(shares_of(samples), SHARES, atol=0.02)

    history = pickle.loads(pickle.dumps(history))
    jax.eval_shape(lambda: history.ladder)  # must leave no tracer behind
    sampler = rj.trajectory_tempering(ladder=history.ladder)
    samples = rj.sample(KEY, rbm, num_samples=200, num_steps=600, sampler=sampler)
    np.testing.assert_allclose(shares_of(samples), SHARES, atol=4 * np.sqrt(0.21 / 200))


def test_holes_and_weights_leave_the_shares_right():
    holed = np.where(np.random.default_rng(2).random(ROWS.shape) < 0.2, np.nan, ROWS)
    weight = np.array([0.2, 0.3, 0.5])[CLUSTER] / SHARES[CLUSTER]
    rbm, history = rj.fit(KEY, start(holed), holed, sample_weight=weight, num_steps=1000)
    np.testing.assert_allclose(exact_shares(rbm), [0.2, 0.3, 0.5], atol=0.02)
    assert history.settings["num_restarts"] == 0


def test_stuck_chains_are_noticed_and_a_resumed_run_ends_alike(no_jumps, tmp_path):
    call = {"num_steps": 1000, "valid": ROWS[::3]}
    rbm, history = rj.fit(KEY, start(), ROWS, **call)
    assert history.settings["sampler"] == "stratified"
    log_z = float(rj.exact_log_partition(rbm))
    assert history.metrics["sampler/log_z"][-1] == pytest.approx(log_z, abs=0.1)
    np.testing.assert_allclose(exact_shares(rbm), SHARES, atol=0.02)
    so_far = start()
    for steps in (20, 430):  # before the change of sampler, and after it
        with interrupted_after(steps):
            so_far, _ = rj.fit(KEY, so_far, ROWS, checkpoint=tmp_path, **call)
    assert_identical(rj.fit(KEY, so_far, ROWS, checkpoint=tmp_path, **call)[0], rbm)


def test_a_run_whose_chains_jump_resumes(tmp_path):
    with interrupted_after(430):
        _, history = rj.fit(KEY, start(), ROWS, num_steps=1000, checkpoint=tmp_path)
    assert history.settings["sampler"] == "jumping"
    ends = (rj.fit(KEY, start(), ROWS, num_steps=1000, checkpoint=x)[0] for x in (tmp_path, None))
    assert_identical(*ends)


def test_chains_stay_as_they_are_if_their_odds_cannot_be_measured(no_jumps, monkeypatch):
    monkeypatch.setattr(odds, "_MOST_DEVIATION", 0)
    stop = lambda _, record: record["step"] >= 300  # noqa: E731
    _, history = rj.fit(KEY, start(), ROWS, num_steps=1000, callback=stop)
    assert history.settings["sampler"] == "gibbs"


@pytest.mark.parametrize(
    ("init", "fine_tune", "seed"),
    # With the seed 0, the greedy top misses the small cluster, and fine-tuning must mend that.
    # With the seed 2, fine-tuning at its first rate scrambles the codes, and must go back.
    [
        (rj.init_dbn, False, 1),
        (rj.init_dbn, True, 0),
        (rj.init_dbn, True, 2),
        (rj.init_dbm, True, 0),
    ],
)
@pytest.mark.mostly_runs
def test_deep_models_get_the_shares_too(init, fine_tune, seed):
    key = jax.random.key(seed)
    model = init(key, (60, 12, 12), data=ROWS)
    model, _ = rj.fit(key, model, ROWS, num_steps=1000, fine_tune=fine_tune)
    samples = rj.generate(KEY, model, num_samples=5000)
    np.testing.assert_allclose(shares_of(samples), SHARES, atol=0.02)
