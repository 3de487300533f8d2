import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import expit, logsumexp

import rbmjax as rj
from tests import oracle
from tests.helpers import (
    KEY,
    assert_close,
    assert_frequencies,
    assert_identical,
    assert_mean,
    labelled,
    random_dbn,
    random_rbm,
    stacked,
    untied,
)

V = oracle.states(4)
DBN = random_dbn((4, 3, 5, 2))
LOG_Z = oracle.log_z(DBN.layers[-1])


def kinds(**options):
    """Between them, each depth, with and without labels and a q of its own."""
    return pytest.mark.parametrize(
        "dbn",
        [
            labelled(random_dbn((4, 3), **options)),
            random_dbn((4, 3, 5), **options),
            labelled(untied(random_dbn((4, 3, 5, 2), **options))),
        ],
        ids=["one layer, labelled", "two", "three, untied and labelled"],
    )


@kinds()
@pytest.mark.oracle
def test_exact_likelihood_bound_and_gap(dbn):
    log_p, elbo = rj.dbn.exact_log_prob(dbn, V), rj.dbn.exact_elbo(dbn, V)
    assert_close(log_p, oracle.dbn_log_prob(dbn))
    assert_close(elbo, oracle.dbn_elbo(dbn))
    assert_close(rj.dbn.exact_posterior_kl(dbn, V), oracle.dbn_posterior_kl(dbn))
    assert_close(log_p, elbo + oracle.dbn_posterior_kl(dbn))


def test_exact_sums_with_several_blocks_of_states_and_rows():
    dbn = random_dbn((4, 12, 2), scale=0.5)
    rows = np.tile(V, (70, 1, 1))
    assert_close(rj.dbn.exact_elbo(dbn, rows), np.tile(oracle.dbn_elbo(dbn), (70, 1)), atol=1e-4)


def test_exact_likelihood_under_vmap_and_grad():
    other = random_dbn((4, 3, 5, 2), seed=9)
    total = jax.value_and_grad(lambda dbn: rj.dbn.exact_log_prob(dbn, V).sum())
    values, gradients = jax.jit(jax.vmap(total))(stacked(DBN, other))
    assert_close(values[1], oracle.dbn_log_prob(other).sum(), atol=1e-4)

    def moved(step):
        dbn = jax.tree.map(lambda x, d: np.float64(x) + step * np.float64(d), DBN, other)
        return oracle.dbn_log_prob(dbn).sum()

    slope = sum(jax.tree.leaves(jax.tree.map(lambda g, d: jnp.vdot(g[0], d), gradients, other)))
    assert_close(slope, (moved(1e-5) - moved(-1e-5)) / 2e-5, atol=1e-3)


def test_joint():
    v, h1, h2, h3 = (oracle.states(size) for size in (4, 3, 5, 2))
    states = v[:, None, None, None], h1[:, None, None], h2[:, None], h3
    assert_close(rj.dbn.log_joint(DBN, states, log_z=LOG_Z), oracle.dbn_log_joint(DBN))


@kinds()
@pytest.mark.oracle
def test_the_drawn_bound_is_unbiased(dbn):
    log_z = logsumexp(oracle.joint(dbn.layers[-1])[2])
    bound = jax.vmap(lambda key: rj.dbn.elbo(key, dbn, V, log_z=log_z, num_samples=4))
    assert_mean(bound(jax.random.split(KEY, 2000)), oracle.dbn_elbo(dbn))


@pytest.mark.slow
@kinds(scale=0.6)
def test_the_importance_weighted_likelihood_is_unbiased_for_p(dbn):
    log_z = logsumexp(oracle.joint(dbn.layers[-1])[2])
    estimate = jax.vmap(lambda key: rj.dbn.log_prob(key, dbn, V, log_z=log_z, num_samples=50))
    assert_mean(np.exp(estimate(jax.random.split(KEY, 500)) - oracle.dbn_log_prob(dbn)), 1)


