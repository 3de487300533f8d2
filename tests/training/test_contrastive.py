import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import rbmjax as rj
from tests import oracle
from tests.helpers import (
    KEY,
    assert_close,
    assert_identical,
    assert_mean,
    clustered_rows,
    random_rbm,
    rows_from,
)

RBM = random_rbm()
DATA = rows_from(random_rbm(seed=5), 9)
P_DATA, P_MODEL = oracle.histogram(DATA), np.exp(oracle.log_marginal(RBM))
SGD = optax.sgd(1.0)
MIXED = rj.gibbs(num_sweeps=40)
pcd = functools.partial(rj.pcd, num_chains=32)


def updates(trainer, count=4000, **options):
    """The first update's change to the biases and weights, under many keys."""

    def update(key):
        init_key, step_key = jax.random.split(key)
        state, _ = trainer.step(step_key, trainer.init(init_key, RBM, DATA), DATA, **options)
        return jax.tree.leaves(jax.tree.map(jnp.subtract, state.rbm, RBM))

    return jax.jit(jax.vmap(update))(jax.random.split(KEY, count))


def assert_mean_update(draws, expected):
    for actual, truth in zip(draws, expected, strict=True):
        assert_mean(actual, truth)


def centered_gradient():
    m, offset, _ = oracle.statistics(RBM, P_DATA)
    return oracle.contrast(RBM, P_DATA, P_MODEL, m, offset), m, offset


@pytest.mark.parametrize(
    "trainer",
    [
        rj.cd(SGD, sampler=MIXED, centered=False),
        rj.pcd(SGD, sampler=MIXED, centered=False, num_chains=2),
        rj.pcd(SGD, sampler=MIXED, centered=False, num_chains=50),
    ],
    ids=["cd", "pcd, few chains", "pcd, many chains"],
)
@pytest.mark.oracle
def test_mean_update_is_the_exact_gradient_once_chains_mix(trainer):
    assert_mean_update(updates(trainer), oracle.contrast(RBM, P_DATA, P_MODEL))


def test_cd1_contrasts_the_data_with_one_sweep_from_them():
    expected = oracle.contrast(RBM, P_DATA, P_DATA @ oracle.sweep_matrix(RBM))
    assert_mean_update(updates(rj.cd(SGD, centered=False)), expected)


@pytest.mark.slow
def test_pcd1_keeps_its_chains_so_it_reaches_the_exact_gradient():
    # This optimiser stands still, and keeps the last gradient as its state.
    keep = optax.GradientTransformation(
        optax.tree.zeros_like, lambda gradient, *_: (optax.tree.zeros_like(gradient), gradient)
    )
    trainer = rj.pcd(keep, centered=False, num_chains=16)

    def last_gradient(key):
        _, history = rj.train(key, RBM, DATA, trainer=trainer, num_steps=40, batch_size=9)
        return [-leaf for leaf in jax.tree.leaves(history.state.trainer.optimizer)]

    gradients = jax.vmap(last_gradient)(jax.random.split(KEY, 2000))
    assert_mean_update(gradients, oracle.contrast(RBM, P_DATA, P_MODEL))


@pytest.mark.slow
@pytest.mark.oracle
def test_centered_update():
    (da, db, dw), m, offset = centered_gradient()
    expected = [da - dw @ offset, db - m @ dw, dw]
    assert_mean_update(updates(pcd(SGD, sampler=MIXED)), expected)


