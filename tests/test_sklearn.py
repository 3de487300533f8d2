import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import scipy.stats
from sklearn.datasets import load_diabetes, load_digits, load_wine
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, cross_val_score, train_test_split
from sklearn.neural_network import BernoulliRBM
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import rbmjax as rj
from rbmjax.sklearn import DBN, RBM, DBNClassifier, DBNRegressor
from tests import oracle
from tests.helpers import assert_close, assert_frequencies, assert_mean, clustered_rows

ROWS = clustered_rows(200)
WINE = load_wine(as_frame=True).data.iloc[:, [0, 5, 6, 9, 11, 12]]  # as wide, so it compiles less
SHUFFLED = "The check shuffles the rows too, and their order decides the batches."
EXPECTED_FAILURES = {
    "check_sample_weight_equivalence_on_dense_data": SHUFFLED,
    "check_sample_weight_equivalence_on_sparse_data": SHUFFLED,
}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")  # its rows are noise
@parametrize_with_checks(
    [
        RBM(4, n_iter=1, batch_size=128),
        DBN((4,), n_iter=1, batch_size=128),
        # Each width of X compiles anew, and those two have covered the pretraining.
        DBNClassifier((4,), n_iter=20, batch_size=16, pretrain_iter=0),
        DBNRegressor((4,), n_iter=20, batch_size=16, pretrain_iter=0),
    ],
    expected_failed_checks=lambda _: EXPECTED_FAILURES,
)
def test_the_checks_of_scikit_learn(estimator, check):
    check(estimator)


@pytest.fixture(scope="module")
def fitted():
    return RBM(4, random_state=0).fit(ROWS)


def test_it_has_the_attributes_and_scores_of_a_bernoulli_rbm():
    theirs = BernoulliRBM(4, random_state=0).fit(ROWS)
    ours = RBM(4)
    for name in ("components_", "intercept_hidden_", "intercept_visible_"):
        setattr(ours, name, getattr(theirs, name))
    ours.components_ *= 2  # in place, so for both
    assert_close(ours.model_, rj.sklearn.from_bernoulli_rbm(theirs))
    grey = np.random.default_rng(0).random((5, 6))
    assert_close(ours.transform(grey), theirs.transform(grey))
    draws = [theirs.set_params(random_state=seed).score_samples(grey) for seed in range(300)]
    assert_mean(draws, ours.score_samples(grey))
    assert_close(ours.score_samples(ROWS), rj.pseudo_log_likelihood(ours.model_, ROWS))


def test_likelihoods_samples_and_sweeps_follow_the_model(fitted):
    log_p = oracle.log_marginal(fitted.model_)
    assert_close(fitted.log_likelihood(oracle.states(6)), log_p)
    assert_frequencies(fitted.sample(5000), np.exp(log_p))
    start = np.tile(ROWS[0], (5000, 1))
    first, second = fitted.gibbs(start), fitted.gibbs(start)
    assert first.dtype == bool and (first != second).any()
    assert_frequencies(first, oracle.sweep_matrix(fitted.model_)[oracle.index(ROWS[0])])


@pytest.mark.slow
def test_partial_fit_learns_from_chunks_of_any_size():
    rbm, rng = RBM(4, random_state=0), np.random.default_rng(0)
    for size in [1, 7, 10, 129, 200] * 40:
        rbm.partial_fit(ROWS[rng.choice(200, size)])
    independent = -scipy.stats.bernoulli.entropy(ROWS.mean(axis=0)).sum()
    assert rbm.log_likelihood(ROWS).mean() > independent + 1
    with pytest.raises(ValueError, match="out of range for binary"):
        rbm.partial_fit(ROWS * 2)


@pytest.mark.slow
def test_raw_measurements_stream_a_row_at_a_time_at_a_rate_meant_for_binary_data():
    X = np.random.default_rng(0).permutation(WINE.to_numpy())
    rbm = RBM(4, learning_rate=0.1, random_state=0)
    # Up to its 256th row, a stream starts again at each call.
    for chunk in np.split(np.tile(X, (4, 1)), [*range(1, 30), *range(250, 4 * len(X))]):
        rbm.partial_fit(chunk)
    independent = scipy.stats.norm.logpdf(X, X.mean(axis=0), X.std(axis=0)).sum(axis=1)
    assert rbm.log_likelihood(X).mean() > independent.mean()