@pytest.mark.oracle
def test_samples_follow_the_model():
    rows = rj.dbn.sample(KEY, DBN, num_samples=40_000, num_steps=50)
    assert_frequencies(rows, np.exp(oracle.dbn_log_prob(DBN)))


@pytest.mark.parametrize("depth", [0, 2, None])
def test_encode_and_decode_pass_means(depth):
    dbn, x = untied(DBN), V
    for _, b, w in map(oracle.parameters, (*dbn.recognition, dbn.layers[-1])[:depth]):
        x = expit(b + x @ w)
    codes = rj.dbn.encode(dbn, V, depth=depth)
    assert_close(codes, x)
    for a, _, w in map(oracle.parameters, reversed(dbn.layers[:depth])):
        x = expit(a + x @ w.T)
    assert_close(rj.dbn.decode(dbn, codes, depth=depth), x)


@pytest.mark.parametrize(("sizes", "size"), [((4, 3), 4), ((4, 3), 9), ((4, 3, 5), 4)])
def test_a_tied_layer_leaves_the_bound_unchanged(sizes, size):
    dbn = untied(random_dbn(sizes))
    deeper = rj.dbn.add_layer(KEY, dbn, size)
    assert_identical(deeper.layers[:-1], dbn.layers)
    assert deeper.layers[-1].weights.shape == (sizes[-1], size)
    assert_close(oracle.dbn_elbo(deeper), oracle.dbn_elbo(dbn), atol=2e-6)


def test_an_untied_layer_may_be_narrow():
    top = rj.dbn.add_layer(KEY, DBN, 1, tied=False).layers[-1]
    assert top.weights.shape == (2, 1)
    assert 0 < jnp.abs(top.weights).max() < 0.1


def test_init_matches_the_first_layer_to_the_data_and_draws_each_layer_anew():
    dbn = rj.init_dbn(KEY, (4, 4, rj.Bernoulli(jnp.ones(4))), data=V[:4])
    assert_identical(dbn.layers[0].visible, rj.init_rbm(KEY, 4, 4, data=V[:4]).visible)
    assert dbn.layers[1].hidden.bias.tolist() == [1] * 4
    assert (dbn.layers[0].weights != dbn.layers[1].weights).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: rj.dbn.add_layer(KEY, DBN, 4), "at least 5, or pass tied=False"),
        (lambda: rj.dbn.encode(DBN, V, depth=4), "depth is 4, but must be at most 3"),
        (lambda: rj.dbn.decode(DBN, V), r"h has shape \(16, 4\).*\(\.\.\., 2\)"),
        (lambda: rj.dbn.encode(random_rbm(), V), r"rj\.DBN\(\(rbm,\)\)"),
        (lambda: rj.dbn.encode(rj.DBN(()), V), "at least one RBM"),
        (lambda: rj.dbn.encode(rj.DBN((random_rbm(),) * 2), V), "3 Bernoulli hidden.*4 Bernoulli"),
        (lambda: rj.dbn.log_joint(DBN, (V,), log_z=0), "states has 1 entries, but expected 4"),
        (lambda: rj.dbn.elbo(KEY, DBN, V / 2, log_z=0), "needs 0 or 1"),
        (lambda: rj.dbn.exact_log_prob(DBN, V / 2), "needs 0 or 1"),
        (lambda: rj.dbn.exact_log_prob(random_dbn((4, 23, 2)), V), "too large.*rj.dbn.elbo"),
        (lambda: rj.dbn.exact_elbo(random_dbn((4, 20, 20, 2)), V), "too large"),
        (lambda: rj.dbn.encode(DBN.replace(recognition=()), V), "tuple of 2 RBMs"),
        (
            lambda: rj.dbn.encode(DBN.replace(recognition=DBN.layers[1:]), V),
            r"recognition\[0\] joins 3 Bernoulli to 5 Bernoulli units, but",
        ),
        (lambda: rj.init_dbn(KEY, (4,)), "at least one hidden"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
