"""Chains on a deep model's true conditionals, and the annealed likelihood, against enumeration."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import log_softmax, logsumexp, softmax

import rbmjax as rj
from rbmjax.dbn.clamped import ClampedDBN
from rbmjax.likelihood.asking import use_exact_sums
from tests import oracle
from tests.helpers import (
    KEY,
    assert_close,
    assert_frequencies,
    labelled,
    paired,
    random_dbm,
    random_dbn,
    untied,
)

DEEP = untied(random_dbn((4, 3, 3, 2), scale=1.5))
LABELLED = labelled(random_dbn((4, 3, 2), scale=1.5))
ONE_LAYER = labelled(random_dbn((4, 3)))
DBM = random_dbm((4, 3, 2), scale=3.0)
ROW, STATES = np.array([1, np.nan, 0, np.nan]), oracle.states(4)
HELD = ~np.isnan(ROW)
CHAINS = {"num_samples": 4000, "num_steps": 50}


def given_the_row(log_p):
    return softmax(np.where((STATES == ROW)[:, HELD].all(axis=1), log_p, -np.inf))


@pytest.mark.parametrize("t", [1.0, 0.4])
@pytest.mark.oracle
def test_a_sweep_moves_and_keeps_its_distribution(t):
    target, states = ClampedDBN.of(DEEP, jnp.array(ROW)), np.float32(oracle.states(6))
    agrees = (STATES == ROW)[:, HELD].all(axis=1)
    log_f = logsumexp(oracle.dbn_log_joint(DEEP)[agrees], axis=(0, 3)).ravel()
    mean = np.linspace(0.2, 0.7, 6, dtype=np.float32)
    p = softmax(t * log_f + (1 - t) * states @ np.log(mean / (1 - mean)))
    h = np.random.default_rng(0).choice(states, 300_000, p=p)

    @jax.jit
    def sweep(h):
        return target.advance(KEY, target.start(mean, mean), h, jnp.full(2, t))[0]

    assert_frequencies(moved := np.asarray(sweep(h)), p)
    assert (moved != h).any(axis=0).all()


@pytest.mark.parametrize(
    ("family", "model", "log_p"),
    [
        pytest.param(rj.dbn, DEEP, oracle.dbn_log_prob(DEEP), id="DBN", marks=pytest.mark.slow),
        pytest.param(rj.dbm, DBM, oracle.dbm_log_prob(DBM), id="DBM"),
        *(
            pytest.param(rj.dbn, dbn, oracle.dbn_log_prob(dbn), id=name, marks=pytest.mark.slow)
            for name, dbn in {"labels": LABELLED, "one layer": ONE_LAYER}.items()
        ),
    ],
)
@pytest.mark.oracle
def test_holes_and_clamps_follow_the_whole_model(family, model, log_p):
    p = given_the_row(log_p)
    assert_frequencies(family.sample(KEY, model, start=ROW, clamp=HELD, **CHAINS), p)
    assert_close(family.impute(KEY, model, ROW), p @ STATES)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "model", "log_p"),
    [(rj.dbn, DEEP, oracle.dbn_log_prob(DEEP)), (rj.dbm, DBM, oracle.dbm_log_prob(DBM))],
    ids=["DBN", "DBM"],
)
@pytest.mark.oracle
def test_draws_of_holes_and_chains_from_a_start(family, model, log_p):
    draws = family.impute(KEY, model, [ROW, np.full(4, np.nan)], draws=True, **CHAINS)
    assert_frequencies(draws[:, 0], given_the_row(log_p))
    assert_frequencies(draws[:, 1], np.exp(log_p))
    assert_frequencies(family.sample(KEY, model, start=STATES[5], **CHAINS), np.exp(log_p))


@pytest.mark.slow
@pytest.mark.parametrize("dbn", [LABELLED, ONE_LAYER], ids=["two layers", "one"])
@pytest.mark.oracle
def test_a_label_and_cells_are_held_together(dbn):
    labels = np.tile([2, -1], 2000)
    rows = rj.dbn.sample(KEY, dbn, start=ROW, clamp=HELD, labels=labels, **CHAINS)
    assert_frequencies(rows[::2], given_the_row(oracle.dbn_log_prob(dbn, 2)))
    assert_frequencies(rows[1::2], given_the_row(oracle.dbn_log_prob(dbn)))


@pytest.mark.slow
@pytest.mark.parametrize(
    "hidden",
    [rj.Concat((rj.Spin.init(2), rj.Categorical.init(2, 3))), rj.Gaussian.init(1)],
    ids=["spins and categories", "real"],
)
def test_any_hidden_units(hidden):
    lower, top = paired(rj.Bernoulli.init(4), hidden), paired(hidden, rj.Bernoulli.init(2), seed=1)
    dbn = rj.DBN((lower.replace(weights=4 * lower.weights), top))
    h, _, log_f = oracle.joint(top)
    log_prior = log_softmax(logsumexp(log_f, axis=1))
    logits = np.asarray(lower.visible.bias) + h @ np.asarray(dbn.layers[0].weights, float).T
    log_p = logsumexp(log_softmax(STATES @ logits.T, axis=0) + log_prior, axis=1)
    with use_exact_sums(False):
        assert_close(rj.impute(KEY, dbn, ROW), given_the_row(log_p) @ STATES, atol=0.02)


@pytest.mark.slow
@pytest.mark.oracle
def test_annealed_draws_feel_their_label():
    dbn = jax.tree.map(lambda x: 2 * x, LABELLED)
    any_label, *by_label = (given_the_row(oracle.dbn_log_prob(dbn, y)) for y in (None, 0, 1, 2))
    label = int(abs(np.array(by_label) - any_label).max(axis=1).argmax())
    with use_exact_sums(False):
        rows = rj.dbn.sample(KEY, dbn, start=ROW, clamp=HELD, labels=label, num_samples=20_000)
    assert_frequencies(rows, by_label[label])
    with pytest.raises(AssertionError):
        assert_frequencies(rows, any_label)


@pytest.mark.slow
def test_annealing_has_an_honest_error_and_beats_q_where_that_is_poor():
    log_z, truth = oracle.log_z(DEEP.layers[-1]), oracle.dbn_log_prob(DEEP)
    rows = np.broadcast_to(STATES, (50, 16, 4))
    found = rj.dbn.annealed_log_prob(KEY, DEEP, rows, log_z=log_z)
    plain = rj.dbn.log_prob(KEY, DEEP, rows, log_z=log_z, num_samples=16)
    assert abs(np.mean(truth - found.value)) < np.mean(truth - plain) / 4
    assert np.mean(abs(found.value - truth) < 2 * found.stderr) > 0.9


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: rj.dbn.impute(KEY, DEEP, ROW, sampler=rj.gibbs()), "Leave sampler out"),
        (lambda: rj.dbn.impute(KEY, DEEP, ROW[:3]), "4"),
        (lambda: rj.dbm.impute(KEY, DBM, ROW * 7), "7"),
        (lambda: rj.dbn.sample(KEY, DEEP, num_samples=2, clamp=HELD), "pass start too"),
        (lambda: rj.dbm.sample(KEY, DBM, num_samples=2, clamp=HELD), "pass start too"),
        (lambda: rj.dbn.sample(KEY, DEEP, num_samples=2, start=STATES), "start has shape"),
        (lambda: rj.dbn.annealed_log_prob(KEY, DEEP, ROW, log_z=0), "NaN"),
        (lambda: rj.dbn.annealed_log_prob(KEY, DEEP, STATES, log_z=0, num_chains=1), "num_chains"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
