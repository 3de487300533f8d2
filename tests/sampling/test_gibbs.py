from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import rbmjax as rj
from tests import oracle
from tests.helpers import KEY, assert_frequencies, assert_identical, random_rbm

RBM = random_rbm()
V = oracle.states(4)
P = np.exp(oracle.log_marginal(RBM))
COUNT = 40_000


def test_one_sweep_in_a_batch_and_under_vmap():
    p = oracle.sweep_matrix(RBM)[5]
    assert_frequencies(rj.gibbs_step(KEY, RBM, np.tile(V[5], (COUNT, 1))), p)
    each = jax.jit(jax.vmap(lambda key: rj.gibbs_step(key, RBM, V[5])))
    assert_frequencies(each(jax.random.split(KEY, COUNT)), p)


def test_a_step_makes_the_stated_number_of_sweeps():
    slow = random_rbm(scale=3, seed=3)
    sampler = rj.gibbs(num_sweeps=2)
    rows = rj.sample(KEY, slow, num_samples=COUNT, num_steps=2, sampler=sampler, start=V[2])
    assert_frequencies(rows, np.linalg.matrix_power(oracle.sweep_matrix(slow), 4)[2])


@pytest.mark.parametrize("dtype", [None, jnp.bfloat16])
@pytest.mark.oracle
def test_samples_follow_the_model(dtype):
    sampler = rj.gibbs(compute_dtype=dtype)
    rows = rj.sample(KEY, RBM, num_samples=COUNT, num_steps=50, sampler=sampler)
    assert rows.dtype == jnp.float32
    assert_frequencies(rows, P)


@pytest.mark.oracle
def test_bfloat16_rounds_the_weights_and_nothing_else():
    rbm = random_rbm(40, 30)
    rounded = rbm.replace(weights=rbm.weights.astype(jnp.bfloat16).astype(jnp.float32))
    options = {"num_samples": 200, "num_steps": 5, "start": np.ones(40)}
    fast = rj.sample(KEY, rbm, sampler=rj.gibbs(compute_dtype=jnp.bfloat16), **options)
    assert_identical(fast, rj.sample(KEY, rounded, **options))
    assert (fast != rj.sample(KEY, rbm, **options)).any()


@pytest.mark.oracle
def test_clamped_chains_follow_the_conditional():
    clamp, start = np.array([True, False, False, True]), np.array([1, 0, 0, 0])
    p = P * (V[:, clamp] == start[clamp]).all(axis=1)
    sampler = rj.gibbs(num_sweeps=10)
    rows = rj.sample(
        KEY, RBM, num_samples=COUNT, num_steps=3, sampler=sampler, start=start, clamp=clamp
    )
    assert_frequencies(rows, p / p.sum())


def test_a_clamped_grey_level_is_not_rounded():
    sampler = rj.gibbs(compute_dtype=jnp.bfloat16)
    state = sampler.init(KEY, RBM, np.full((4, 4), 0.3))
    state, _ = sampler.step(KEY, RBM, state, clamp=np.eye(4, dtype=bool))
    assert (state.v == np.float32(0.3)).tolist() == np.eye(4).tolist()


def test_a_sampler_of_the_users_own():
    class State(NamedTuple):
        v: jax.Array

    class Flip(NamedTuple):
        def init(self, key, rbm, v):
            return State(v)

        def step(self, key, rbm, state, *, clamp=None):
            return State(1 - state.v), {}

    rows = rj.sample(KEY, RBM, num_samples=16, num_steps=3, sampler=Flip(), start=V)
    np.testing.assert_array_equal(rows, 1 - V)


def test_equal_samplers_share_a_compiled_program():
    assert len({rj.gibbs(compute_dtype="bfloat16"), rj.gibbs(compute_dtype=jnp.bfloat16)}) == 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: rj.gibbs(num_sweeps=0), "num_sweeps is 0"),
        (lambda: rj.gibbs(compute_dtype=jnp.int8), "must be a float"),
        (lambda: rj.gibbs_step(KEY, RBM, V, clamp=[True] * 3), r"clamp has shape \(3,\)"),
        (lambda: rj.gibbs_step(KEY, RBM, V, clamp=[2]), "mask of True and False"),
        (lambda: rj.sample(KEY, RBM, num_samples=3, sampler=rj.gibbs), "must be a Sampler"),
        (lambda: rj.sample(KEY, RBM, num_samples=jnp.int32(3)), "must be an int"),
        (lambda: rj.sample(KEY, RBM, num_samples=0), "num_samples is 0"),
        (lambda: rj.sample(KEY, RBM, num_samples=3, start=V), r"start has shape \(16, 4\)"),
        (lambda: rj.sample(KEY, RBM, num_samples=3, clamp=V[3]), "pass start too"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


@pytest.mark.parametrize(
    ("units", "row"),
    [
        (rj.Bernoulli.init(3), [255, 0, 0]),
        (rj.Spin.init(3), [0, 1, 1]),
        (rj.Categorical.init(1, 3), [1, 1, 0]),
        (rj.Gaussian.init(3), [np.inf, 0, 0]),
    ],
)
def test_a_clamped_value_that_the_units_cannot_hold_is_refused(units, row):
    rbm = rj.init_rbm(KEY, units, 2)
    with pytest.raises(ValueError, match="start, where clamped, has"):
        rj.sample(KEY, rbm, num_samples=2, start=row, clamp=True)
    with pytest.raises(ValueError, match="v, where clamped, has"):
        rj.gibbs_step(KEY, rbm, jax.numpy.array(row), clamp=np.ones(3, bool))