def test_centering_corrects_the_step_after_adam_and_not_the_gradient_before():
    gradient, m, offset = centered_gradient()
    da, db, dw = (0.1 * np.sign(part) for part in gradient)  # Adam's first step
    draws = updates(rj.pcd(optax.adam(0.1), sampler=MIXED, num_chains=200_000), count=1)
    is_in_the_noise = abs(gradient[1]) < 1e-3  # so that the chains decide its sign
    db = np.where(is_in_the_noise, np.copysign(0.1, draws[1][0] + m @ dw), db)
    assert_close([draw[0] for draw in draws], [da - dw @ offset, db - m @ dw, dw], atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("make", [rj.cd, pcd], ids=["cd", "pcd"])
def test_a_row_of_weight_two_counts_twice(make):
    weight = np.array([2, 0, 1, 1, 5, 0, 1, 2, 1])
    draws = updates(make(SGD, sampler=MIXED, centered=False), sample_weight=weight)
    assert_mean_update(draws, oracle.contrast(RBM, oracle.histogram(DATA, weight), P_MODEL))


def test_weights_count_in_full_even_with_one_row_a_batch():
    trainer = rj.pcd(optax.sgd(optax.linear_schedule(0.1, 0, 4000)))
    rows, weight = np.array([[1], [0]]), np.array([9.0, 1.0])
    options = {"trainer": trainer, "num_steps": 4000, "batch_size": 1}
    rbm, _ = rj.train(KEY, rj.init_rbm(KEY, 1, 1), rows, sample_weight=weight, **options)
    assert np.exp(oracle.log_marginal(rbm))[1] == pytest.approx(0.9, abs=0.01)


@pytest.mark.parametrize("make", [rj.cd, rj.pcd])
def test_a_batch_of_no_weight_changes_nothing(make):
    trainer = make(SGD, penalty=lambda rbm: jnp.sum(rbm.weights**2))
    state, _ = trainer.step(KEY, trainer.init(KEY, RBM, DATA), DATA, sample_weight=np.zeros(9))
    assert_identical(state.rbm, RBM)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(state))


@pytest.mark.slow
def test_a_penalty_adds_its_gradient():
    def penalty(rbm):
        return 0.1 * jnp.sum(rbm.weights**2) + jnp.sum(rbm.hidden.bias)

    da, db, dw = oracle.contrast(RBM, P_DATA, P_MODEL)
    draws = updates(pcd(SGD, sampler=MIXED, centered=False, penalty=penalty))
    assert_mean_update(draws, [da, db - 1, dw - 0.2 * RBM.weights])


@pytest.mark.slow
def test_a_penalty_on_a_bias_is_centered_too():
    (da, db, dw), m, offset = centered_gradient()
    db, dw = db - 1, dw + m[:, None]  # the plain bias is the centered one less W'm
    draws = updates(pcd(SGD, sampler=MIXED, penalty=lambda rbm: jnp.sum(rbm.hidden.bias)))
    assert_mean_update(draws, [da - dw @ offset, db - m @ dw, dw])


@pytest.mark.slow
def test_missing_cells_are_summed_out():
    observed = np.random.default_rng(0).random(DATA.shape) < 0.6
    agrees = ((oracle.states(4) == DATA[:, None]) | ~observed[:, None]).all(axis=-1)
    posteriors = agrees * P_MODEL / (agrees @ P_MODEL)[:, None]
    draws = updates(pcd(SGD, sampler=MIXED, centered=False), observed=observed)
    assert_mean_update(draws, oracle.contrast(RBM, posteriors.mean(axis=0), P_MODEL))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: rj.pcd(SGD, num_chains=0), "num_chains is 0"),
        (lambda: rj.cd(0.01), "must be an optax optimiser"),
        (lambda: rj.cd(optax.adam), "must be an optax optimiser"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


@pytest.mark.slow
@pytest.mark.mostly_runs
def test_bfloat16_trains_to_the_distribution_that_float32_does():
    rows = clustered_rows(2000)

    def trained(dtype):
        sampler = rj.gibbs(num_sweeps=5, compute_dtype=dtype)
        trainer = rj.pcd(optax.adam(optax.cosine_decay_schedule(0.05, 1500)), sampler=sampler)

        def score(key):
            rbm = rj.init_rbm(key, 6, 4, data=rows)
            rbm, _ = rj.train(key, rbm, rows, trainer=trainer, num_steps=1500, batch_size=128)
            return rj.log_prob(rbm, rows, log_z=rj.exact_log_partition(rbm)).mean()

        return np.asarray(jax.vmap(score)(jax.random.split(KEY, 8)))

    quick, full = trained("bfloat16"), trained(None)
    counts = np.unique(rows, axis=0, return_counts=True)[1] / len(rows)
    assert counts @ np.log(counts) - 0.05 < quick.min()
    assert_mean(quick - full, 0)
