import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy.special import logsumexp

import rbmjax as rj
from rbmjax.units.parts import log_conditional
from tests import oracle
from tests.helpers import (
    KEY,
    assert_close,
    assert_frequencies,
    assert_identical,
    random_rbm,
    stacked,
)

RBM, OTHER = random_rbm(), random_rbm(seed=1)
V, H = oracle.states(4), oracle.states(3)


def pseudo_truth(rbm):
    log_p = oracle.log_marginal(rbm)
    flipped = [log_p[np.arange(16) ^ 1 << site] for site in range(4)]
    return sum(log_p - np.logaddexp(log_p, other) for other in flipped)


def with_log_z(function):
    return lambda rbm: function(rbm, rj.exact_log_partition(rbm))


# Each function of the model, over all states, beside its value by enumeration.
FUNCTIONS = {
    "energy": (lambda rbm: rj.energy(rbm, V[:, None], H), oracle.energies),
    "free_energy": (
        lambda rbm: rj.free_energy(rbm, V),
        lambda rbm: -logsumexp(-oracle.energies(rbm), axis=1),
    ),
    "hidden_mean": (
        lambda rbm: rj.hidden_mean(rbm, V),
        lambda rbm: np.exp(oracle.log_hidden_given_visible(rbm)) @ H,
    ),
    "visible_mean": (
        lambda rbm: rj.visible_mean(rbm, H),
        lambda rbm: np.exp(oracle.log_visible_given_hidden(rbm)).T @ V,
    ),
    "log_z": (rj.exact_log_partition, oracle.log_z),
    "joint": (
        with_log_z(lambda rbm, log_z: rj.log_joint(rbm, V[:, None], H, log_z=log_z)),
        oracle.log_joint,
    ),
    "visible_marginal": (
        with_log_z(lambda rbm, log_z: rj.log_prob(rbm, V, log_z=log_z)),
        oracle.log_marginal,
    ),
    "hidden_marginal": (
        with_log_z(lambda rbm, log_z: rj.log_prob(rj.transpose(rbm), H, log_z=log_z)),
        lambda rbm: logsumexp(oracle.log_joint(rbm), axis=0),
    ),
    "pseudo_likelihood": (lambda rbm: rj.pseudo_log_likelihood(rbm, V), pseudo_truth),
}


@pytest.mark.parametrize(("function", "truth"), FUNCTIONS.values(), ids=FUNCTIONS)
class TestAgainstEnumeration:
    def test_called_and_under_jit_and_vmap(self, function, truth):
        assert_close(function(RBM), truth(RBM))
        both = jax.jit(jax.vmap(function))(stacked(RBM, OTHER))
        assert_close(both, np.stack([truth(RBM), truth(OTHER)]))

    def test_value_and_gradient_in_float64(self, function, truth):
        with jax.enable_x64():
            rbm, direction = (random_rbm(seed=seed, dtype=np.float64) for seed in (0, 1))
            mix = np.random.default_rng(0).normal(size=np.shape(truth(rbm)))

            def moved(step):
                return np.sum(mix * truth(jax.tree.map(lambda x, d: x + step * d, rbm, direction)))

            value, gradient = jax.jit(jax.value_and_grad(lambda m: jnp.sum(mix * function(m))))(rbm)
            slope = sum(jax.tree.leaves(jax.tree.map(jnp.vdot, gradient, direction)))
            assert_close(value, moved(0), atol=1e-11)
            assert_close(slope, (moved(1e-5) - moved(-1e-5)) / 2e-5, atol=1e-6)


def test_conditional_draws_in_a_batch_and_under_vmap():
    up = np.exp(oracle.log_hidden_given_visible(RBM))[5]
    down = np.exp(oracle.log_visible_given_hidden(RBM))[:, 6]
    keys = jax.random.split(KEY, 20_000)
    for draw, given, p in [(rj.sample_hidden, V[5], up), (rj.sample_visible, H[6], down)]:
        assert_frequencies(draw(KEY, RBM, np.tile(given, (20_000, 1))), p)
        assert_frequencies(jax.jit(jax.vmap(draw, (0, None, None)))(keys, RBM, given), p)


