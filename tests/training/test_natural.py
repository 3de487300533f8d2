"""The natural gradient, against a Fisher matrix that is formed in float64."""

import jax
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from scipy.special import expit

import rbmjax as rj
from tests import oracle
from tests.helpers import KEY, assert_close, random_rbm, rows_from, uneven

RBM = random_rbm()


def solved(slopes, weight, gradient, damping):
    fisher = np.cov(np.asarray(slopes, float).T, aweights=weight, bias=True)
    return np.linalg.solve(fisher + damping * np.eye(len(fisher)), ravel_pytree(gradient)[0])


@pytest.mark.oracle
@pytest.mark.parametrize("is_exact", [False, True])
@pytest.mark.parametrize("scale", [1, 1e-25])
def test_it_solves_the_system_of_the_covariance(is_exact, scale):
    v = oracle.states(4) if is_exact else rows_from(RBM, 200)
    weight = 3 * np.exp(oracle.log_marginal(RBM)) if is_exact else None
    _, b, w = oracle.parameters(RBM)
    h = expit(b + v @ w)
    slopes = np.hstack([v, h, (v[:, :, None] * h[:, None]).reshape(len(v), -1)])
    gradient = jax.tree.map(lambda x: scale * x, uneven(RBM))
    found = rj.natural_gradient(RBM, v, gradient, damping=0.01, sample_weight=weight)
    expected = solved(slopes, weight, uneven(RBM), 0.01)
    assert_close(ravel_pytree(found)[0] / scale, expected, atol=1e-4 * abs(expected).max())


@pytest.mark.parametrize(
    "build",
    [
        lambda: rj.init_rbm(KEY, rj.Gaussian.init(4), rj.Categorical.init(2, 3)),
        lambda: rj.init_rbm(KEY, 40, rj.DReLU.init(8), edges=np.c_[np.arange(9), np.arange(9) % 8]),
        lambda: rj.init_rbm(KEY, rj.Spin.init(3), 6, symmetries=[[0, 1, 2], [1, 2, 0], [2, 0, 1]]),
        lambda: rj.init_conv_rbm(KEY, (3, 3, 1), num_maps=2, filter_shape=(2, 2), pool=2),
    ],
    ids=["gaussian", "edges", "symmetries", "convolution"],
)
def test_any_units_and_couplings_serve_under_jit(build):
    rbm = uneven(build())
    v, gradient = np.random.default_rng(0).random((50, rbm.visible.size)), uneven(rbm, seed=1)
    slopes = jax.jit(jax.vmap(lambda v: ravel_pytree(jax.grad(rj.free_energy)(rbm, v))[0]))(v)
    found = jax.jit(lambda x: rj.natural_gradient(rbm, v, gradient, damping=x))(0.05)
    assert jax.tree.structure(found) == jax.tree.structure(rbm)
    expected = solved(slopes, None, gradient, 0.05)
    assert_close(ravel_pytree(found)[0], expected, atol=1e-4 * abs(expected).max())


def test_no_gradient_gives_no_step():
    zeros = jax.tree.map(np.zeros_like, RBM)
    assert_close(rj.natural_gradient(RBM, np.eye(4), zeros, damping=0.1), zeros, atol=0)


COMPLEX = RBM.replace(weights=1j * RBM.weights)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"damping": 0}, "damping is 0, but must be a number above 0"),
        ({"gradient": random_rbm(4, 2)}, "must have the arrays of rbm"),
        ({"samples": np.eye(3)}, r"samples has shape \(3, 3\)"),
        ({"sample_weight": np.ones(3)}, "one weight a row"),
        ({"gradient": COMPLEX}, "gradient has complex numbers"),
        ({"rbm": COMPLEX}, "rbm has complex numbers"),
    ],
)
def test_bad_input_is_refused(changes, message):
    call = {"rbm": RBM, "samples": np.eye(4), "gradient": RBM, "damping": 0.1}
    with pytest.raises((ValueError, TypeError), match=message):
        rj.natural_gradient(**call | changes)


def test_complex_units_are_refused():
    with pytest.raises(TypeError, match="visible has complex numbers"):
        rj.init_rbm(KEY, rj.Spin(np.zeros(3, np.complex64)), 2)
