import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special
from scipy.special import gammaln, logsumexp

import rbmjax as rj
from rbmjax.likelihood import exact
from tests import oracle
from tests.helpers import (
    KEY,
    assert_close,
    assert_frequencies,
    assert_mean,
    paired,
    random_rbm,
    rows_from,
)

RBM = random_rbm(8, 6)
DATA = rows_from(RBM, 500)


@pytest.mark.parametrize("shape", [(1, 1), (3, 9), (9, 3), (11, 12)])
@pytest.mark.oracle
def test_exact_log_z_over_either_layer(shape):
    rbm = random_rbm(*shape)
    assert_close(rj.exact_log_partition(rbm), oracle.log_z(rbm))


def test_exact_log_z_with_huge_weights():
    rbm = random_rbm(scale=300)
    assert_close(rj.exact_log_partition(rbm), oracle.log_z(rbm), atol=1e-3)


@pytest.mark.oracle
def test_exact_log_z_of_a_wide_model_with_a_closed_form():
    rbm = rj.RBM(
        rj.Bernoulli(jnp.full(300, -1.0)),
        rj.Bernoulli(jnp.full(18, -9.0)),
        jnp.full((300, 18), 0.1),
    )
    on = np.arange(19)
    log_ways = gammaln(19) - gammaln(on + 1) - gammaln(19 - on)
    expected = logsumexp(log_ways - 9 * on + 300 * np.logaddexp(0, -1 + 0.1 * on))
    assert_close(rj.exact_log_partition(rbm), expected, atol=2e-4)


@pytest.mark.parametrize("shape", [(31, 31), (3000, 2000)])
def test_an_exact_sum_too_large_is_refused(shape):
    with pytest.raises(ValueError, match=r"too large.*rj\.ais"):
        rj.exact_log_partition(random_rbm(*shape))
    with pytest.raises(ValueError, match=r"too large.*rj\.sample"):
        rj.exact_sample(KEY, random_rbm(*shape), num_samples=1)


@pytest.mark.parametrize("data", [DATA, None], ids=["data", "own chains"])
@pytest.mark.oracle
def test_ais_agrees_with_enumeration(data):
    estimate = rj.ais(KEY, RBM, num_steps=1000, data=data)
    assert abs(estimate.value - oracle.log_z(RBM)) < 4 * estimate.stderr < 0.05
    assert 100 < estimate.ess <= 128


def test_a_short_anneal_is_unbiased_for_z_and_knows_its_error():
    keys = jax.random.split(KEY, 400)
    runs = jax.vmap(lambda key: rj.ais(key, RBM, num_chains=200, num_steps=10, data=DATA))(keys)
    runs = jax.device_get(runs)
    assert_mean(np.exp(runs.value - oracle.log_z(RBM)), 1)
    assert np.sqrt(np.mean(runs.stderr**2)) == pytest.approx(np.std(runs.value), rel=0.15)
    assert_close(runs.ess, 200 / (1 + 199 * runs.stderr**2), atol=0.01)


@pytest.mark.parametrize(
    "likelihood",
    [
        lambda v: rj.log_prob(RBM, v, log_z=0.0),
        lambda v: rj.log_joint(RBM, v, np.ones(6), log_z=0.0),
        lambda v: rj.pseudo_log_likelihood(RBM, v),
        lambda v: rj.reverse_ais(KEY, RBM, v, num_steps=2, data=DATA).value,
    ],
)
def test_a_grey_row_has_no_likelihood(likelihood):
    rows = DATA[:3].astype(np.float32)
    rows[1, 2] = 0.5
    with pytest.raises(ValueError, match=r"0\.5 at row 1, column 2.*needs 0 or 1"):
        likelihood(rows)
    assert np.isnan(jax.jit(likelihood)(rows)).tolist() == [False, True, False]


def test_a_jitted_function_may_close_over_its_rows():
    row = jnp.asarray(DATA[0])
    log_p = jax.jit(lambda rbm: rj.log_prob(rbm, row, log_z=oracle.log_z(RBM)))(RBM)
    assert_close(log_p, oracle.log_marginal(RBM)[oracle.index(DATA[0])])


def test_likelihoods_ask_for_the_highest_precision():
    def scores(rbm, v):
        log_z = rj.ais(KEY, rbm, num_steps=2, data=v).value + rj.exact_log_partition(rbm)
        return rj.log_prob(rbm, v, log_z=log_z), rj.pseudo_log_likelihood(rbm, v)

    lines = jax.jit(scores).lower(RBM, DATA).as_text().splitlines()
    products = [line for line in lines if "dot_general" in line]
    assert products
    assert all("HIGHEST" in line for line in products)


