"""The algorithms, on other units than Bernoulli ones."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.special import logsumexp, softmax

import rbmjax as rj
from tests import oracle
from tests.helpers import KEY, assert_close, assert_identical, assert_mean, paired

COINS, SPINS, DICE = rj.Bernoulli.init(2), rj.Spin.init(2), rj.Categorical.init(1, 3)
NORMAL, DRELU = rj.Gaussian.init(1), rj.DReLU.init(1)
FINITE, MIXED = rj.Concat((COINS, SPINS, DICE)), rj.Concat((NORMAL, SPINS, DICE))


def name(units):
    return type(units).__name__


@pytest.mark.slow
@pytest.mark.parametrize(
    ("visible", "hidden"),
    # FINITE holds every finite type, so these are all the pairings with a finite side.
    [
        (FINITE, FINITE),
        *itertools.product([FINITE], [NORMAL, DRELU]),
        (DRELU, FINITE),
        (MIXED, DICE),
    ],
    ids=name,
)
@pytest.mark.oracle
def test_exact_log_z_and_ais_against_quadrature(visible, hidden):
    rbm = paired(visible, hidden)
    v, _, log_f = oracle.joint(rbm)
    assert_close(rj.exact_log_partition(rbm), logsumexp(log_f), atol=1e-4)
    rows = np.random.default_rng(0).choice(v, 100, p=softmax(logsumexp(log_f, axis=1)))
    estimate = rj.ais(KEY, rbm, num_steps=300, data=rows)
    assert abs(estimate.value - logsumexp(log_f)) < 4 * estimate.stderr < 0.2


@pytest.mark.slow
def test_tempering_weighs_two_gaussian_modes_in_their_own_units():
    # Modes at 5000 and 5120, each 10 wide, with odds of 1 to 3.
    bias = np.log(3) - 1.2 * 5000 - (10 * 1.2) ** 2 / 2
    parameters = (np.float32([x]) for x in (5000, np.log(10), bias, [1.2]))
    loc, log_scale, bias, weights = parameters
    rbm = rj.RBM(rj.Gaussian(loc, log_scale), rj.Bernoulli(bias), weights)
    sampler = rj.parallel_tempering(compute_dtype=jnp.bfloat16)
    v = rj.sample(KEY, rbm, num_samples=2000, num_steps=400, sampler=sampler, start=loc)
    assert_mean(v > 5060, [0.75])
    assert_mean((v - np.where(v > 5060, 5120, 5000)) ** 2, [100])
    with pytest.warns(UserWarning, match="have not mixed"):
        rj.diagnostics.check_chains(KEY, rbm)


@pytest.mark.slow
@pytest.mark.parametrize(("visible", "hidden"), [(MIXED, COINS), (SPINS, DRELU)], ids=name)
def test_the_mean_update_is_the_exact_gradient(visible, hidden):
    rbm = paired(visible, hidden)
    data = np.float32(np.random.default_rng(0).choice(oracle.layer(visible)[0], 6).clip(-2, 2))
    trainer = rj.cd(optax.sgd(1.0), sampler=rj.gibbs(num_sweeps=30), centered=False)

    @jax.jit
    def both(keys):
        state = trainer.init(KEY, rbm, data)
        moved = jax.vmap(lambda key: trainer.step(key, state, data)[0].rbm)(keys)
        slope = jax.grad(lambda x: rj.free_energy(x, data).mean() + rj.exact_log_partition(x))(rbm)
        return jax.tree.map(jnp.subtract, rbm, moved), slope

    for draws, truth in zip(*map(jax.tree.leaves, both(jax.random.split(KEY, 2000))), strict=True):
        assert_mean(draws, truth)


def test_sharpening_multiplies_the_free_energy():
    rbm = paired(rj.Concat((MIXED, DRELU, COINS)), SPINS)
    rows = np.random.default_rng(0).normal(size=(5, 9))
    energies = jax.jit(
        lambda rbm: (rj.free_energy(rj.sharpen(rbm, 3), rows), rj.free_energy(rbm, rows))
    )
    sharp, plain = energies(rbm)
    assert_close(sharp, 3 * plain, atol=1e-4)


def test_a_dbn_of_mixed_layers_keeps_its_likelihood_under_a_tied_layer(tmp_path):
    rbm = paired(MIXED, DICE)
    rows = np.array([[0.3, 1, -1, 0, 1, 0], [-1.2, 1, 1, 1, 0, 0]])
    expected = rj.log_prob(rbm, rows, log_z=logsumexp(oracle.joint(rbm)[2]))
    dbn = rj.dbn.add_layer(KEY, rj.DBN((rbm,)), 8)
    assert_close(rj.dbn.exact_elbo(dbn, rows), expected, atol=1e-4)
    rj.save(tmp_path / "dbn", dbn)
    assert_identical(rj.load(tmp_path / "dbn"), dbn)


def test_the_bound_with_a_real_middle_layer_against_quadrature():
    lower, top = paired(SPINS, NORMAL), paired(NORMAL, DICE, seed=1)
    v, _, below = oracle.joint(lower)
    grid = oracle.layer(lower.hidden)[0]
    log_z = logsumexp(oracle.joint(top)[2])
    log_prior = rj.log_prob(top, grid, log_z=log_z) + np.log(grid[1] - grid[0])
    log_p, log_q = (below - logsumexp(below, axis, keepdims=True) for axis in (0, 1))
    expected = np.sum(np.exp(log_q) * (log_p + log_prior - log_q), axis=1)
    rows = np.broadcast_to(v, (3000, *v.shape))
    assert_mean(rj.dbn.elbo(KEY, rj.DBN((lower, top)), rows, log_z=log_z, num_samples=1), expected)


def test_layers_that_do_not_meet_are_described():
    dbn = rj.DBN(
        (paired(COINS, rj.Categorical.init(2, 3)), paired(rj.Categorical.init(3, 2), COINS))
    )
    with pytest.raises(ValueError, match=r"2 x 3 Categorical hidden.*3 x 2 Categorical visible"):
        rj.dbn.encode(dbn, np.zeros(2))
