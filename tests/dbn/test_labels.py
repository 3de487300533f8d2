import functools

import jax
import numpy as np
import optax
import pandas as pd
import pytest
from scipy.special import log_softmax, logsumexp, softmax

import rbmjax as rj
from tests import oracle
from tests.helpers import (
    KEY,
    Tally,
    assert_close,
    assert_frequencies,
    assert_identical,
    assert_mean,
    labelled,
    random_dbn,
    rows_from,
    untied,
)

V = oracle.states(4)
ONE, TWO = labelled(random_dbn((4, 3))), labelled(untied(random_dbn((5, 4, 3))))
TOP = ONE.layers[0]
LOG_P = logsumexp(oracle.labelled_log_joint(TOP), axis=2)  # [x, y]
stack = functools.partial(rj.greedy_stack, KEY, trainer=Tally(), num_steps=1, batch_size=16)


def test_class_probabilities_and_codes_are_exact_with_one_layer():
    assert_close(rj.dbn.label_log_prob(ONE, V), log_softmax(LOG_P, axis=1))
    p_h = softmax(logsumexp(oracle.labelled_log_joint(TOP), axis=1), axis=1)
    assert_close(rj.dbn.encode(ONE, V), p_h @ oracle.states(3))
    assert rj.dbn.decode(ONE, p_h @ oracle.states(3)).shape == V.shape


def test_a_deeper_dbn_classifies_the_means_of_q():
    v = oracle.states(5)
    top = rj.DBN(TWO.layers[1:], num_labels=3)
    means = rj.hidden_mean(TWO.recognition[0], v)
    assert_close(rj.dbn.label_log_prob(TWO, v), rj.dbn.label_log_prob(top, means))


def test_the_joint_takes_a_label_or_sums_it_out():
    states = oracle.states(5)[:, None, None], V[:, None], oracle.states(3)
    log_z = logsumexp(oracle.joint(TWO.layers[-1])[2])
    for label, expected in [(None, None), (-1, None), (2, 2)]:
        found = rj.dbn.log_joint(TWO, states, log_z=log_z, labels=label)
        assert_close(found, oracle.dbn_log_joint(TWO, expected))


def test_samples_follow_their_class_or_the_whole_model():
    labels = np.tile([0, 2, -1], 10_000)
    rows = rj.dbn.sample(KEY, TWO, num_samples=len(labels), num_steps=50, labels=labels)
    for label, meaning in [(0, 0), (2, 2), (-1, None)]:
        assert_frequencies(rows[labels == label], softmax(oracle.dbn_log_prob(TWO, meaning)))


def test_adding_labels_changes_no_likelihood_and_they_move_up_with_a_new_layer():
    plain = random_dbn((4, 3))
    dbn = rj.dbn.add_labels(plain, 3)
    assert_close(oracle.dbn_log_prob(dbn), oracle.dbn_log_prob(plain))
    deeper = rj.dbn.add_layer(KEY, dbn, 2, tied=False)
    assert_identical(deeper.layers[0], plain.layers[0])
    assert deeper.layers[1].weights.shape == (3 + 3, 2)


@pytest.mark.slow
def test_labels_stay_beside_their_rows_in_the_top_layer_alone():
    labels = np.arange(16) % 4 - 1
    _, history = stack(labelled(random_dbn((4, 4, 4))), V, labels=labels, propagate="mean")
    assert history.metrics[0]["batch"].shape == (1, 16, 4)
    _, history = stack(ONE, V, labels=pd.Series(labels).replace(-1, np.nan))
    x, one_hots = np.split(history.metrics[0]["batch"][0], [4], axis=1)
    assert_close(one_hots, labels[oracle.index(x), None] == np.arange(3))


@pytest.mark.slow
def test_traced_labels_may_be_unsigned():
    draw = jax.jit(
        lambda labels: rj.dbn.sample(KEY, ONE, num_samples=3, num_steps=2, labels=labels)
    )
    expected = rj.dbn.sample(KEY, ONE, num_samples=3, num_steps=2, labels=[0, 1, 2])
    assert_close(draw(np.uint8([0, 1, 2])), expected)