@pytest.mark.oracle
def test_reverse_ais_is_unbiased_for_the_distribution_in_which_ais_ends():
    rbm, v, num_steps = random_rbm(scale=1.5), oracle.states(4), 3
    data = np.concatenate([v, v])  # the means of fair coins, so that the path scales the model
    ends = np.full(16, 1 / 16)
    for t in 1 - np.linspace(1, 0, num_steps + 1)[1:] ** 2:
        ends = ends @ oracle.sweep_matrix(jax.tree.map(lambda x, t=t: t * x, rbm))
    assert np.abs(np.log(ends) - oracle.log_marginal(rbm)).max() > 0.1
    found = rj.reverse_ais(KEY, rbm, v, num_chains=20_000, num_steps=num_steps, data=data)
    np.testing.assert_array_less(np.abs(found.value - np.log(ends)), 4.5 * found.stderr)
    assert found.stderr.max() < 0.02


def test_a_long_reverse_anneal_agrees_with_enumeration():
    rows = DATA[:6].reshape(2, 3, 8)
    found = rj.reverse_ais(KEY, RBM, rows, num_chains=64, num_steps=1000)
    truth = oracle.log_marginal(RBM)[oracle.index(rows)]
    np.testing.assert_array_less(np.abs(found.value - truth), 4.5 * found.stderr)
    assert found.stderr.max() < 0.02


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(4, 7), (7, 4), (11, 12)])
@pytest.mark.oracle
def test_exact_samples_have_the_right_frequencies(shape):
    rbm = random_rbm(*shape, scale=0.7)
    rows = rj.exact_sample(KEY, rbm, num_samples=20_000)
    assert_frequencies(rows, np.exp(oracle.log_marginal(rbm)))


def test_exact_samples_drawn_group_by_group(monkeypatch):
    monkeypatch.setattr(exact, "_MAX_GROUPS", 128)
    rbm = random_rbm(10, 11, scale=0.7)
    rows = rj.exact_sample(KEY, rbm, num_samples=20_000)
    assert_frequencies(rows, np.exp(oracle.log_marginal(rbm)))


def test_thirty_units_are_summed_in_bounded_memory():
    program = jax.jit(rj.exact_log_partition).lower(random_rbm(784, 30)).compile()
    assert program.memory_analysis().temp_size_in_bytes < 50e6


@pytest.mark.slow
@pytest.mark.parametrize(
    ("few", "many", "scale"),
    [
        (rj.Bernoulli.init(17), rj.Bernoulli.init(70), 1),
        (rj.Spin.init(15), rj.Concat((rj.Spin.init(200), rj.Bernoulli.init(61))), 1),
        (rj.Categorical.init(7, 5), rj.Bernoulli.init(110), 2),
        (rj.Bernoulli.init(17), rj.Bernoulli.init(70), 40),  # a product would overflow
    ],
    ids=["coins", "spins", "categories", "large weights"],
)
@pytest.mark.oracle
def test_a_large_exact_sum_and_its_gradient_match_float64(few, many, scale):
    rbm = jax.tree.map(lambda x: scale * x, paired(many, few))
    (run,) = few.sites
    digits = np.indices([len(run.values)] * run.number).reshape(run.number, -1).T
    h = run.values[digits].reshape(len(digits), -1).astype(np.float64)
    parts = getattr(rbm.visible, "parts", [rbm.visible])
    field = h @ np.float64(rbm.weights).T + np.concatenate([part.bias for part in parts])
    low = np.concatenate([np.full(x.size, x.sites[0].values[0, 0]) for x in parts])
    log_f = h @ rbm.hidden.bias.ravel() + np.logaddexp(low * field, field).sum(axis=1)

    log_z, gradient = jax.value_and_grad(rj.exact_log_partition)(rbm)
    assert log_z == pytest.approx(scipy.special.logsumexp(log_f), rel=1e-6)
    assert_close(gradient.hidden.bias.ravel(), scipy.special.softmax(log_f) @ h, atol=1e-3)


@pytest.mark.slow
def test_a_large_exact_sum_has_sound_second_derivatives_and_batches():
    rbm = random_rbm(14, 512, scale=0.01)
    rbm = rbm.replace(weights=rbm.weights.at[:8].set(1.2))  # near the limit of a product
    rbm = rbm.replace(hidden=rj.Bernoulli(-rbm.weights.sum(axis=0) / 2))
    rbm = rbm.replace(visible=rj.Bernoulli(-rbm.weights.sum(axis=1) / 2))
    v = np.indices([2] * 14).reshape(14, -1).T.astype(np.float64)
    field = v @ np.float64(rbm.weights) + np.asarray(rbm.hidden.bias)
    log_f = v @ np.asarray(rbm.visible.bias) + np.logaddexp(0, field).sum(axis=1)
    p, h = scipy.special.softmax(log_f), scipy.special.expit(field[:, 0])

    def log_z(first_bias):
        hidden = rj.Bernoulli(rbm.hidden.bias.at[0].set(first_bias))
        return rj.exact_log_partition(rbm.replace(hidden=hidden))

    assert_close(jax.hessian(log_z)(rbm.hidden.bias[0]), p @ h * (1 - p @ h), atol=1e-3)
    assert_close(jax.vmap(log_z)(rbm.hidden.bias[:1]), scipy.special.logsumexp(log_f)[None], 2e-3)