def test_rows_count_by_their_weights():
    weight = np.where(ROWS[:, 1] == 1, 5, 0.2)
    means = RBM(4, random_state=0).fit(ROWS, sample_weight=weight).sample(5000).mean(axis=0)
    assert_close(means, np.average(ROWS, axis=0, weights=weight), atol=0.06)


@pytest.mark.parametrize(
    ("units", "scale", "kind"),
    [
        ("auto", 1, rj.Bernoulli),
        ("auto", 1 + 1e-7, rj.Bernoulli),
        ("auto", 255, rj.Gaussian),
        ("auto", 0.05, rj.Gaussian),
        ("gaussian", 1, rj.Gaussian),
    ],
)
def test_units_suit_the_data_unless_told(units, scale, kind):
    assert type(RBM(4, units=units, n_iter=0).fit(ROWS * scale).model_.visible) is kind


def test_text_labels_sparse_rows_and_rows_without_labels():
    names = np.array(["off", "on"])[ROWS[:, 1] & ROWS[:, 2]]
    seen = ROWS[:, 5] == 0
    model = DBNClassifier((4,), input_noise=0.1, random_state=0)
    model.fit(scipy.sparse.csr_array(ROWS[seen]), names[seen], X_unlabeled=ROWS[~seen])
    assert model.score(ROWS[seen], names[seen]) > 0.95
    means = np.exp(oracle.dbn_log_prob(model.model_)) @ oracle.states(6)
    assert means[5] == pytest.approx(ROWS[:, 5].mean(), abs=0.1)


@pytest.mark.slow
def test_it_warns_of_features_or_predictions_that_never_vary():
    with pytest.warns(ConvergenceWarning, match="features are all but the same for every training"):
        DBN((4,), learning_rate=5000.0, n_iter=5, random_state=0).fit(ROWS)
    with pytest.warns(ConvergenceWarning, match="no better than one class"):
        DBNClassifier((4,), input_noise=1000, random_state=0).fit(ROWS, ROWS[:, 1] & ROWS[:, 3])


def test_ctrl_c_reaches_the_caller(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(
        rj, "fit", lambda *x, fit=rj.fit, **y: fit(*x, **y | {"callback": interrupt})
    )
    with pytest.raises(KeyboardInterrupt), pytest.warns(UserWarning, match="interrupted"):
        RBM(4).fit(ROWS)


def test_many_rows_keep_their_order(fitted):
    rows = scipy.sparse.csr_array(np.tile(ROWS, (350, 1)))
    assert_close(fitted.transform(rows), np.tile(fitted.transform(ROWS), (350, 1)), atol=0)


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (RBM(0), "n_components == 0"),
        (RBM(learning_rate=0), "learning_rate == 0"),
        (RBM(units="binary"), "must be one of"),
        (RBM(units="bernoulli"), "Scale the columns"),
        (DBN(()), "one or more widths"),
        (DBNRegressor(validation_fraction=1), "validation_fraction == 1"),
    ],
)
def test_bad_input(estimator, message):
    with pytest.raises(ValueError, match=message):
        estimator.fit(ROWS * 2, ROWS[:, 0])


@pytest.mark.slow
def test_a_search_over_a_pipeline_of_raw_data_frames():
    pipeline = make_pipeline(RBM(4, batch_size=128, random_state=0), LogisticRegression())
    search = GridSearchCV(pipeline.set_output(transform="pandas"), {"rbm__n_iter": [0, 500]}, cv=2)
    search.fit(WINE, load_wine().target)
    assert search.best_params_ == {"rbm__n_iter": 500} and search.best_score_ > 0.75
    features = search.best_estimator_[0].transform(WINE)
    assert isinstance(features, pd.DataFrame) and features.columns[-1] == "rbm3"


