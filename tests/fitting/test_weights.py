"""Weights of one change nothing, and a whole weight acts as that many copies."""

import numpy as np
import optax
import pytest

import rbmjax as rj
from rbmjax.data import source as _source
from rbmjax.data.batch import Batch
from tests.helpers import KEY, assert_close, assert_identical, clustered_rows

pytestmark = pytest.mark.filterwarnings("ignore:Training ended worse")

ROWS = clustered_rows(100)
COUNTS = np.random.default_rng(0).integers(0, 4, 100)


@pytest.mark.slow
def test_weights_of_one_leave_the_algorithm_as_it_is():
    rows = np.random.default_rng(0).random((100, 30)) < 0.5  # 100 patterns, none repeated
    start = rj.init_rbm(KEY, 30, 4)
    plain = rj.fit(KEY, start, rows, num_steps=5)
    assert plain[1].settings["sampler"] == "gibbs"
    for weight in (np.ones(100), np.full(100, 0.3)):
        assert_identical(rj.fit(KEY, start, rows, sample_weight=weight, num_steps=5), plain)
    nearly = 1 + np.arange(100) / 1e5
    assert (
        rj.fit(KEY, start, rows, sample_weight=nearly, num_steps=5)[1].settings == plain[1].settings
    )


@pytest.mark.slow
def test_weights_of_one_change_nothing_in_a_scan():
    options = {"trainer": rj.pcd(optax.adam(0.1)), "num_steps": 30, "batch_size": 16}
    start = rj.init_rbm(KEY, 6, 4)
    weighted, _ = rj.train(KEY, start, ROWS, sample_weight=np.ones(100), **options)
    assert_close(weighted, rj.train(KEY, start, ROWS, **options)[0])


@pytest.mark.slow
@pytest.mark.parametrize(("factor", "is_streamed"), [(1, False), (70, False), (1, True)])
def test_counts_give_the_model_that_copies_give(factor, is_streamed, monkeypatch):
    counts = factor * COUNTS
    copies = ROWS.repeat(counts, axis=0)
    start = rj.init_rbm(KEY, 6, 4, data=copies)
    expected = rj.fit(KEY, start, copies, valid=ROWS, num_steps=40)
    if is_streamed:
        monkeypatch.setattr(_source, "_MOST_BYTES_TO_COPY", 0)
    assert_close(rj.init_rbm(KEY, 6, 4, data=ROWS, sample_weight=counts), start)
    found = rj.fit(KEY, start, ROWS, sample_weight=1.0 * counts, valid=ROWS, num_steps=40)
    assert_identical(found, expected)
    ours = rj.evaluate(KEY, found[0], ROWS, sample_weight=counts)
    theirs = rj.evaluate(KEY, found[0], copies)
    assert (ours.num_rows, ours.log_likelihood) == pytest.approx(
        (len(copies), theirs.log_likelihood)
    )


def test_counts_set_the_default_decay():
    _, history = rj.fit(KEY, rj.init_rbm(KEY, 6, 4), ROWS, sample_weight=10 * COUNTS, num_steps=1)
    assert history.settings["weight_decay"] == pytest.approx(3 / (10 * COUNTS.sum()))


def test_a_subset_repeats_no_row_unless_its_weight_does():
    data = _source.Source(np.arange(3000)[:, None])
    assert len(set(Batch(data).sample(KEY, 2048).values[:, 0])) == 2048
    weight = np.linspace(0, 1, 3000) ** 4
    counts = np.bincount(Batch(data, weight).sample(KEY, 2048).values[:, 0], minlength=3000)
    assert np.abs(counts - 2048 * weight / weight.sum()).max() < 1


@pytest.mark.slow
@pytest.mark.parametrize(
    "estimator",
    [
        rj.sklearn.RBM(4, n_iter=3),
        rj.sklearn.DBNClassifier((4,), n_iter=20, pretrain_iter=3),
        rj.sklearn.DBNRegressor((4,), n_iter=20, pretrain_iter=3, validation_fraction=0),
    ],
    ids=lambda x: type(x).__name__,
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_the_estimators_take_counts_as_copies(estimator):
    def outputs(rows, **options):
        estimator.set_params(random_state=0).fit(rows, rows[:, 0], **options)
        names = "transform", "predict_proba", "predict"
        return next(getattr(estimator, x) for x in names if hasattr(estimator, x))(ROWS)

    assert_close(outputs(ROWS, sample_weight=COUNTS), outputs(ROWS.repeat(COUNTS, axis=0)), atol=0)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_no_copy_of_a_held_out_row_is_trained_on(monkeypatch):
    sides, X = [], np.arange(100.0)[:, None]

    def record(key, network, loss, train, valid, *_):
        sides.extend([set(train.X[:, 0]), set(valid.X[:, 0])])
        return network

    monkeypatch.setattr("rbmjax.sklearn.finetuning.fine_tune", record)
    rj.sklearn.DBNRegressor((4,), pretrain_iter=0).fit(X, X[:, 0], sample_weight=np.full(100, 3))
    assert (len(sides[0]), len(sides[1]), sides[0] & sides[1]) == (85, 15, set())
