"""The programs that a GPU or a TPU would be given. Lowering needs neither."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import rbmjax as rj
from tests.helpers import KEY, clustered_rows, paired, random_dbm, random_dbn, random_rbm, uneven

DATA, RBM, DBN = clustered_rows(40), random_rbm(6, 4), random_dbn((6, 4, 4, 2))
MIXED = paired(rj.Concat((rj.Gaussian.init(3), rj.Categorical.init(1, 3))), rj.Spin.init(4))
QUICK = rj.gibbs(num_sweeps=2, compute_dtype=jnp.bfloat16)
STEPS = {"num_steps": 5, "batch_size": 8}


def trainer(sampler):
    return rj.pcd(optax.adam(0.01), sampler=sampler, penalty=rj.penalties.l2)


MOVES = {
    "train": (RBM, lambda k, m, x: rj.train(k, m, x, trainer=trainer(QUICK), **STEPS)),
    "tempered": (
        MIXED,
        lambda k, m, x: rj.train(k, m, x, trainer=trainer(rj.trajectory_tempering()), **STEPS),
    ),
    "stack": (DBN, lambda k, m, x: rj.greedy_stack(k, m, x, trainer=trainer(None), **STEPS)),
    "sample": (DBN, lambda k, m, x: rj.dbn.sample(k, m, num_samples=4, sampler=QUICK)),
    "swaps": (
        paired(rj.Bernoulli.init(6), rj.DReLU.init(3)),
        lambda k, m, x: rj.sample(k, m, num_samples=4, sampler=rj.parallel_tempering()),
    ),
}
LIKELIHOODS = {
    "ais": (RBM, lambda k, m, x: rj.ais(k, m, data=x)),
    "reverse": (MIXED, lambda k, m, x: rj.reverse_ais(k, m, x, data=x)),
    "exact": (random_rbm(200, 16), lambda k, m, x: rj.exact_log_partition(m)),
    "pseudo": (RBM, lambda k, m, x: rj.pseudo_log_likelihood(m, x)),
    "DBN": (DBN, lambda k, m, x: (rj.dbn.elbo(k, m, x, log_z=0), rj.dbn.exact_log_prob(m, x))),
    "DBM": (
        random_dbm((6, 4, 2)),
        lambda k, m, x: rj.dbm.elbo(k, m, x, log_z=rj.dbm.ais(k, m, data=x).value),
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", MOVES | LIKELIHOODS)
def test_it_lowers_with_no_callback_and_no_float64(name):
    model, function = (MOVES | LIKELIHOODS)[name]
    arguments = jax.random.key_data(KEY), jax.tree.map(np.float32, model), DATA
    flat = jax.jit(lambda *arguments: jax.tree.leaves(function(*arguments)))
    text = jax.export.export(flat, platforms=("cuda", "tpu"))(*arguments).mlir_module()
    assert "callback" not in text and "custom_call" not in text
    assert not re.search(r"[<x]f64>", text)
    products = re.findall(r"stablehlo.dot_general.*", text)
    assert products
    if name in LIKELIHOODS or name == "swaps":
        assert all("precision = [HIGHEST, HIGHEST]" in product for product in products)


@pytest.mark.parametrize("name", ["train", "stack", "sample", "ais"])
def test_a_float32_model_keeps_its_products_in_float32_under_x64(name):
    model, function = (MOVES | LIKELIHOODS)[name]
    with jax.enable_x64():
        text = jax.jit(function).trace(KEY, model, DATA).lower(lowering_platforms=("tpu",))
    assert not re.search(r"dot_general.*f64>", text.as_text())


def conditional_scores():
    crbm = uneven(rj.init_crbm(KEY, 30, 4, 2))
    return rj.score(KEY, crbm, np.tile(DATA, 5), context=np.linspace([0, 1], [1, -1], len(DATA)))


SIZED = {
    "sweeps": lambda: rj.sample(KEY, RBM, num_samples=1, num_steps=13, sampler=rj.gibbs()),
    "log Z": lambda: rj.exact_log_partition(random_rbm(70, 17, scale=0.2)),
    "contexts": conditional_scores,
}


@pytest.mark.slow
@pytest.mark.parametrize("name", SIZED)
def test_an_accelerators_larger_blocks_give_the_same_answer(name, monkeypatch):
    usual = SIZED[name]()
    jax.clear_caches()
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    try:
        np.testing.assert_allclose(SIZED[name](), usual, rtol=1e-5)
    finally:
        jax.clear_caches()
