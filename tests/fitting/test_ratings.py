"""Tables that are mostly holes."""

import itertools
import pickle

import jax
import numpy as np
import optax
import pytest
from scipy import sparse, special

import rbmjax as rj
from rbmjax.data.entries import Holed, entries_of
from rbmjax.data.source import Source
from rbmjax.fitting import holes
from rbmjax.rowwise.packs import Pack, packed
from rbmjax.rowwise.training import mean_log_prob
from tests import oracle
from tests.helpers import (
    KEY,
    assert_close,
    assert_identical,
    assert_mean,
    interrupted_after,
    random_rbm,
)

RNG = np.random.default_rng(0)
TASTE = RNG.normal(size=(800, 2)) @ RNG.normal(size=(2, 100))
STARS = np.clip(np.round(3 + 0.6 * TASTE + RNG.normal(0, 0.4, (800, 100))), 1, 5)
IS_SEEN = (RNG.random(STARS.shape) < 0.1) & (np.arange(100) > 0)  # nobody has rated the first
RATINGS, MATRIX = np.where(IS_SEEN, STARS, np.nan), sparse.csr_array(STARS * IS_SEEN)
START = rj.init_rbm(KEY, rj.Gaussian.init(100), 12)

MODEL = rj.RowwiseRBM(**vars(random_rbm(4, 3)), stand_ins=np.float32([0.2, 0.4, 0.6, 0.8]))
ROW = np.float32([1, np.nan, 0, np.nan])


@pytest.fixture
def no_summing(monkeypatch):
    """Its trial takes most of the time."""
    monkeypatch.setattr(holes, "_MOST_COLUMNS_TO_SUM", 0)


def error(predicted):
    return np.sqrt(np.mean((np.asarray(predicted) - STARS)[~IS_SEEN] ** 2))


def hidden_chances(row):
    _, b, w = oracle.parameters(MODEL)
    return special.expit(b + np.where(np.isnan(row), MODEL.stand_ins, row) @ w)


def test_each_verb_follows_the_rows_own_model():
    a, _, w = oracle.parameters(MODEL)
    assert_close(rj.transform(MODEL, ROW), h := hidden_chances(ROW))
    assert_close(rj.impute(KEY, MODEL, ROW), np.where(np.isnan(ROW), special.expit(a + w @ h), ROW))

    states = oracle.states(3)
    mean = np.where(states, h, 1 - h).prod(axis=1) @ special.expit(a + states @ w.T)
    for draws in (
        rj.impute(KEY, MODEL, ROW, draws=True, num_samples=8000),
        rj.generate(KEY, MODEL, num_samples=8000, given=ROW),
    ):
        assert (draws[:, ::2] == ROW[::2]).all()
        assert_mean(np.asarray(draws[:, 1::2]), mean[1::2])
    assert rj.generate(KEY, MODEL, num_samples=3).shape == (3, 4)


@pytest.mark.slow
def test_a_row_is_scored_by_the_rbm_of_its_observed_cells():
    a, b, w = oracle.parameters(MODEL)
    bias = b + MODEL.stand_ins[1::2] @ w[1::2]
    own = rj.RBM(*(rj.Bernoulli(np.float32(x)) for x in (a[::2], bias)), np.float32(w[::2]))
    rows = np.full((5, 4), np.nan, np.float32)
    rows[:4, ::2], rows[4] = oracle.states(2), 1
    expected = np.append(oracle.log_marginal(own), oracle.log_marginal(rj.to_dense(MODEL))[-1])
    assert_close(rj.score(KEY, MODEL, rows), expected, atol=1e-4)
    stored = sparse.coo_array((rows[rows == rows], np.nonzero(rows == rows)))
    assert rj.evaluate(KEY, MODEL, stored).log_likelihood == pytest.approx(
        expected.mean(), abs=1e-4
    )


def test_the_objective_is_each_cell_given_the_rest_of_its_row():
    rows = np.float32([*itertools.product([0, 1, np.nan], repeat=4)])
    weight, total = np.linspace(1, 2, len(rows)), 0
    a, _, w = oracle.parameters(MODEL)
    for i, site in zip(*np.nonzero(rows == rows), strict=True):
        p = special.expit(a + w @ hidden_chances(np.where(np.arange(4) == site, np.nan, rows[i])))
        total += weight[i] * np.log(p[site] if rows[i, site] else 1 - p[site])
    packs = packed(entries_of(Source(rows), 1), weight, 16, np.float32)
    assert len(packs) > 3
    assert mean_log_prob(MODEL, packs) == pytest.approx(total / weight.sum(), rel=1e-5)


def test_packs_grow_with_the_entries_and_not_with_the_table():
    cells = np.unique(RNG.integers(10**11, size=5000))
    matrix = sparse.coo_array((np.zeros(len(cells)), np.divmod(cells, 10**6)), (10**5, 10**6))
    table = Holed("data", matrix, np.arange(10**6))
    assert table.is_mostly_missing
    packs = packed(entries_of(table, 1), np.ones(10**5), 128, np.float32)
    assert packs.size < 5 * len(cells)
    assert np.count_nonzero(Pack.of(packs, 1).weight) == len(cells)  # a stored 0 is observed


