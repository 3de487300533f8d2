import tracemalloc
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import rbmjax as rj
from rbmjax.evaluation import likelihoods
from rbmjax.inference.sums import doubts
from tests import oracle
from tests.helpers import KEY, assert_mean, data_file, random_dbn, random_rbm, rows_from

RBM = random_rbm()
ROWS = np.random.default_rng(0).integers(0, 2, (300_000, 4), np.uint8)  # two chunks


def widened(rbm, visible, hidden):
    """The same RBM with idle fair coins added to each layer, too many to enumerate."""
    a, b = jnp.pad(rbm.visible.bias, (0, visible)), jnp.pad(rbm.hidden.bias, (0, hidden))
    return rj.RBM(
        rj.Bernoulli(a), rj.Bernoulli(b), jnp.pad(rbm.weights, [(0, visible), (0, hidden)])
    )


def test_a_small_rbm_is_scored_exactly():
    truth = oracle.log_marginal(RBM)[oracle.index(ROWS)]
    report = rj.evaluate(KEY, RBM, ROWS)
    assert (report.method, report.stderr, report.warnings) == ("exact", 0, ())
    assert (report.num_rows, report.ess) == (len(ROWS), None)
    found = report.log_likelihood, report.row_std, report.log_z
    assert found == pytest.approx((truth.mean(), truth.std(), oracle.log_z(RBM)), abs=1e-5)
    assert f"{truth.mean():.3f} nats a row" in str(report)


def test_rows_are_weighted():
    weight = 1.0 + 3 * ROWS[:, 0]
    expected = oracle.histogram(ROWS, weight) @ oracle.log_marginal(RBM)
    report = rj.evaluate(KEY, RBM, ROWS, sample_weight=weight)
    assert report.log_likelihood == pytest.approx(expected, abs=1e-5)


@pytest.mark.slow
def test_a_large_rbm_is_scored_by_ais():
    rows = np.pad(ROWS[:100], [(0, 0), (0, 40)])
    report = rj.evaluate(KEY, widened(RBM, 40, 40), rows, num_steps=500)
    expected = oracle.histogram(ROWS[:100]) @ oracle.log_marginal(RBM) - 40 * np.log(2)
    assert report.method == "ais"
    assert abs(report.log_likelihood - expected) < 4 * report.stderr < 0.1
    assert "AIS" in str(report)


