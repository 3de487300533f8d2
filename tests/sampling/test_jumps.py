import jax
import numpy as np
import pytest

import rbmjax as rj
from rbmjax.sampling.jumps import jump
from tests import oracle
from tests.helpers import KEY, assert_mean, random_rbm, rows_from


def after_jumps(rbm, v, rows, count):
    def step(v, key):
        return jump(key, rbm, v, rows)[0], None

    def of_group(key, v):  # whose chains share their hidden draws
        return jax.lax.scan(step, v, jax.random.split(key, count))[0]

    groups = np.float32(v).reshape(-1, 8, v.shape[1])
    return np.asarray(jax.jit(jax.vmap(of_group))(jax.random.split(KEY, len(groups)), groups))


@pytest.mark.oracle
def test_jumps_leave_the_model_unchanged_whatever_the_rows():
    rbm = random_rbm(5, 3)
    ends = after_jumps(rbm, rows_from(rbm, 16_000), np.float32([[1] * 5, [1, 0, 0, 0, 0]]), 5)
    assert_mean(ends.mean(axis=1), np.exp(oracle.log_marginal(rbm)) @ oracle.states(5))


@pytest.mark.oracle
def test_jumps_give_far_modes_their_shares_and_not_those_of_the_rows():
    layers = (rj.Bernoulli(np.full(n, x, np.float32)) for n, x in [(10, -8), (8, -9.85)])
    rbm = rj.RBM(*layers, np.full((10, 8), 2, np.float32))
    share = np.exp(oracle.log_marginal(rbm)) @ (oracle.states(10).mean(axis=1) > 0.5)
    assert share > 0.7
    ends = after_jumps(rbm, np.zeros((2400, 10)), np.float32([[0] * 10] * 3 + [[1] * 10]), 40)
    assert_mean((ends.mean(axis=2) > 0.5).mean(axis=1), share)
