"""The sweep against enumeration, where 16 bits alone would fail."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import rbmjax as rj
from tests import oracle
from tests.helpers import KEY, assert_frequencies, random_rbm
from tests.kernels.helpers import kernels_in


def with_vast_weights(size):
    """The first unit of each layer shuts out the other layer, and sets all its steps."""
    rbm = random_rbm(5, 4)
    return rbm.replace(weights=rbm.weights.at[0].set(-size).at[:, 0].set(-size))


MODELS = {
    "steps of 0.25": with_vast_weights(2000),
    "steps that lose every other weight": with_vast_weights(1e9),
    "tiny weights": random_rbm(5, 4).replace(weights=jnp.full((5, 4), 1e-30)),
}
each_model = pytest.mark.parametrize("rbm", MODELS.values(), ids=MODELS)


@each_model
def test_chains_follow_the_true_weights(rbm):
    def run(start):
        return rj.sample(KEY, rbm, num_samples=40_000, num_steps=3, start=start)

    assert "chains" in kernels_in(run, jnp.zeros(5))
    assert_frequencies(run(jnp.zeros(5)), np.linalg.matrix_power(oracle.sweep_matrix(rbm), 3)[0])


@each_model
def test_log_z_is_that_of_the_true_weights(rbm):
    estimate = rj.ais(KEY, rbm, num_chains=4000, num_steps=100, data=oracle.states(5))
    assert abs(estimate.value - oracle.log_z(rbm)) < 4 * estimate.stderr < 0.1


@pytest.mark.parametrize("sign", [1, -1], ids=["seldom on", "seldom off"])
def test_a_unit_of_one_in_a_million_comes_at_its_rate(sign):
    """With 16 bits alone it would come 15 times too often, or never."""
    size, count, chance = 2**14, 2**10, 1e-6
    bias = jnp.full(size, sign * np.log(chance / (1 - chance)))
    rbm = rj.RBM(rj.Bernoulli(bias), rj.Bernoulli.init(1), jnp.zeros((size, 1)))
    v, rare = jnp.zeros((count, size)), 0
    for key in jax.random.split(KEY, 8):
        rare += int(jnp.sum(rj.gibbs_step(key, rbm, v) == (sign > 0)))
    assert stats.binomtest(rare, 8 * size * count, chance).pvalue > 1e-3
