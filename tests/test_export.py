"""Programs from `jax.export` that take any number of rows."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import rbmjax as rj
from rbmjax.units.piecewise import Piecewise
from tests.helpers import KEY, assert_close, labelled, paired, random_dbm, random_dbn, random_rbm

MIXED = rj.Concat(
    (
        rj.Gaussian.init(2),
        rj.DReLU.init(1),
        rj.Categorical.init(2, 3),
        rj.Binomial.init(1, trials=5),
        Piecewise(jnp.zeros((1, 3)), jnp.zeros((1, 7))),
    )
)
RBMS = {
    "wide": lambda: random_rbm(40, 36, scale=0.3),  # enough for a kernel
    "mixed": lambda: paired(MIXED, rj.Spin.init(3)),
    "convolution": lambda: rj.init_conv_rbm(
        KEY, (6, 6, 1), num_maps=2, filter_shape=(3, 3), pool=2
    ),
}


def steps(sampler, rbm, v):
    return sampler.step(KEY, rbm, sampler.init(KEY, rbm, v))[0].v


def there_and_back(rbm, v):
    h = rj.sample_hidden(KEY, rbm, v)
    return rj.sample_visible(KEY, rbm, h), rj.visible_mean(rbm, h), rj.energy(rbm, v, h)


OF_AN_RBM = {
    "means": lambda m, v: (rj.hidden_mean(m, v), rj.free_energy(m, v), rj.log_prob(m, v, log_z=0)),
    "draws": there_and_back,
    "vmap": jax.vmap(rj.hidden_mean, (None, 0)),
}
MODELS = RBMS | {
    "small": random_rbm,
    "DBN": lambda: random_dbn((40, 36, 3), scale=0.3),
    "small DBN": lambda: random_dbn((4, 3, 2)),
    "labelled DBN": lambda: labelled(random_dbn((4, 3, 2))),
    "DBM": lambda: random_dbm((4, 3, 2)),
    "CRBM": lambda: rj.init_crbm(KEY, 4, 3, 4),
}
CASES = {(model, name): OF_AN_RBM[name] for model in RBMS for name in OF_AN_RBM} | {
    ("wide", "gibbs_step"): lambda m, v: rj.gibbs_step(KEY, m, v, clamp=np.arange(40) < 3),
    ("wide", "gibbs"): lambda m, v: steps(rj.gibbs(num_sweeps=3), m, v),
    ("wide", "tempering"): lambda m, v: steps(rj.parallel_tempering(num_replicas=2), m, v),
    ("convolution", "pooled_maps"): lambda m, v: rj.pooled_maps(m, rj.hidden_mean(m, v)),
    ("convolution", "gradient"): jax.grad(lambda m, v: rj.free_energy(m, v).sum(), argnums=1),
    ("small", "pseudo"): rj.pseudo_log_likelihood,
    ("small", "mutations"): rj.mutation_effects,
    ("DBN", "network"): lambda m, v: rj.nn.autoencoder(m)(v),
    ("DBM", "exact"): rj.dbm.exact_log_prob,
    ("DBN", "passes"): lambda m, v: rj.dbn.decode(m, rj.dbn.encode(m, v)),
    ("small DBN", "elbo"): lambda m, v: rj.dbn.elbo(KEY, m, v, log_z=0),
    ("small DBN", "log_prob"): lambda m, v: rj.dbn.log_prob(KEY, m, v, log_z=0),
    ("labelled DBN", "labels"): rj.dbn.label_log_prob,
    ("DBM", "mean_field"): rj.dbm.mean_field,
    ("DBM", "elbo"): lambda m, v: rj.dbm.elbo(KEY, m, v, log_z=0),
    ("DBM", "gibbs_step"): lambda m, v: rj.dbm.energy(
        m, rj.dbm.gibbs_step(KEY, m, (v, v[:, :3], v[:, :2]))
    ),
    ("CRBM", "given"): jax.vmap(lambda m, v: rj.free_energy(rj.crbm.given(m, v), v), (None, 0)),
}
QUICK = [("wide", "means"), ("wide", "gibbs_step"), ("DBN", "passes")]


@pytest.mark.parametrize(
    ("kind", "name"),
    [pytest.param(*case, marks=[pytest.mark.slow] * (case not in QUICK)) for case in CASES],
)
def test_a_symbolic_batch_gives_what_a_fixed_one_does(kind, name):
    model = MODELS[kind]()
    function = jax.jit(lambda v: jax.tree.leaves(CASES[kind, name](model, v)))
    size = model.visible.size
    like = jax.ShapeDtypeStruct(jax.export.symbolic_shape(f"rows, {size}"), np.float32)
    exported = jax.export.export(function)(like)
    rows = jax.jit(model.visible.sample)(KEY, np.zeros((5, size), np.float32))
    assert_close(exported.call(rows), function(rows))
