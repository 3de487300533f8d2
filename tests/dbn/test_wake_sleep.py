import functools

import jax
import numpy as np
import optax
import pytest
from scipy.special import expit, logsumexp, softmax

import rbmjax as rj
from tests import oracle
from tests.helpers import (
    KEY,
    Tally,
    assert_close,
    assert_identical,
    assert_mean,
    clustered_rows,
    interrupted_after,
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


def likelihood_slope(dbn, log_likelihood):
    """Its gradient in the first layer's weights, by central differences of the oracle."""
    weights = np.asarray(dbn.layers[0].weights, np.float64)

    def at(step):
        first = dbn.layers[0].replace(weights=weights + step.reshape(weights.shape))
        return log_likelihood(dbn.replace(layers=(first, *dbn.layers[1:])))

    steps = 1e-5 * np.eye(weights.size)
    return np.reshape([at(step) - at(-step) for step in steps], weights.shape) / 2e-5


@pytest.mark.slow
@pytest.mark.parametrize("is_plain", [True, False])
@pytest.mark.mostly_runs
def test_a_reweighted_step_follows_the_likelihood(is_plain):
    dbn = untied(random_dbn((4, 2, 2, 2)))
    states, rows, options = oracle.states(4), DATA[:4, :4], {}
    matches, labels = (states == rows[:, None]).all(axis=-1), [None] * 4
    if not is_plain:
        dbn, labels = labelled(dbn), [0, None, 2, 1]
        options = {"observed": ~np.eye(4, dtype=bool), "labels": np.array([0, -1, 2, 1])}
        matches = ((states == rows[:, None]) | ~options["observed"][:, None]).all(axis=-1)

    def log_likelihood(dbn):
        tables = np.array([oracle.dbn_log_prob(dbn, label) for label in labels])
        return logsumexp(tables, axis=1, b=matches).mean()

    trainer = rj.cd(optax.sgd(1.0), centered=False)
    options |= {"trainer": trainer, "num_steps": 1, "batch_size": 4, "num_samples": 500}
    step = jax.vmap(lambda key: rj.dbn.wake_sleep(key, dbn, rows, **options)[0])
    after = step(jax.random.split(KEY, 1500))
    found = after.layers[0].weights - dbn.layers[0].weights
    assert_mean(found, likelihood_slope(dbn, log_likelihood))
    if is_plain:  # q learns half from the posterior, and half from the end of the top's chain
        log_joint = logsumexp(oracle.dbn_log_joint(dbn), axis=-1)
        posterior = oracle.histogram(rows)[:, None, None] * softmax(log_joint, axis=(1, 2))
        dream = posterior.sum(axis=(0, 1)) @ oracle.sweep_matrix(dbn.layers[-1])
        sleep = dream * softmax(log_joint, axis=(0, 1))
        _, b, w = oracle.parameters(dbn.recognition[0])
        slope, _ = regression_slope(w, b, (posterior + sleep).sum(axis=-1) / 2)
        assert_mean(after.recognition[0].weights - w, slope)


@pytest.mark.slow
def test_wake_sleep_with_one_draw_has_the_mean_step_of_up_down():
    options = {"trainer": rj.cd(optax.sgd(1.0)), "num_steps": 1, "batch_size": 20}
    keys = jax.random.split(KEY, 1000)
    ours = jax.vmap(lambda k: rj.dbn.wake_sleep(k, DBN, DATA[:20], num_samples=1, **options)[0])
    theirs = jax.vmap(lambda k: rj.dbn.up_down(k, DBN, DATA[:20], **options)[0])
    for difference in jax.tree.leaves(optax.tree.sub(ours(keys), theirs(keys))):
        assert_mean(difference, 0)


@pytest.mark.slow
@pytest.mark.mostly_runs
def test_fit_fine_tunes_after_stacking_and_resumes(tmp_path):
    digits = rj.datasets.digits()
    start, rows = rj.init_dbn(KEY, (64, 12, 16), data=digits.train), digits.train
    fit = functools.partial(rj.fit, KEY, start, rows, valid=digits.valid)
    greedy, _ = fit(num_steps=1000, checkpoint=tmp_path)
    call = {"num_steps": (1000, 1000, 3000), "fine_tune": True}
    tuned, history = fit(**call)
    gains = rj.dbn.exact_log_prob(tuned, digits.test) - rj.dbn.exact_log_prob(greedy, digits.test)
    assert gains.mean() > 3 * gains.std() / np.sqrt(len(gains))
    assert np.ptp(history.metrics[2]["weight_decay"]) > 0
    assert [len(records["step"]) for records in history.metrics] == [20, 20, 20]
    assert 1 < history.metrics[2]["ess"][-1] <= 10

    with interrupted_after(500):  # it goes on from the greedy run
        fit(**call, checkpoint=tmp_path)
    assert_identical(fit(**call, checkpoint=tmp_path)[0], tuned)
    with pytest.raises(ValueError, match="pass the model that it began with"):
        rj.fit(KEY, tuned, rows, valid=digits.valid, fine_tune=True, checkpoint=tmp_path)
    with pytest.raises(ValueError, match="fine_tune: True there"):
        fit(num_steps=1000, checkpoint=tmp_path)
    assert "ess" in rj.fit(KEY, tuned, rows, num_steps=20, fine_tune=True)[1].metrics


@pytest.mark.slow
def test_fit_fine_tunes_with_labels_and_holes():
    rows = np.where(np.random.default_rng(0).random(DATA.shape) < 0.1, np.nan, DATA)
    start, labels = rj.init_dbn(KEY, (6, 4, 6), data=rows, num_labels=2), DATA[:, 1]
    call = {"labels": labels, "valid": rows, "valid_labels": labels, "num_steps": (20, 20, 1000)}
    dbn, _ = rj.fit(KEY, start, rows, fine_tune=True, **call)
    assert np.mean(rj.dbn.label_log_prob(dbn, DATA).argmax(axis=1) == labels) > 0.85


@pytest.mark.slow
def test_fit_says_when_the_first_layer_alone_is_better():
    rows = rj.datasets.digits().train
    with pytest.warns(UserWarning, match=r"training row below its first layer.*fine_tune=True"):
        rj.fit(KEY, rj.init_dbn(KEY, (64, 16, 1), data=rows), rows, num_steps=1000)


def test_an_rbm_has_nothing_to_fine_tune():
    fit = functools.partial(rj.fit, KEY, rj.init_rbm(KEY, 6, 4, data=DATA), DATA, num_steps=20)
    assert_identical(fit(fine_tune=True)[0], fit()[0])


@pytest.mark.slow
@pytest.mark.parametrize("fine_tune", [rj.dbn.up_down, rj.dbn.wake_sleep])
def test_it_resumes_exactly_and_reads_no_missing_cell(fine_tune):
    dbn, labels = labelled(random_dbn((6, 3, 2))), np.arange(300) % 4 - 1
    observed = np.random.default_rng(0).random(DATA.shape) < 0.8
    run = functools.partial(
        fine_tune,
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


@pytest.mark.slow
@pytest.mark.mostly_runs
def test_fit_keeps_a_light_cluster_through_up_down():
    rng = np.random.default_rng(0)
    rows = (rng.random((2000, 1)) < 0.2) ^ (rng.random((2000, 60)) < 0.05)
    dbn, _ = rj.fit(KEY, rj.init_dbn(KEY, (60, 10, 16), data=rows), rows, num_steps=3000)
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
