"""`evaluate` scores the observed cells of rows with holes."""

import jax
import numpy as np
import pytest
from scipy.special import logsumexp

import rbmjax as rj
from rbmjax.evaluation import evaluate, missing
from tests import oracle
from tests.helpers import KEY, labelled, paired, random_dbm, random_dbn, random_rbm, rows_from

pytestmark = pytest.mark.oracle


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


def forbid(monkeypatch, *ways):
    for way in ways:
        monkeypatch.setattr(missing, f"_cost_by_{way}", lambda *_: np.inf)


@pytest.mark.slow
@pytest.mark.parametrize("forbidden", ["hidden_states", "completions"])
@pytest.mark.parametrize("name", CASES)
def test_either_sum_is_exact(name, forbidden, monkeypatch):
    model, states, log_p, sites = CASES[name]
    rows = holed(states, sites=sites)
    truth, weight = marginal(states, log_p, rows), np.linspace(0.1, 1, len(rows))
    forbid(monkeypatch, forbidden)
    monkeypatch.setattr(missing, "_STATES_AT_ONCE", 4)
    monkeypatch.setattr(missing, "_CELLS_AT_ONCE", 5 * 7)
    report = rj.evaluate(KEY, model, rows, sample_weight=weight)
    assert (report.method, report.stderr) == ("exact", 0)
    assert report.log_likelihood == pytest.approx(np.average(truth, weights=weight), abs=2e-5)


@pytest.mark.slow
@pytest.mark.parametrize("ways", [(), ("hidden_states",)], ids=["sum", "clamped"])
def test_a_missing_measurement_is_integrated_out(ways, monkeypatch):
    rbm = paired(rj.Concat((rj.Gaussian.init(1), rj.Bernoulli.init(2))), rj.Bernoulli.init(3))
    states, log_p = rbm_table(rbm)
    rows = np.array([[np.nan, 0, 1], [np.nan, np.nan, 1], [states[16_100, 0], np.nan, 0]])
    truth = marginal(states, log_p, rows) - [0, 0, np.log(states[4, 0] - states[0, 0])]
    forbid(monkeypatch, *ways)
    report = rj.evaluate(KEY, rbm, rows, num_steps=200)
    assert abs(report.log_likelihood - truth.mean()) < 2e-5 + 4 * report.stderr < 0.02


@pytest.mark.slow
def test_clamped_ais_has_an_honest_error(monkeypatch):
    rbm = random_rbm(12, 8, scale=1.5)
    rows = holed(rows_from(rbm, 100), 0.6)
    truth = marginal(oracle.states(12), oracle.log_marginal(rbm), rows).mean()
    forbid(monkeypatch, "hidden_states", "completions")
    reports = [rj.evaluate(key, rbm, rows, num_steps=300) for key in jax.random.split(KEY, 60)]
    assert {report.method for report in reports} == {"clamped"}
    errors = np.array([(report.log_likelihood - truth) / report.stderr for report in reports])
    assert abs(errors.mean()) < 4 / np.sqrt(60)
    assert abs(errors.std() - 1) < 4 / np.sqrt(120)


@pytest.mark.slow
def test_clamped_chains_that_disagree_draw_a_warning():
    rbm = random_rbm(80, 30, scale=2)
    rows = holed(np.random.default_rng(0).integers(0, 2, (30, 80)), 0.8)
    with pytest.warns(UserWarning) as raised:
        report = rj.evaluate(KEY, rbm, rows, num_steps=3)
    assert report.method == "clamped+ais"
    assert "sum out the missing cells disagree" in str(raised[-1].message)


@pytest.mark.parametrize("name", ["dbn", "dbm"])
def test_a_large_deep_model_gets_a_bound(name, monkeypatch):
    model, states, log_p, _ = CASES[name]
    rows = holed(np.tile(states, (30, 1)))
    monkeypatch.setattr(evaluate, "exact_mean", lambda *_: None)
    report = rj.evaluate(KEY, model, rows)
    assert report.method == "elbo"
    truth, whole = marginal(states, log_p, rows).mean(), log_p.mean()
    assert whole < report.log_likelihood < truth


@pytest.mark.parametrize("hidden", [1000, rj.Gaussian.init(3)])
def test_a_hidden_layer_past_counting_leaves_the_other_sum(hidden):
    rbm, states = rj.init_rbm(KEY, 5, hidden), oracle.states(5)
    log_p = np.float64(rj.log_prob(rbm, states, log_z=rj.exact_log_partition(rbm)))
    truth = marginal(states, log_p, holed(states)).mean()
    assert rj.evaluate(KEY, rbm, holed(states)).log_likelihood == pytest.approx(truth, abs=2e-4)
