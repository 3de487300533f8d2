"""An RBM as the prior of a network."""

import jax
import numpy as np
import optax
import pytest

import rbmjax as rj
from rbmjax.nn import nnx
from tests import oracle
from tests.helpers import (
    KEY,
    assert_close,
    assert_frequencies,
    assert_identical,
    assert_mean,
    clustered_rows,
    random_rbm,
    rows_from,
)

RBM = random_rbm()
P = np.exp(oracle.log_marginal(RBM))


def test_the_surrogate_has_the_gradient_of_log_p():
    z = np.float32([1, 0, 0, 1])
    slopes = jax.vmap(lambda x: jax.grad(rj.surrogate_log_prob)(RBM, z, samples=x))(
        rows_from(RBM, 20_000).reshape(200, 100, 4)
    )
    expected = oracle.contrast(RBM, oracle.histogram([z]), P)
    for draws, truth in zip(jax.tree.leaves(slopes), expected, strict=True):
        assert_mean(draws, truth)


def test_relaxed_states_have_a_slope_and_the_samples_none():
    z, (a, b, w) = np.float32([0.2, 1 + 1e-7, -1e-8, 0.5]), oracle.parameters(RBM)
    slopes = jax.grad(lambda z, x: rj.surrogate_log_prob(RBM, z, samples=x), (0, 1))(z, np.eye(4))
    assert_close(slopes, (a + w @ (1 / (1 + np.exp(-b - z @ w))), np.zeros((4, 4))))


def test_the_chains_persist_and_reach_the_model():
    prior = rj.nn.Prior(KEY, random_rbm(seed=1), num_chains=4000)
    nnx.update(prior, nnx.state(rj.nn.Prior(KEY, RBM, num_chains=1), nnx.Param))
    assert_identical(prior.rbm, RBM)
    for key in jax.random.split(KEY, 30):
        prior.update_chains(key)
    assert_frequencies(prior.chains[...], P)


class Network(nnx.Module):
    def __init__(self, rbm):
        self.prior = rj.nn.Prior(KEY, rbm)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"edges": np.argwhere(np.ones((6, 4)))[1:]}])
def test_an_nnx_optimizer_trains_it_inside_a_network(options):
    rows = clustered_rows(256)
    network = Network(rj.init_rbm(KEY, 6, 4, data=rows, **options))
    optimizer = nnx.Optimizer(
        network, optax.adam(optax.cosine_decay_schedule(0.05, 300)), wrt=nnx.Param
    )

    def loss(network, key):
        network.prior.update_chains(key, num_steps=5)
        return -network.prior.log_prob(rows).mean()

    def likelihood():
        return oracle.log_marginal(network.prior.rbm)[oracle.index(rows)].mean()

    step = nnx.jit(lambda net, optimizer, key: optimizer.update(net, nnx.grad(loss)(net, key)))
    before = likelihood()
    for key in jax.random.split(KEY, 300):
        step(network, optimizer, key)
    assert likelihood() > before + 1
    assert len(jax.tree.leaves(nnx.state(network, nnx.Param))) == 3


def test_bad_input_is_refused():
    with pytest.raises(ValueError, match="num_chains is 0"):
        rj.nn.Prior(KEY, RBM, num_chains=0)
    with pytest.raises(ValueError, match=r"z has shape \(3,\)"):
        rj.nn.Prior(KEY, RBM).log_prob(np.ones(3))
