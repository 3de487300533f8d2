import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import binom

import rbmjax as rj
from tests.helpers import KEY, assert_close, assert_identical


@pytest.mark.slow
@pytest.mark.parametrize("trials", [2, 50])
def test_the_protocol(trials):
    rj.testing.check_units(KEY, rj.Binomial(jnp.array([0.5, -1.0]), trials))


def test_an_rbm_of_counts_is_a_mixture_of_binomials(tmp_path):
    rbm = rj.RBM(rj.Binomial(jnp.array([-1.0]), 4), rj.Bernoulli.init(1), jnp.ones((1, 1)))
    x, logits = np.arange(5)[:, None], np.array([-1, 0])
    mixture = binom.pmf(x, 4, expit(logits)) @ (1 + np.exp(logits)) ** 4
    found = rj.log_prob(rbm, x, log_z=rj.exact_log_partition(rbm))
    assert_close(found, np.log(mixture / mixture.sum()))
    rj.save(tmp_path / "model", rbm)
    assert_identical(rj.load(tmp_path / "model"), rbm)
    with pytest.raises(ValueError, match="from 0 to their 4 trials"):
        rj.evaluate(KEY, rbm, [[1.5]])
