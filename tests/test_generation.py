import jax
import jax.numpy as jnp
import numpy as np
import pytest

import rbmjax as rj
from rbmjax.evaluation import partition
from rbmjax.likelihood.modes import anneal_in_modes, reverse_log_prob
from rbmjax.units.centres import centres_of, with_centres
from tests import oracle
from tests.helpers import (
    KEY,
    assert_frequencies,
    assert_identical,
    labelled,
    random_dbm,
    random_dbn,
    random_rbm,
)

PATTERN = np.float32(np.random.default_rng(0).random(120) < 0.5)


def magnet(field=0.02):
    spins = rj.Spin(jnp.full(30, field))
    return rj.RBM(spins, rj.Spin(jnp.zeros(6)), jnp.full((30, 6), 0.5))


def magnet_share(field=0.02):
    """The chance that most hidden spins are up, summed over their total."""
    from scipy.special import comb

    ups = np.arange(7)
    weights = comb(6, ups) * np.cosh(field + 0.5 * (2 * ups - 6)) ** 30
    return weights[4:].sum() / weights.sum()


def hidden_mode():
    """Independent coins, beside one exact pattern that holds 40% of the mass in a tiny basin."""
    signs = 2 * PATTERN - 1
    log_gain = np.sum(np.logaddexp(0, 12.0 * signs)) - 120 * np.log(2)
    hidden = rj.Bernoulli(jnp.float32([np.log(0.4 / 0.6) - log_gain]))
    return rj.RBM(rj.Bernoulli.init(120), hidden, jnp.asarray(12 * signs[:, None]))


def marked(rbm, centres):
    return with_centres(rbm, rbm.visible, np.float32(centres))


def assert_share(is_inside, share, effective=None):
    count = min(len(is_inside), effective or np.inf)
    assert abs(np.mean(is_inside) - share) < 4 * np.sqrt(share * (1 - share) / count)


@pytest.mark.slow
def test_a_magnet_points_both_ways_in_their_true_shares():
    is_up = np.asarray(rj.generate(KEY, magnet(), num_samples=4000)).mean(axis=1) > 0
    assert 0.7 < magnet_share() < 0.8
    assert_share(is_up, magnet_share())
    assert_share(is_up[:500], magnet_share())  # in a random order


@pytest.mark.slow
def test_the_centres_lead_generate_and_evaluate_to_a_narrow_mode(tmp_path, monkeypatch):
    rbm = hidden_mode()
    monkeypatch.setattr(partition, "_missed_centres", lambda *_: None)
    rj.save(tmp_path / "model", marked(rbm, [PATTERN, np.full(120, 0.5)]))
    loaded = rj.load(tmp_path / "model")
    assert_identical(loaded, rbm)
    samples = np.asarray(rj.generate(KEY, loaded, num_samples=2000))
    assert_share((samples == PATTERN).mean(axis=1) > 0.9, 0.4)

    rows, exact = samples[:200], rj.evaluate(KEY, rbm, samples[:200]).log_likelihood
    call = {"train": 1 - rows, "force_ais": True, "num_steps": 1000}
    report = rj.evaluate(KEY, loaded, rows, two_sided=True, max_steps=1000, **call)
    assert abs(report.log_likelihood - exact) < 4 * report.stderr < 0.2
    assert abs(report.reverse - exact) < 4 * np.hypot(report.reverse_stderr, report.stderr) < 0.5
    with pytest.warns(UserWarning, match="no chain of AIS reached"):
        assert rj.evaluate(KEY, rbm, rows, **call).log_likelihood > exact + 0.4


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
    samples = np.asarray(rj.generate(KEY, rj.RBM(visible, hidden, weights), num_samples=2000))
    assert_share(samples[:, 0] > 5100, 0.2)


@pytest.mark.slow
def test_a_glass_draws_a_warning():
    with pytest.warns(UserWarning, match="could not reach equilibrium in 20 steps"):
        samples = rj.generate(KEY, random_rbm(120, 120, scale=3), num_samples=500, max_steps=20)
    assert samples.shape == (500, 120)


@pytest.mark.slow
def test_log_z_has_no_bias_and_a_true_error_where_all_groups_mix():
    rbm = random_rbm(6, 4)
    runs = [anneal_in_modes(key, rbm, None, 20) for key in jax.random.split(KEY, 60)]
    errors = np.array([run.log_z for run in runs]) - float(rj.exact_log_partition(rbm))
    assert abs(errors.mean()) < 4 * errors.std() / np.sqrt(len(runs))
    assert 0.5 < np.mean([run.stderr**2 for run in runs]) ** 0.5 / errors.std() < 3
    rows = np.float32(oracle.states(6))
    back = reverse_log_prob(KEY, rbm, runs[0], rows, 20) - np.asarray(rj.free_energy(rbm, rows))
    assert np.exp(back).sum() == pytest.approx(1, abs=0.3)


def test_centres_lapse_when_the_model_changes_and_leave_its_structure_alone(tmp_path):
    rbm = random_rbm(4, 3)
    model = marked(rbm, np.eye(4))
    assert_identical(model, rbm)
    assert np.array_equal(centres_of(model.visible), np.eye(4))
    halve = jax.jit(lambda x: jax.tree.map(lambda leaf: leaf / 2, x))
    assert centres_of(halve(model).visible) is None
    rj.save(tmp_path / "other", halve(random_rbm(4, 3, seed=1)))  # by the same compiled code
    assert b"_centres" not in (tmp_path / "other").read_bytes()


@pytest.mark.parametrize(
    ("options", "message"),
    [({"num_samples": 0}, "num_samples"), ({"num_samples": 1, "max_steps": 0}, "max_steps")],
)
def test_bad_counts_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        rj.generate(KEY, magnet(), **options)


def test_under_jit_it_points_to_sample():
    with pytest.raises(TypeError, match=r"rj\.sample"):
        jax.jit(lambda rbm: rj.generate(KEY, rbm, num_samples=1))(magnet())
