import jax
import numpy as np
import optax
import pytest
from scipy import stats
from sklearn.datasets import load_wine

import rbmjax as rj
from rbmjax.fitting import defaults
from tests.helpers import KEY, assert_close, random_rbm

WINE = np.random.default_rng(0).permutation(load_wine().data)


def held_out_gain(key, factor, offset):
    """Over independent Gaussians."""
    test, train = np.split(factor * WINE + offset, [44])
    # With an offset, the start has not seen the data.
    rbm = rj.init_rbm(key, rj.Gaussian.init(13), 16, data=None if offset else train)
    rbm, _ = rj.fit(key, rbm, train)
    independent = stats.norm(train.mean(0), train.std(0)).logpdf(test).sum(axis=1).mean()
    return rj.evaluate(key, rbm, test).log_likelihood - independent


@pytest.mark.slow
@pytest.mark.mostly_runs
def test_raw_wine_beats_independent_gaussians_in_any_units(monkeypatch):
    monkeypatch.setattr(defaults, "_MOST_STEPS", 3000)
    raw = [held_out_gain(key, 1, 0) for key in jax.random.split(KEY, 6)]
    assert np.mean(raw) - 4.5 * stats.sem(raw) > 2.5
    # Other rounding acts as another seed.
    margin = stats.t.isf(1e-3, 5) * np.std(raw, ddof=1) * np.sqrt(1 + 1 / 6)
    for change in [(1e-3, 0), (1e3, 0), (1, 1000)]:
        assert abs(held_out_gain(KEY, *change) - np.mean(raw)) < min(margin, 0.5)


@pytest.mark.slow
def test_holes_and_constant_columns_in_a_dbn():
    rng = np.random.default_rng(0)
    cause = rng.normal(size=(400, 1))
    whole = np.hstack([50 + 5 * cause + rng.normal(size=(400, 3)), [[7, 0]] * 400])
    train, valid = np.split(np.where(rng.random(whole.shape) < 0.2, np.nan, whole), [300])
    valid[0, 4] = 1  # far from all training rows, and no reason to prefer an early model
    dbn = rj.init_dbn(KEY, (rj.Gaussian.init(5), 8, rj.Gaussian.init(2)), data=train)
    dbn, history = rj.fit(KEY, dbn, train, valid=valid, num_steps=1000)
    assert min(settings["best_step"] for settings in history.settings) > 500
    errors = (rj.impute(KEY, dbn.layers[0], valid) - whole[300:])[np.isnan(valid)]
    assert np.median(np.abs(errors)) < 0.7  # column means give 1.4
    samples = rj.dbn.sample(KEY, dbn, num_samples=500, num_steps=200)
    np.testing.assert_allclose(samples.std(axis=0), [5, 5, 5, 7e-4, 1e-4], rtol=0.3)
    np.testing.assert_allclose(samples.mean(axis=0), [50, 50, 50, 7, 0], rtol=0.03, atol=1e-4)


def test_a_scale_stops_at_its_floor_and_a_penalty_sees_standard_units():
    rows = 300 + 100 * np.float32([[-1], [1]])
    rbm = rj.init_rbm(KEY, rj.Gaussian.init(1), 1, data=rows)

    def penalty(rbm, batch):
        return 1e6 * (rbm.visible.log_scale.sum() + (rbm.weights.sum() - batch.max() / 2) ** 2)

    trainer = rj.cd(optax.adam(optax.linear_schedule(0.05, 0, 500)), penalty=penalty)
    rbm, _ = rj.train(KEY, rbm, rows, trainer=trainer, num_steps=500, batch_size=2)
    assert np.exp(rbm.visible.log_scale[0]) == pytest.approx(1, rel=1e-3)
    assert rbm.weights[0, 0] == pytest.approx(0.5 / 100, rel=0.01)


def test_penalties():
    rbm = random_rbm(2, 2).replace(weights=np.float32([[3, 0], [-1, 2]]))
    values = [f(rbm) for f in (rj.penalties.l2, rj.penalties.l1, rj.penalties.l1_squared)]
    assert_close(values, [7, 6, 5])
    assert_close(jax.grad(rj.penalties.l1)(rbm).weights, np.sign(rbm.weights))
    quiet = rbm.replace(hidden=rj.Bernoulli(np.float32([0, 0])))
    assert_close(rj.penalties.activity(quiet, np.zeros((3, 2)), target=0.1), 0.16)