@pytest.mark.slow
def test_missing_cells_do_not_give_the_label_away():
    trainer, batch = rj.discriminative(optax.sgd(0.0)), np.tile([0, 0, 0, 0, 1, 0, 0], (20_000, 1))
    observed = np.broadcast_to(np.arange(7) >= 4, batch.shape)
    _, info = trainer.step(KEY, trainer.init(KEY, TOP, batch), batch, observed=observed)
    expected = np.exp(LOG_P).sum(axis=1) @ log_softmax(LOG_P, axis=1)[:, 0]
    assert_close(info["label_log_prob"], expected, atol=0.03)


def slope(objective):
    """The float64 gradient of `objective(log p[x, y])` in the weights."""

    def at(place, step):
        weights = np.float64(TOP.weights)
        weights[place] += step
        return objective(logsumexp(oracle.labelled_log_joint(TOP.replace(weights=weights)), axis=2))

    slopes = [(at(place, 1e-6) - at(place, -1e-6)) / 2e-6 for place in np.ndindex(7, 3)]
    return np.reshape(slopes, (7, 3))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make", "discriminative", "generative"),
    [
        (rj.discriminative, 1, 0),
        (functools.partial(rj.cd, sampler=rj.gibbs(num_sweeps=30)), 0, 1),
        (
            functools.partial(rj.hybrid, sampler=rj.gibbs(num_sweeps=30), generative_weight=0.3),
            1,
            0.3,
        ),
    ],
    ids=["discriminative", "generative", "hybrid"],
)
def test_each_objective_has_its_gradient_with_some_labels_missing(make, discriminative, generative):
    x, y = np.array([1, 6, 11, 12]), np.array([0, 2, -1, -1])

    def objective(log_p):
        labels_given_x = log_softmax(log_p, axis=1)[x[:2], y[:2]].mean()
        seen = log_p[x[:2], y[:2]].sum() + logsumexp(log_p[x[2:]], axis=1).sum()
        return discriminative * labels_given_x + generative * seen / 4

    trainer, batch = make(optax.sgd(1.0), centered=False), np.c_[V[x], y[:, None] == np.arange(3)]
    observed = (np.arange(7) < 4) | (y[:, None] >= 0)
    state = trainer.init(KEY, TOP, batch)
    step = jax.vmap(lambda key: trainer.step(key, state, batch, observed=observed)[0].rbm.weights)
    assert_mean(step(jax.random.split(KEY, 4000)) - TOP.weights, slope(objective))


@pytest.mark.slow
def test_fit_learns_from_few_labels_and_evaluate_sums_them_out(tmp_path):
    rng = np.random.default_rng(0)
    truth = rng.integers(2, size=600)
    rows = truth[:, None] ^ (rng.random((600, 5)) < 0.15)
    labels = np.where(np.arange(400) < 20, truth[:400], -1)
    dbn, history = rj.fit(
        KEY,
        rj.init_dbn(KEY, (5, 3), data=rows, num_labels=2),
        rows[:400],
        labels=labels,
        valid=rows[400:],
        valid_labels=truth[400:],
        trainer=rj.hybrid(optax.adam(0.02), generative_weight=1),
        num_steps=400,
    )
    log_p = np.asarray(rj.dbn.label_log_prob(dbn, rows[400:]))
    assert np.mean(log_p.argmax(axis=1) == truth[400:]) > 0.93
    best = history.metrics[0]["valid_log_likelihood"].max()
    assert best == pytest.approx(log_p[np.arange(200), truth[400:]].mean(), abs=1e-5)
    rj.save(tmp_path / "dbn", dbn)
    report = rj.evaluate(KEY, rj.load(tmp_path / "dbn"), rows)
    expected = oracle.histogram(rows) @ oracle.dbn_log_prob(dbn)
    assert report.log_likelihood == pytest.approx(expected, abs=1e-4)


