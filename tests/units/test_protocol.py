"""A unit type from outside the library goes through every algorithm."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import struct
from scipy.special import logsumexp

import rbmjax as rj
from tests.helpers import KEY, assert_close, assert_identical


@rj.register_units
class Levels(rj.UnitsBase):
    """Units that take one of a few evenly spaced values."""

    slope: jax.Array
    values: tuple = struct.field(pytree_node=False, default=(0, 1, 2))
    support_advice = "Use 0, 1 or 2."

    @property
    def size(self):
        return self.slope.shape[-1]

    @property
    def sites(self):
        return (rj.Sites(self.size, np.array(self.values)[:, None]),)

    def logits(self, field):
        return (self.slope + field)[..., None] * np.float32(self.values)

    def energy(self, x):
        return -jnp.sum(self.slope * x, axis=-1)

    def cgf(self, field):
        return jax.nn.logsumexp(self.logits(field), axis=-1).sum(axis=-1)

    def mean(self, field):
        return jax.nn.softmax(self.logits(field)) @ np.float32(self.values)

    def sample(self, key, field):
        return jnp.float32(self.values)[jax.random.categorical(key, self.logits(field))]

    def matched(self, moments):
        return self.replace(slope=1.5 * (moments.mean - 1))

    def shifted(self, field):
        return self.replace(slope=self.slope + field)

    def blended(self, other, t):
        return self.shifted(t * (other.slope - self.slope))

    def supports(self, x, *, means=False):
        return (x >= 0) & (x <= 2) & (means | (x % 1 == 0))


RNG = np.random.default_rng(0)
A, B, W = (RNG.normal(size=shape).astype(np.float32) / 2 for shape in (2, 4, (2, 4)))
RBM = rj.RBM(Levels(A), rj.Bernoulli(B), W)
V = np.array(list(itertools.product(range(3), repeat=2)))
LOG_F = V @ A + np.logaddexp(0, B + V @ W).sum(axis=1)


def test_exact_log_z_ais_and_pseudo_likelihood():
    assert_close(rj.exact_log_partition(RBM), logsumexp(LOG_F))
    estimate = rj.ais(KEY, RBM, num_steps=200, data=V)
    assert abs(estimate.value - logsumexp(LOG_F)) < 4 * estimate.stderr
    table = LOG_F.reshape(3, 3)
    expected = sum(table - logsumexp(table, axis, keepdims=True) for axis in (0, 1))
    assert_close(rj.pseudo_log_likelihood(RBM, V), expected.ravel())


@pytest.mark.slow
def test_fit_and_evaluate():
    data = np.repeat([[0, 2], [2, 0]], 50, axis=0)
    rbm, _ = rj.fit(KEY, rj.init_rbm(KEY, Levels(jnp.zeros(2)), 4, data=data), data, num_steps=1000)
    assert rj.evaluate(KEY, rbm, data).log_likelihood > -1.5  # independent units: -2 log 3
    with pytest.raises(ValueError, match="Use 0, 1 or 2"):
        rj.evaluate(KEY, rbm, data + 1)


def test_model_file(tmp_path):
    rbm = RBM.replace(visible=Levels(A, (1, 2, 3)))
    rj.save(tmp_path / "model", rbm)
    assert_identical(rj.load(tmp_path / "model"), rbm)


class Poisson(rj.UnitsBase):
    log_rate: jax.Array
    sites, support_advice = None, "Use counts."

    @property
    def size(self):
        return len(self.log_rate)

    def energy(self, x):
        return jnp.sum(jax.scipy.special.gammaln(x + 1.0) - self.log_rate * x, axis=-1)

    def cgf(self, field):
        return self.mean(field).sum(axis=-1)

    def mean(self, field):
        return jnp.exp(self.log_rate + field)

    def sample(self, key, field):
        return jax.random.poisson(key, self.mean(field)).astype(field.dtype)

    def matched(self, moments):
        return self.replace(log_rate=jnp.log(moments.mean))

    def shifted(self, field):
        return self.replace(log_rate=self.log_rate + field)

    def blended(self, other, t):
        return self.shifted(t * (other.log_rate - self.log_rate))

    def supports(self, x, *, means=False):
        return (x >= 0) & (means | (x % 1 == 0))


@pytest.mark.slow
def test_counts_need_be_finite_only_where_their_mean_can_be():
    class Careless(Poisson):
        def mean(self, field):
            return jnp.exp(10 * (self.log_rate + field)) ** 0.1

    rj.testing.check_units(KEY, Poisson(jnp.array([0.5, 1.0, -0.5])))
    with pytest.raises(AssertionError, match="must be finite"):
        rj.testing.check_units(KEY, Careless(jnp.array([0.5, 1.0, -0.5])))
