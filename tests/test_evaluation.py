import tracemalloc
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import rbmjax as rj
from rbmjax.evaluation import partition
from tests import oracle
from tests.helpers import KEY, assert_mean, data_file, random_dbn, random_rbm, rows_from, two_modes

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
@pytest.mark.parametrize(("idle_on_top", "method"), [(0, "elbo"), (40, "elbo+ais")])
def test_a_large_dbn_is_scored_by_its_bound_with_an_honest_error(idle_on_top, method):
    small = random_dbn((4, 3, 5))
    dbn = rj.DBN((widened(small.layers[0], 0, 40), widened(small.layers[1], 40, idle_on_top)))
    reports = [
        rj.evaluate(key, dbn, ROWS[:100], train=ROWS[:500], num_steps=100)
        for key in jax.random.split(KEY, 60)
    ]
    assert {report.method for report in reports} == {method}
    truth = oracle.histogram(ROWS[:100]) @ oracle.dbn_elbo(small)
    errors = np.array([(report.log_likelihood - truth) / report.stderr for report in reports])
    assert abs(errors.mean()) < 4 / np.sqrt(60)
    assert abs(errors.std() - 1) < 4 / np.sqrt(120)


@pytest.mark.slow
@pytest.mark.parametrize("num_rows", [100, 2000])
def test_the_importance_weighted_figure_is_the_likelihood_with_an_honest_error(num_rows):
    small, rows = random_dbn((4, 3, 5), scale=0.7), ROWS[:num_rows]
    dbn = rj.DBN((widened(small.layers[0], 0, 40), widened(small.layers[1], 40, 0)))
    reports = [rj.evaluate(key, dbn, rows) for key in jax.random.split(KEY, 20)]
    found = np.array([(report.importance_weighted, report.importance_stderr) for report in reports])
    truth = oracle.histogram(rows) @ oracle.dbn_log_prob(small)
    assert abs(found[:, 0].mean() - truth) < 4 * found[:, 1].mean() / np.sqrt(20) + 1e-3  # its bias
    assert found[:, 0].std() < 1.6 * found[:, 1].mean() < (truth - reports[0].log_likelihood) / 4
    assert 1 < reports[0].importance_ess < 1000
    assert "by importance" in str(reports[0])


@pytest.mark.slow
def test_one_hole_does_not_flatter_the_importance_weighted_figure():
    dbn, rows = random_dbn((4, 3, 5), scale=2), ROWS[:20_000].astype(float)
    truth = oracle.histogram(rows) @ oracle.dbn_log_prob(dbn)
    rows[0, 0] = np.nan
    report = rj.evaluate(KEY, dbn, rows, force_ais=True, num_steps=300)
    assert report.importance_weighted < truth + 4 * report.importance_stderr


@pytest.mark.slow
def test_too_short_an_anneal_draws_a_warning():
    ones = np.ones((1, 44))
    with pytest.warns(UserWarning, match="effective sample size.*Raise num_steps"):
        report = rj.evaluate(KEY, random_rbm(44, 43), ones, train=ones, num_steps=2)
    assert report.warnings[0] in str(report)


HARD = random_rbm(12, 8, scale=2)
COINS = oracle.states(12)  # a start for AIS that is far from the model


@pytest.mark.slow
@pytest.mark.parametrize(("num_steps", "warned_share"), [(2, 1), (100, 0)])
def test_two_standard_errors_cover_the_truth_or_there_is_a_warning(num_steps, warned_share):
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        reports = [
            rj.evaluate(key, HARD, COINS[:1], train=COINS, num_steps=num_steps, force_ais=True)
            for key in jax.random.split(KEY, 100)
        ]
    truth = oracle.log_z(HARD)
    missed = np.array([abs(report.log_z - truth) > 2 * report.stderr for report in reports])
    warned = np.array([bool(report.warnings) for report in reports])
    assert warned.mean() == pytest.approx(warned_share, abs=0.1)
    assert np.mean(missed & ~warned) < 0.05 + 3 * np.sqrt(0.05 * 0.95 / 100)