@pytest.mark.slow
@pytest.mark.mostly_runs
def test_the_defaults_do_well_on_digits():
    X, y = load_digits(return_X_y=True)
    X, X_test, y, y_test = train_test_split(X / 16, y, random_state=0)
    pipeline = make_pipeline(RBM(64, random_state=0), LogisticRegression(max_iter=1000))
    assert pipeline.fit(X, y).score(X_test, y_test) > 0.94
    assert DBNClassifier((64,), random_state=0).fit(X, y).score(X_test, y_test) > 0.97


@pytest.mark.slow
@pytest.mark.mostly_runs
def test_the_defaults_do_well_on_raw_diabetes_data():
    X, y = load_diabetes(return_X_y=True, scaled=False)
    models = DBNRegressor(random_state=0), Ridge()
    ours, ridge = (cross_val_score(model, X, y, cv=2).mean() for model in models)
    assert ours > ridge - 0.05


@pytest.mark.slow
def test_rows_without_labels_move_the_boundary_into_the_gap():
    """The two labelled rows alone put it at 0, well inside the wider class."""
    rng = np.random.default_rng(0)
    X = np.r_[rng.uniform(-3, 0.5, 200), rng.uniform(2, 3, 200)][:, None]
    model = DBNClassifier((8,), pretrain_iter=0, input_noise=0.3, random_state=0)
    model.fit([[-2.5], [2.5]], [0, 1], X_unlabeled=X)
    assert model.score(X, X[:, 0] > 1) > 0.99
    model.set_params(consistency=0).fit([[-2.5], [2.5]], [0, 1], X_unlabeled=X)
    assert model.score(X, X[:, 0] > 1) < 0.97


@pytest.mark.slow
def test_minus_one_marks_a_row_without_a_label():
    y, options = ROWS[:, 0], {"hidden_layer_sizes": (4,), "n_iter": 100, "random_state": 0}
    ours = DBNClassifier(**options, unlabeled=-1).fit(ROWS, np.r_[y[:50], [-1] * 150])
    apart = DBNClassifier(**options).fit(ROWS[:50], y[:50], X_unlabeled=ROWS[50:])
    assert ours.classes_.tolist() == [0, 1]
    assert_close(ours.predict_proba(ROWS), apart.predict_proba(ROWS), atol=0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("values", "unlabeled", "classes"),
    [
        ([-1, 1], "auto", [-1, 1]),
        ([-2, -1, 0, 1], "auto", [-2, -1, 0, 1]),
        ([-1, 1, 2], "auto", [1, 2]),
        ([-1, 0, 1, 2], None, [-1, 0, 1, 2]),
        (["?", "a", "b"], "?", ["a", "b"]),
    ],
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_minus_one_may_be_a_class(values, unlabeled, classes):
    estimator = DBNClassifier((4,), n_iter=0, pretrain_iter=0, unlabeled=unlabeled)
    assert estimator.fit(ROWS, np.resize(values, 200)).classes_.tolist() == classes
    with pytest.warns(UserWarning, match="read as three classes.*unlabeled=-1"):
        estimator.set_params(unlabeled="auto").fit(ROWS, np.resize([-1, 0, 1], 200))


def test_a_later_chunk_may_overshoot_as_a_scaler_does():
    def after(value):
        chunk = ROWS.astype(float)
        chunk[0, 0] = value
        return RBM(4, random_state=0).partial_fit(np.tile(ROWS, (2, 1))).partial_fit(chunk).model_

    assert_close(after(1.05), after(1), atol=0)
    with pytest.warns(UserWarning, match="far outside .* in 1 of its cells"):
        assert_close(after(7), after(1), atol=0)


@pytest.mark.parametrize("kind", [RBM, DBN, DBNClassifier])
def test_bad_cells_are_counted_before_any_padding(kind):
    with pytest.raises(ValueError, match=r"X has 600 cells .* pass units='gaussian'"):
        kind(units="bernoulli").fit(np.full((100, 6), 9.0), ROWS[:100, 0])


def test_a_young_stream_may_still_turn_out_to_be_real_valued():
    rbm = RBM(4, random_state=0).partial_fit(ROWS[:5]).partial_fit(1.2 * ROWS[5:10])
    assert isinstance(rbm.model_.visible, rj.Gaussian)
