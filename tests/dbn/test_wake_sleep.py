import functools

import jax
import numpy as np
import optax
import pytest
from scipy.special import expit

import rbmjax as rj
from tests import oracle
from tests.helpers import (
    KEY,
    Tally,
    assert_close,
    assert_identical,
    assert_mean,
    clustered_rows,
    labelled,
    random_dbn,
    random_rbm,
    rows_from,
    untied,
)

DATA = clustered_rows(300)
DBN = untied(random_dbn((6, 3, 2, 2)))


def regression_slope(weights, bias, p):
    """The gradient of the mean log p(y | x) in a sigmoid layer, for pairs with chances p[x, y]."""
    x, y = oracle.states(len(weights)), oracle.states(len(bias))
    errors = p @ y - p.sum(axis=1)[:, None] * expit(bias + x @ weights)
    return x.T @ errors, errors.sum(axis=0)


def test_a_step_follows_the_wake_and_sleep_gradients():
    rows, trainer = DATA[:20], rj.cd(optax.sgd(1.0), centered=False)
    step = functools.partial(rj.dbn.up_down, trainer=trainer, num_steps=1, batch_size=20)
    after = jax.vmap(lambda key: step(key, DBN, rows)[0])(jax.random.split(KEY, 3000))
    change = jax.tree.map(lambda new, old: new - old, after, DBN)

    p = oracle.histogram(rows)
    for rbm, q, found in zip(DBN.layers, DBN.recognition, change.layers, strict=False):
        pairs = p[:, None] * np.exp(oracle.log_hidden_given_visible(q))
        a, _, w = oracle.parameters(rbm)
        weights, bias = regression_slope(w.T, a, pairs.T)
        assert_mean(found.weights, weights.T)
        assert_mean(found.visible.bias, bias)
        p = pairs.sum(axis=0)
    dream = p @ oracle.sweep_matrix(DBN.layers[-1])
    assert_mean(change.layers[-1].weights, oracle.contrast(DBN.layers[-1], p, dream)[2])
    for i in (1, 0):
        pairs = dream * np.exp(oracle.log_visible_given_hidden(DBN.layers[i]))
        _, b, w = oracle.parameters(DBN.recognition[i])
        weights, bias = regression_slope(w, b, pairs)
        assert_mean(change.recognition[i].weights, weights)
        assert_mean(change.recognition[i].hidden.bias, bias)
        dream = pairs.sum(axis=1)


@pytest.mark.slow
def test_it_resumes_exactly_and_reads_no_missing_cell():
    dbn, labels = labelled(random_dbn((6, 3, 2))), np.arange(300) % 4 - 1
    observed = np.random.default_rng(0).random(DATA.shape) < 0.8
    run = functools.partial(
        rj.dbn.up_down,
        KEY,
        optimizer=optax.adam(0.01),
        num_steps=4,
        batch_size=50,
        labels=labels,
        observed=observed,
    )
    half, history = run(dbn, np.where(observed, DATA, np.nan))
    assert_identical(half, run(dbn, np.where(observed, DATA, 1.0))[0])
    whole = run(dbn, DATA, num_steps=8)[0]
    assert_close(run(half, DATA, state=history.state)[0], whole, atol=1e-6)


@pytest.mark.slow
def test_fit_fine_tunes_an_untied_dbn_and_files_keep_it(tmp_path):
    start = rj.dbn.untie(random_dbn((6, 3, 4)))
    rows = rows_from(random_rbm(6, 3, seed=7), 2000)
    dbn, history = rj.fit(KEY, start, rows, num_steps=2000)
    p = oracle.histogram(rows)
    assert p @ oracle.dbn_log_prob(dbn) > p[p > 0] @ np.log(p[p > 0]) - 0.2
    assert p @ oracle.dbn_posterior_kl(dbn) < p @ oracle.dbn_posterior_kl(start) / 2
    assert history.metrics["wake"][-1] > history.metrics["wake"][0]
    rj.save(tmp_path / "dbn", dbn)
    assert_identical(rj.load(tmp_path / "dbn"), dbn)


@pytest.mark.exhaustive
@pytest.mark.slow
def test_fit_keeps_a_light_cluster_through_up_down():
    rng = np.random.default_rng(0)
    rows = (rng.random((2000, 1)) < 0.2) ^ (rng.random((2000, 60)) < 0.05)
    dbn, _ = rj.fit(KEY, rj.init_dbn(KEY, (60, 10, 16), data=rows), rows, num_steps=3000)
    with pytest.warns(UserWarning, match="already trained"):
        dbn, _ = rj.fit(KEY, rj.dbn.untie(dbn), rows)
    means = rj.dbn.decode(dbn, rj.exact_sample(KEY, dbn.layers[1], num_samples=5000), depth=1)
    assert_close(means.mean(), rows.mean(), atol=0.05)


def test_stacking_climbs_through_q_and_ties_what_it_trains():
    stack = functools.partial(rj.greedy_stack, trainer=Tally(), num_steps=1, batch_size=1)
    dbn, history = stack(KEY, DBN, DATA[:1], first_layer=1, propagate="mean")
    assert_close(history.metrics[1]["batch"][0], rj.hidden_mean(DBN.recognition[0], DATA[:1]))
    assert_identical(dbn, DBN.replace(recognition=(DBN.recognition[0], DBN.layers[1])))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Pass an optimizer"),
        ({"trainer": Tally()}, "from rj.cd, rj.pcd or"),
        ({"optimizer": 0.1}, "must be an optax optimiser"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(TypeError, match=message):
        rj.dbn.up_down(KEY, DBN, DATA, num_steps=1, batch_size=1, **options)