@pytest.mark.slow
def test_both_sides_close_in_on_the_truth_as_the_anneal_grows():
    rows, keys = rows_from(HARD, 500), jax.random.split(KEY, 20)
    options = {
        "train": COINS,
        "two_sided": True,
        "force_ais": True,
        "tolerance": 0.1,
        "num_steps": 2,
    }
    truth = oracle.histogram(rows) @ oracle.log_marginal(HARD)
    with pytest.warns(UserWarning) as raised:
        short = rj.evaluate(KEY, HARD, rows, max_steps=2, **options)
    assert short.warnings == tuple(str(warning.message) for warning in raised)
    assert "too short to trust" in short.warnings[-1]
    assert short.cautious == short.reverse < truth - 4.5 * short.reverse_stderr

    longs = [rj.evaluate(key, HARD, rows, **options) for key in keys]
    assert all(0 < long.optimistic - long.cautious < 0.1 and long.num_steps > 2 for long in longs)
    assert_mean([long.log_likelihood for long in longs], truth)
    assert f"{longs[0].cautious:.3f} (cautious)" in str(longs[0])


@pytest.mark.slow
def test_reverse_ais_that_overshoots_draws_a_warning():
    # Many chains end at all zeros, which this model finds very unlikely.
    rbm = two_modes().replace(hidden=rj.Bernoulli(jnp.full(8, -9.0)))
    zeros, start = np.zeros((64, 10)), np.full((100, 10), 0.4)
    options = {"two_sided": True, "force_ais": True, "num_steps": 10, "max_steps": 10}
    with pytest.warns(UserWarning) as raised:
        report = rj.evaluate(KEY, rbm, zeros, train=start, **options)
    assert "overshoots" in str(raised[-1].message)
    assert report.reverse > oracle.log_marginal(rbm)[0] + 1


def far_modes(hidden_bias):
    """All zeros or all ones. With a bias of -29.5, the ones have 99.97% of the mass."""
    units = rj.Bernoulli(jnp.full(30, -16.0)), rj.Bernoulli(jnp.full(16, hidden_bias))
    return rj.RBM(*units, jnp.full((30, 16), 2.0))


@pytest.mark.slow
@pytest.mark.parametrize("model", [far_modes(-29.5), rj.transpose(far_modes(-29.5))])
def test_a_mode_that_ais_misses_is_found_or_else_its_rows_draw_a_warning(model, monkeypatch):
    rows = np.repeat([0, 1], [90, 10])[:, None] * np.ones(model.visible.size)
    report = rj.evaluate(KEY, model, rows[:90], train=rows[:90], force_ais=True, num_steps=1000)
    assert abs(report.log_z - rj.exact_log_partition(model)) < 4 * report.stderr + 1e-4 < 0.1

    monkeypatch.setattr(partition, "_missed_centres", lambda *_: None)
    with pytest.warns(UserWarning, match=r"About 10\.0% of the rows lie in a mode that no chain"):
        report = rj.evaluate(KEY, model, rows, train=rows[:90], force_ais=True, num_steps=1000)
    assert report.ess > 100  # so nothing else would tell
    assert report.log_z < rj.exact_log_partition(model) - 5


def test_rows_that_the_model_itself_never_gives_draw_none():
    rbm, rows = far_modes(-40.0), np.repeat([0, 1], [90, 10])[:, None] * np.ones(30)
    report = rj.evaluate(KEY, rbm, rows, train=rows, force_ais=True, num_steps=1000)
    assert abs(report.log_z - rj.exact_log_partition(rbm)) < 4 * report.stderr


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
@pytest.mark.exhaustive
def test_reverse_ais_overshoots_on_the_published_model_with_15_hidden_units():
    with pytest.warns(UserWarning) as raised:
        published("mnist_15_hidden", two_sided=True, force_ais=True, num_steps=5000, max_steps=5000)
    assert "overshoots" in str(raised[-1].message)


@pytest.mark.slow
def test_the_published_model_with_500_hidden_units():
    report = published("mnist_cd25_500_hidden")
    assert report.log_likelihood == pytest.approx(-86.34, abs=0.4)


def test_the_baseline_is_of_independent_columns_fitted_to_train():
    train, rows = np.repeat([[1, 0], [1, 1], [0, 0]], 3000, axis=0), [[1, 1], [0, np.nan]]
    report = rj.evaluate(KEY, random_rbm(2, 2), rows, train=train, sample_weight=[3, 1])
    assert report.independent == pytest.approx((3 * np.log(2 / 9) + np.log(1 / 3)) / 4, abs=1e-3)
    assert f"{report.independent:.3f} for independent columns" in repr(report)