def test_a_site_that_stores_anything_is_observed():
    table = Holed("data", sparse.csr_array([[0, 1, 0, 0], [0, 0, 0, 0]]), np.array([0, 0, 1, 1]))
    np.testing.assert_array_equal(table[:], [[0, 1, np.nan, np.nan], [np.nan] * 4])
    assert table.missing_counts.tolist() == [1, 1, 2, 2]


def test_the_file_and_the_pickle_record_the_choice(tmp_path):
    rj.save(tmp_path / "model", MODEL)
    for again in (rj.load(tmp_path / "model"), pickle.loads(pickle.dumps(MODEL))):
        assert type(again) is rj.RowwiseRBM
        assert_identical(again, MODEL)


@pytest.mark.slow
@pytest.mark.mostly_runs
def test_ratings_beat_item_means_in_either_form_and_resume(no_summing, tmp_path):
    model, _ = rj.fit(KEY, START, MATRIX, unstored="missing")
    assert error(rj.impute(KEY, model, MATRIX)) < 0.75 * error(STARS.mean(axis=0))
    assert_identical(rj.fit(KEY, START, RATINGS)[0], model)
    with interrupted_after(200):
        so_far, _ = rj.fit(KEY, START, RATINGS, checkpoint=tmp_path)
    assert_identical(rj.fit(KEY, so_far, RATINGS, checkpoint=tmp_path)[0], model)


@pytest.mark.slow
@pytest.mark.mostly_runs
@pytest.mark.parametrize("kind", ["categorical", "binomial"])
def test_other_units_train_too(kind, no_summing):
    units, rows, read = rj.Binomial.init(100, 4), RATINGS - 1, lambda x: x + 1
    if kind == "categorical":
        one_hots = np.where(IS_SEEN[..., None], STARS[..., None] == np.arange(1, 6), np.nan)
        units, rows = rj.Categorical.init(100, 5), one_hots.reshape(800, -1)
        read = lambda x: x.reshape(800, 100, 5) @ np.arange(1, 6)  # noqa: E731
    start = rj.init_rbm(KEY, units, 12, data=rows)
    model, history = rj.fit(KEY, start, rows, valid=rows[:100])
    assert error(read(rj.impute(KEY, model, rows))) < 0.85 * error(STARS.mean(axis=0))
    assert np.ptp(history.metrics["valid_pseudo_log_likelihood"]) > 0


@pytest.mark.slow
@pytest.mark.mostly_runs
def test_held_out_cells_choose_between_the_two():
    """Pairs of equal columns are an easy model of whole rows, even with most cells missing."""
    rows = RNG.integers(2, size=(4000, 8)).astype(np.float32)
    rows[:, 1::2] = rows[:, ::2]
    rows[RNG.random(rows.shape) < 0.55] = np.nan
    model, _ = rj.fit(KEY, rj.init_rbm(KEY, 8, 8, data=rows), rows, num_steps=1000)
    assert type(model) is rj.RBM
    assert type(rj.fit(KEY, START, RATINGS, num_steps=10)[0]) is rj.RowwiseRBM


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: rj.fit(KEY, START, MATRIX, unstored="nan"), "must be 'zero' or 'missing'"),
        (lambda: rj.fit(KEY, START, MATRIX[:, :9], unstored="missing"), r"shape \(800, 9\)"),
        (lambda: rj.fit(KEY, START, sparse.csr_array((9, 100)), unstored="missing"), "Every cell"),
        (lambda: rj.fit(KEY, rj.init_rbm(KEY, 100, 2), MATRIX, unstored="missing"), "at row 0"),
        (
            lambda: rj.fit(
                KEY, START, sparse.coo_array(([1, 2], ([0, 0], [99, 99]))), unstored="missing"
            ),
            "stores 1 cells more than once",
        ),
        (lambda: rj.fit(KEY, MODEL, np.eye(4), trainer=rj.cd(optax.sgd(1))), "leave trainer out"),
        (lambda: rj.cd(optax.sgd(1)).init(KEY, MODEL, np.eye(4)), "trains only by rj.fit"),
        (lambda: rj.impute(KEY, MODEL, ROW, sampler=rj.gibbs()), "Leave sampler out"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


def test_a_plain_model_takes_unstored_cells_as_holes_on_request():
    rbm, stored = rj.to_dense(MODEL), sparse.coo_array(([1, 0], ([0, 0], [0, 2])), shape=(1, 4))
    assert_identical(
        rj.impute(KEY, rbm, stored, unstored="missing"), rj.impute(KEY, rbm, ROW[None])
    )


def test_the_verbs_run_under_jit():
    assert_close(jax.jit(rj.impute)(KEY, MODEL, ROW), rj.impute(KEY, MODEL, ROW))