@pytest.mark.slow
def test_the_default_trainer_lets_few_labels_count():
    """The label is one noisy column, and the other columns are a far stronger pattern."""
    rng = np.random.default_rng(0)
    truth, pattern = rng.integers(2, size=(2, 600))
    rows = np.c_[truth, pattern[:, None] ^ (rng.random((600, 7)) < 0.3)]
    labels = np.where(np.arange(600) < 20, truth, -1)
    start = rj.init_dbn(KEY, (8, 2), data=rows, num_labels=2)
    dbn, history = rj.fit(KEY, start, rows, labels=labels, num_steps=400)
    assert history.settings[0]["generative_weight"] == 1
    assert np.mean(rj.dbn.label_log_prob(dbn, rows).argmax(axis=1) == truth) > 0.95


@pytest.mark.slow
def test_annealing_a_labelled_top():
    rows = rows_from(random_dbn((5, 4)).layers[0], 2000)
    report = rj.evaluate(KEY, TWO, rows, train=rows, force_ais=True, num_steps=300)
    expected = oracle.histogram(rows) @ oracle.dbn_log_prob(TWO)
    assert report.log_likelihood == pytest.approx(expected, abs=4 * report.stderr)


ZEROS = np.zeros(16, int)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: stack(ONE, V, labels=ZEROS[:5]), r"shape \(5,\), but expected \(16,\)"),
        (lambda: stack(ONE, V, labels=np.eye(3)[ZEROS]), "not a one-hot"),
        (lambda: stack(ONE, V, labels=np.arange(16)), "13 of its rows; the first is 3 at row 3"),
        (lambda: stack(ONE, V, labels=ZEROS - 2), "from 0 to 2"),
        (lambda: stack(ONE, V, labels=ZEROS + 0.5), "whole numbers"),
        (lambda: stack(ONE, V, labels=["cat"] * 16), "np.unique"),
        (lambda: stack(ONE, V), "has 3 labels, so pass labels"),
        (lambda: stack(random_dbn((4, 3)), V, labels=ZEROS), "no label units"),
        (lambda: rj.fit(KEY, TOP, np.c_[V, np.eye(3)[ZEROS]], labels=ZEROS), "no label units"),
        (lambda: rj.fit(KEY, ONE, V, labels=ZEROS, valid_labels=ZEROS), "pass those too"),
        (
            lambda: rj.fit(KEY, ONE, V, labels=ZEROS, valid=V, trainer=rj.hybrid(optax.sgd(1))),
            "pass valid_labels",
        ),
        (
            lambda: stack(random_dbn((4, 3)), V, trainer=rj.discriminative(optax.sgd(1))),
            "needs an RBM with labels",
        ),
        (lambda: rj.dbn.sample(KEY, ONE, num_samples=4, labels=[0, 1]), r"expected \(4,\)"),
        (lambda: rj.dbn.sample(KEY, ONE, num_samples=4, labels=3), "out of range"),
        (
            lambda: rj.dbn.log_joint(ONE, (V, V[:, :3]), log_z=0, labels=ZEROS[:, None]),
            "one for each row",
        ),
        (
            lambda: stack(
                rj.dbn.add_layer(KEY, rj.DBN((TOP,)), 7),
                np.zeros((9, 7)),
                trainer=rj.hybrid(optax.sgd(1)),
            ),
            "one trainer a layer",
        ),
        (lambda: rj.dbn.label_log_prob(random_dbn((4, 3)), V), "has no labels"),
        (lambda: rj.dbn.add_layer(KEY, ONE, 9), "tied=False"),
        (lambda: rj.dbn.add_labels(ONE, 2), "has 3 labels already"),
        (lambda: rj.dbn.encode(ONE.replace(num_labels=2), V), "1 x 2 Categorical"),
        (lambda: rj.hybrid(optax.sgd(1), generative_weight=0), "rj.discriminative"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
