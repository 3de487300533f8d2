"""`evaluate` scores the observed cells of rows with holes."""

import jax
import numpy as np
import pytest
from scipy.special import logsumexp

import rbmjax as rj
from rbmjax.likelihood.asking import use_exact_sums
from rbmjax.likelihood.sums import add_up
from rbmjax.rbm.family import as_model
from tests import oracle
from tests.helpers import (
    KEY,
    assert_close,
    labelled,
    paired,
    random_dbm,
    random_dbn,
    random_rbm,
    rows_from,
)


def holed(rows, share=0.4, sites=None):
    sites = np.arange(rows.shape[1]) if sites is None else np.array(sites)
    holes = np.random.default_rng(0).random((len(rows), sites[-1] + 1)) < share
    holes[0], holes[1] = True, False
    return np.where(holes[:, sites], np.nan, rows)


def marginal(states, log_p, rows):
    agrees = [(np.isnan(row) | (abs(states - row) < 1e-5)).all(axis=1) for row in rows]
    return np.array([logsumexp(log_p[x]) for x in agrees])


def rbm_table(rbm):
    v, _, log_f = oracle.joint(rbm)
    return v, logsumexp(log_f, axis=1) - logsumexp(log_f)


MIXED = paired(rj.Concat((rj.Spin.init(2), rj.Categorical.init(1, 3))), rj.Categorical.init(2, 3))
DBN, DBM = labelled(random_dbn((5, 3, 3, 2))), random_dbm((5, 3, 2, 2))
SHALLOW = labelled(random_dbn((5, 3)))
CASES = {
    "rbm": (random_rbm(5, 4), *rbm_table(random_rbm(5, 4)), None),
    "mixed": (MIXED, *rbm_table(MIXED), [0, 1, 2, 2, 2]),
    "labelled": (SHALLOW, oracle.states(5), oracle.dbn_log_prob(SHALLOW), None),
    "dbn": (DBN, oracle.states(5), oracle.dbn_log_prob(DBN), None),
    "dbm": (DBM, oracle.states(5), oracle.dbm_log_prob(DBM), None),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
@pytest.mark.oracle
def test_each_sum_is_exact(name):
    model, states, log_p, sites = CASES[name]
    rows = holed(states, sites=sites)
    truth, weight = marginal(states, log_p, rows), np.linspace(0.1, 1, len(rows))
    log_z = rj.exact_log_partition(as_model(model).undirected)

    @jax.jit
    @jax.vmap
    def by_each_sum(row):
        sums = as_model(model).target(row).sums()
        return [add_up(KEY, series, lambda v: v, 0, 4)[0] - log_z for series in sums]

    for found in by_each_sum(rows):
        assert_close(found, truth)
    report = rj.evaluate(KEY, model, rows, sample_weight=weight)
    assert (report.method, report.stderr) == ("exact", 0)
    assert report.log_likelihood == pytest.approx(np.average(truth, weights=weight), abs=2e-5)


@pytest.mark.slow
@pytest.mark.oracle
def test_a_missing_measurement_is_integrated_out():
    rbm = paired(rj.Concat((rj.Gaussian.init(1), rj.Bernoulli.init(2))), rj.Bernoulli.init(3))
    states, log_p = rbm_table(rbm)
    rows = np.array([[np.nan, 0, 1], [np.nan, np.nan, 1], [states[16_100, 0], np.nan, 0]])
    truth = marginal(states, log_p, rows) - [0, 0, np.log(states[4, 0] - states[0, 0])]
    assert_close(rj.score(KEY, rbm, rows), truth)


@pytest.mark.slow
def test_clamped_ais_has_an_honest_error():
    rbm = random_rbm(12, 8, scale=1.5)
    rows = holed(rows_from(rbm, 16), 0.6)
    truth = marginal(oracle.states(12), oracle.log_marginal(rbm), rows).mean()
    with use_exact_sums(False):
        reports = [rj.evaluate(key, rbm, rows) for key in jax.random.split(KEY, 30)]
    assert {report.method for report in reports} == {"clamped+ais"}
    errors = np.array([(report.log_likelihood - truth) / report.stderr for report in reports])
    assert abs(errors.mean()) < 4 / np.sqrt(30)
    assert 0.5 < errors.std() < 1 + 4 / np.sqrt(60)  # it allows for what no chain has seen


@pytest.mark.slow
def test_clamped_chains_that_disagree_draw_a_warning():
    rbm = random_rbm(500, 500, scale=0.2)
    rows = holed(np.random.default_rng(0).integers(0, 2, (4, 500)), 0.9)
    with pytest.warns(UserWarning) as raised:
        report = rj.evaluate(KEY, rbm, rows, num_steps=1, two_sided=False)
    assert report.method == "clamped+ais"
    assert "chains of each row disagree" in str(raised[-1].message)


@pytest.mark.parametrize("hidden", [1000, rj.Gaussian.init(3)])
@pytest.mark.oracle
def test_a_hidden_layer_past_counting_leaves_the_other_sum(hidden):
    rbm, states = rj.init_rbm(KEY, 5, hidden), oracle.states(5)
    log_p = np.float64(rj.log_prob(rbm, states, log_z=rj.exact_log_partition(rbm)))
    truth = marginal(states, log_p, holed(states)).mean()
    assert rj.evaluate(KEY, rbm, holed(states)).log_likelihood == pytest.approx(truth, abs=2e-4)