def test_energies_of_large_broadcast_arrays():
    """jaxlib 0.10.2, which the requirements exclude, gets such sums wrong past row 32,768."""
    rbm, rng = random_rbm(), np.random.default_rng(0)
    v, h = np.float32(rng.random((40, 4)) < 0.5), np.float32(rng.random((2000, 40, 3)) < 0.5)
    places = oracle.index(v), oracle.index(h)
    assert_close(rj.energy(rbm, v, h), oracle.energies(rbm)[places])
    found = jax.jit(log_conditional)(rbm.visible, v, h @ rbm.weights.T)
    assert_close(found, oracle.log_visible_given_hidden(rbm)[places])


def test_typed_and_legacy_keys_draw_alike():
    legacy = rj.sample_hidden(jax.random.PRNGKey(0), RBM, V)
    assert_identical(legacy, rj.sample_hidden(KEY, RBM, V))


@pytest.mark.parametrize("convert", [np.bool_, np.uint8, np.int64, np.ndarray.tolist, pd.DataFrame])
def test_rows_of_any_type_under_strict_promotion(convert):
    with jax.numpy_dtype_promotion("strict"):
        result = rj.free_energy(RBM, convert(V))
    assert result.dtype == jnp.float32
    assert_identical(result, rj.free_energy(RBM, V))


def test_init_starts_near_the_independent_model_of_the_data():
    data = np.random.default_rng(0).random((4000, 4)) < [0, 0.2, 0.7, 1]
    rbm = rj.init_rbm(KEY, 4, 3, data=data)
    assert_close(np.exp(oracle.log_marginal(rbm)) @ V, data.mean(axis=0), atol=0.01)
    assert_close(jax.jit(lambda data: rj.init_rbm(KEY, 4, 3, data=data))(data), rbm)
    weighted = rj.init_rbm(KEY, 4, 3, data=data, sample_weight=data[:, 1].tolist())
    assert_close(weighted, rj.init_rbm(KEY, 4, 3, data=data[data[:, 1]]))


def test_init_follows_the_type_of_the_units():
    with jax.enable_x64():
        assert rj.init_rbm(KEY, 4, 3, data=V).weights.dtype == jnp.float32
        rbm = rj.init_rbm(KEY, rj.Bernoulli.init(4, dtype=jnp.float64), 3, data=V)
        assert {leaf.dtype.name for leaf in jax.tree.leaves(rbm)} == {"float64"}
        assert rj.init_dbn(KEY, (rbm.visible, 3, 2)).layers[1].weights.dtype == jnp.float64


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: rj.free_energy(RBM, H), r"v has shape \(8, 3\).*expected \(\.\.\., 4\)"),
        (lambda: rj.energy(RBM, V, V), r"h has shape \(16, 4\).*expected \(\.\.\., 3\)"),
        (lambda: rj.free_energy(RBM.replace(weights=RBM.weights.T), V), r"weights.*\(4, 3\)"),
        (
            lambda: rj.free_energy(RBM.replace(weights=np.ones((4, 3), int)), V),
            "int.*must be float32",
        ),
        (lambda: rj.free_energy(random_rbm(dtype=jnp.bfloat16), V), "bfloat16, but all must be"),
        (lambda: rj.free_energy(RBM.replace(hidden=rj.Bernoulli([0.0] * 3)), V), "type list"),
        (lambda: rj.free_energy(RBM.replace(hidden=rj.Bernoulli(H[:1])), V), "Reshape it"),
        (lambda: rj.free_energy(RBM.replace(hidden=jnp.zeros(3)), V), "rj.Bernoulli"),
        (lambda: rj.free_energy(rj.DBN((RBM,)), V), "is a DBN, but must be an RBM"),
        (lambda: rj.init_rbm(KEY, 4, 0), "hidden is 0, but must be at least 1"),
        (lambda: rj.init_rbm(KEY, 4.0, 3), "visible is 4.0, but must be an int"),
        (lambda: rj.init_rbm(KEY, 4, 3, data=255 * V), "divide grey levels"),
        (lambda: rj.init_rbm(KEY, 4, 3, sample_weight=[1]), "pass data too"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