def test_a_small_dbn_is_scored_exactly():
    dbn = random_dbn((4, 3, 5))
    report = rj.evaluate(KEY, dbn, ROWS[:100])
    assert report.method == "exact"
    expected = oracle.histogram(ROWS[:100]) @ oracle.dbn_log_prob(dbn)
    assert report.log_likelihood == pytest.approx(expected, abs=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("num_rows", [16, 2000])
def test_a_large_dbn_has_its_likelihood_with_an_honest_error_beside_its_bound(
    num_rows, monkeypatch
):
    monkeypatch.setattr(likelihoods, "_ROWS_TO_ANNEAL", 16)
    small, rows = random_dbn((4, 3, 5)), ROWS[:num_rows]
    dbn = rj.DBN((widened(small.layers[0], 0, 30), widened(small.layers[1], 30, 0)))
    reports = [rj.evaluate(key, dbn, rows) for key in jax.random.split(KEY, 6)]
    found, errors, bounds = np.array([(x.log_likelihood, x.stderr, x.bound) for x in reports]).T
    truth = oracle.histogram(rows) @ oracle.dbn_log_prob(small)
    assert abs(found.mean() - truth) < 4 * errors.mean() / np.sqrt(6)
    assert found.std() < 2 * errors.mean() < truth - bounds.mean()
    assert_mean(bounds, oracle.histogram(rows) @ oracle.dbn_elbo(small))
    assert (reports[0].method, reports[0].importance_weighted) == ("clamped", found[0])
    assert f"lower bound     {bounds[0]:.3f}" in str(reports[0])


@pytest.mark.slow
def test_too_short_an_anneal_draws_a_warning():
    ones = np.ones((1, 44))
    with pytest.warns(UserWarning, match="effective sample size.*Raise num_steps"):
        report = rj.evaluate(KEY, random_rbm(44, 43), ones, num_steps=2, two_sided=False)
    assert report.warnings[0] in str(report)


HARD = random_rbm(12, 8, scale=2)


@pytest.mark.slow
def test_two_standard_errors_cover_the_truth_or_there_is_a_warning():
    rows, effort = rows_from(HARD, 100), {"num_steps": 10, "max_steps": 10, "force_ais": True}
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        reports = [rj.evaluate(key, HARD, rows, **effort) for key in jax.random.split(KEY, 100)]
    truth = oracle.log_z(HARD)
    missed = np.array([abs(report.log_z - truth) > 2 * report.stderr for report in reports])
    warned = np.array([bool(report.warnings) for report in reports])
    assert warned.mean() < 0.5
    assert np.mean(missed & ~warned) < 0.05 + 3 * np.sqrt(0.05 * 0.95 / 100)


@pytest.mark.slow
def test_both_sides_close_in_on_the_truth_as_the_anneal_grows():
    rbm = random_rbm(100, 18, scale=0.8)
    rows, truth = rj.exact_sample(KEY, rbm, num_samples=100), float(rj.exact_log_partition(rbm))
    options = {"force_ais": True, "tolerance": 0.1, "num_steps": 1}
    with pytest.warns(UserWarning) as raised:
        short = rj.evaluate(KEY, rbm, rows, max_steps=1, **options)
    assert short.warnings == tuple(str(warning.message) for warning in raised)
    assert "too short to trust" in short.warnings[-1]
    assert short.cautious == short.reverse

    long = rj.evaluate(KEY, rbm, rows, **options)
    assert 0 < long.optimistic - long.cautious < 0.1 and long.num_steps > 1
    assert abs(long.log_z - truth) < 4 * long.stderr
    assert f"{long.cautious:.3f} (cautious)" in str(long)


@pytest.mark.parametrize(("gap", "words"), [(-0.6, "overshoots"), (0.6, "too short to trust")])
def test_each_side_of_a_gap_has_its_warning(gap, words):
    (warning,) = doubts(100, gap, 0.5, "Raise max_steps.")
    assert words in warning and not [*doubts(100, gap, 0.7, "")]


def far_modes(hidden_bias):
    """All zeros or all ones. With a bias of -29.5, the ones have 99.97% of the mass."""
    units = rj.Bernoulli(jnp.full(30, -16.0)), rj.Bernoulli(jnp.full(16, hidden_bias))
    return rj.RBM(*units, jnp.full((30, 16), 2.0))


@pytest.mark.slow
@pytest.mark.parametrize("hidden_bias", [-29.5, -40.0], ids=["most of the mass", "none"])
@pytest.mark.parametrize("num_ones", [0, 10])
def test_a_far_mode_gets_its_mass_whether_or_not_rows_lie_there(hidden_bias, num_ones):
    rbm, rows = far_modes(hidden_bias), (np.arange(100) < num_ones)[:, None] * np.ones(30)
    report = rj.evaluate(KEY, rbm, rows, force_ais=True)
    assert abs(report.log_z - rj.exact_log_partition(rbm)) < 4 * report.stderr < 0.1


def test_an_exact_score_is_its_own_cautious_side():
    report = rj.evaluate(KEY, RBM, ROWS[:10], two_sided=True)
    assert report.cautious == report.optimistic == report.log_likelihood


def test_memory_does_not_grow_with_the_rows():
    rbm, peaks = random_rbm(1000, 2), []
    for num_rows in (5000, 5000, 50_000):  # the first call compiles
        rows = np.zeros((num_rows, 1000), np.uint8)
        tracemalloc.start()
        rj.evaluate(KEY, rbm, rows)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.5 * peaks[1] < rows.nbytes / 4


def test_grey_rows_and_diverged_models_are_refused():
    with pytest.raises(ValueError, match="A likelihood needs 0 or 1"):
        rj.evaluate(KEY, RBM, ROWS / 2)
    with pytest.raises(ValueError, match="NaN or infinite parameters"):
        rj.evaluate(KEY, RBM.replace(weights=RBM.weights * jnp.nan), ROWS)


def published(name, **options):
    with np.load(data_file(f"published/{name}.npz")) as arrays:
        biases = (rj.Bernoulli(arrays[side]) for side in ("visible_bias", "hidden_bias"))
        rbm = rj.RBM(*biases, arrays["weights"])
    data_file("binarized_mnist.npz")
    data = rj.datasets.binarized_mnist()
    return rj.evaluate(KEY, rbm, data.test, train=data.train, **options)


def test_the_published_model_with_15_hidden_units():
    report = published("mnist_15_hidden")
    assert (report.log_z, report.log_likelihood) == pytest.approx((215.13841, -172.5736), abs=3e-4)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:AIS")
def test_annealing_the_published_model_with_15_hidden_units():
    report = published("mnist_15_hidden", force_ais=True, num_steps=1000, max_steps=1000)
    assert abs(report.log_z - 215.13841) < 4 * report.stderr < 0.2


@pytest.mark.slow
@pytest.mark.mostly_runs
def test_the_published_model_with_500_hidden_units():
    report = published("mnist_cd25_500_hidden")
    assert report.log_likelihood == pytest.approx(-86.34, abs=0.4)


def test_the_baseline_is_of_independent_columns_fitted_to_train():
    train, rows = np.repeat([[1, 0], [1, 1], [0, 0]], 3000, axis=0), [[1, 1], [0, np.nan]]
    report = rj.evaluate(KEY, random_rbm(2, 2), rows, train=train, sample_weight=[3, 1])
    assert report.independent == pytest.approx((3 * np.log(2 / 9) + np.log(1 / 3)) / 4, abs=1e-3)
    assert f"{report.independent:.3f} for independent columns" in repr(report)
