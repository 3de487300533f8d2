import itertools

import jax
import numpy as np
import pytest
from scipy.special import log_softmax, logsumexp

import rbmjax as rj
from rbmjax.analysis import interactions
from tests import oracle
from tests.helpers import assert_close, paired, random_rbm

MIXED = rj.Concat((rj.Spin.init(1), rj.Categorical.init(2, 3)))


def log_p_of(rbm):
    """Every visible state, and a function that looks up a state's log-probability."""
    v, _, log_f = oracle.joint(rbm)
    table = dict(zip(map(tuple, v), log_softmax(logsumexp(log_f, axis=1)), strict=True))
    return v, lambda row: table[tuple(row)]


def changed(row, *changes):
    row = row.copy()
    for columns, value in changes:
        row[columns] = value
    return row


@pytest.mark.parametrize(("units", "low"), [(rj.Bernoulli, 0), (rj.Spin, -1)])
def test_couplings_are_mean_double_differences(units, low):
    rbm = jax.tree.map(lambda x: 3 * x, paired(units.init(4), rj.Bernoulli.init(3)))
    (v, log_p), expected, weight = log_p_of(rbm), np.zeros((4, 4)), np.arange(16) / 7
    for (i, j), a, b in itertools.product(itertools.permutations(range(4), 2), *[(low, 1)] * 2):
        mean = np.average([log_p(changed(row, (i, a), (j, b))) for row in v], weights=weight)
        expected[i, j] += (1 if a == b else -1) * mean / (1 - low) ** 2
    assert_close(rj.effective_couplings(rbm, v, sample_weight=weight), expected)


def test_gaussian_hidden_units_make_a_pairwise_model():
    rbm = paired(MIXED, rj.Gaussian.init(1))
    v, log_p = log_p_of(rbm)
    exact, quick = (np.asarray(rj.effective_couplings(rbm, v[:3], exact=x)) for x in (True, False))
    assert_close(quick, exact)
    assert_close(exact[1:].reshape(2, 3, 7).sum(axis=1), np.zeros((2, 7)))
    rest = np.array([log_p(row) - row @ exact @ row / 2 for row in v])
    design = np.c_[v, np.ones(len(v))]
    assert_close(design @ np.linalg.lstsq(design, rest)[0], rest)


def test_the_second_order_form_has_the_covariance_of_categorical_hidden_units():
    rbm = paired(rj.Bernoulli.init(3), rj.Concat((rj.Bernoulli.init(1), rj.Categorical.init(2, 3))))
    v, h, log_f = oracle.joint(rbm)
    posterior = np.exp(log_softmax(log_f, axis=1))
    covariance = np.mean([np.cov(h.T, aweights=p, ddof=0) for p in posterior], axis=0)
    expected = rbm.weights @ covariance @ rbm.weights.T * (1 - np.eye(3))
    assert_close(rj.effective_couplings(rbm, v, exact=False), expected)


def test_a_missing_cell_counts_as_the_mean_of_its_column():
    rbm, rows = random_rbm(), np.array([[1, 0, 1, np.nan], [0, 0, 1, 1], [1, 1, 0, 0]])
    filled = np.nan_to_num(rows, nan=0.5)
    assert_close(rj.effective_couplings(rbm, rows), rj.effective_couplings(rbm, filled))


def test_the_gauge_keeps_the_distribution():
    rbm = paired(MIXED, rj.Concat((rj.Categorical.init(1, 2), rj.Bernoulli.init(1))))
    gauged = rj.zero_sum_gauge(rbm)
    assert_close(*(log_softmax(oracle.joint(x)[2]) for x in (gauged, rbm)))
    sums = (
        gauged.weights[1:4].sum(0),
        gauged.weights[:, :2].sum(1),
        gauged.visible.parts[1].bias.sum(1),
    )
    assert_close(np.concatenate(sums), np.zeros(12))


def test_contact_scores_leave_out_the_gap():
    blocks = np.random.default_rng(0).normal(size=(4, 3, 4, 3))
    blocks += blocks.transpose(2, 3, 0, 1)
    norms = np.linalg.norm(blocks[:, :2, :, :2], axis=(1, 3)) * (1 - np.eye(4))
    expected = (norms - np.outer(norms.mean(0), norms.mean(1)) / norms.mean()) * (1 - np.eye(4))
    found = rj.contact_scores(blocks.reshape(12, 12), rj.Categorical.init(4, 3), gap=-1)
    assert_close(found, expected)


def test_mutation_effects():
    rbm = paired(MIXED, rj.Bernoulli.init(2))
    (v, log_p), expected = log_p_of(rbm), np.full((18, 3, 3), np.nan)
    sites = [(0, [-1, 1]), (np.s_[1:4], np.eye(3)), (np.s_[4:], np.eye(3))]
    for (r, row), (s, (columns, values)) in itertools.product(enumerate(v), enumerate(sites)):
        effects = [log_p(changed(row, (columns, value))) - log_p(row) for value in values]
        expected[r, s, : len(values)] = effects
    np.testing.assert_allclose(rj.mutation_effects(rbm, v), expected, atol=2e-5)
    np.testing.assert_allclose(rj.mutation_effects(rbm, v[3]), expected[3], atol=2e-5)


REAL = paired(rj.Gaussian.init(2), rj.Bernoulli.init(2))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: rj.effective_couplings(REAL, np.eye(2), exact=True), "finitely many"),
        (lambda: rj.effective_couplings(REAL, np.eye(3)), "data has shape"),
        (lambda: rj.effective_couplings(REAL, np.eye(2), sample_weight=[1, -1]), "negative"),
        (lambda: rj.mutation_effects(REAL, np.eye(2)), "finitely many"),
        (lambda: rj.contact_scores(np.eye(3), MIXED), r"expected \(7, 7\)"),
        (lambda: rj.contact_scores(np.eye(7), MIXED, gap=-1), "no such category"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_many_rows_are_thinned_and_the_couplings_stay_exact(monkeypatch):
    rbm, rows = random_rbm(4, 3, scale=3), np.repeat(np.eye(4)[:2], 100, axis=0)
    weight = np.repeat([3.0, 1.0], 100)
    expected = rj.effective_couplings(rbm, rows, sample_weight=weight, exact=True)
    monkeypatch.setattr(interactions, "_EXACT_TERMS", 64 * 3 * 8**2)
    assert_close(rj.effective_couplings(rbm, rows, sample_weight=weight), expected)
