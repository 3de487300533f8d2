"""A narrow `compute_dtype`, or an accelerator's quick product, must never round a state."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest

import rbmjax as rj
from rbmjax.fitting import defaults
from rbmjax.rbm.sweep import sweep_dtype
from tests.helpers import KEY, assert_identical


class Thirds(rj.Bernoulli):
    """A user's units, whose states are 0 and 1/3."""

    @property
    def sites(self):
        return (rj.Sites(self.size, np.array([[0], [1 / 3]])),)

    def energy(self, x):
        return super().energy(3 * x)

    def cgf(self, field):
        return super().cgf(field / 3)

    def mean(self, field):
        return super().mean(field / 3) / 3

    def sample(self, key, field):
        return super().sample(key, field / 3) / 3


COINS, COUNTS = rj.Bernoulli.init(3), rj.Binomial(jnp.array([7.0, 0.0]), trials=999)
AMOUNTS = pd.DataFrame({"amount": np.random.default_rng(0).exponential(size=200)})
LAYERS = {
    "counts": (COUNTS, COINS),
    "hidden counts": (COINS, COUNTS),
    "counts in a part": (rj.Concat((COINS, COUNTS)), COINS),
    "table": (rj.Table.init(AMOUNTS), COINS),
    "user's": (Thirds(jnp.zeros(2)), COINS),
}


def joined(visible, hidden):
    weights = 0.002 * np.random.default_rng(0).normal(size=(visible.size, hidden.size))
    return rj.RBM(visible, hidden, jnp.float32(weights))


def chains(make):
    def run(rbm, v, dtype):
        sampler = make(num_sweeps=2, compute_dtype=dtype)
        return sampler.step(KEY, rbm, sampler.init(KEY, rbm, v))

    return run


def update(rbm, v, dtype):
    trainer = rj.cd(optax.sgd(1.0), sampler=rj.gibbs(compute_dtype=dtype))
    return trainer.step(KEY, trainer.init(KEY, rbm, v), v)[0].rbm


def start(rbm):
    return jax.jit(rbm.visible.sample)(KEY, np.zeros((16, rbm.visible.size), np.float32))


RUNS = {"gibbs": chains(rj.gibbs), "tempering": chains(rj.parallel_tempering), "update": update}


@pytest.mark.oracle
def test_counts_stay_within_their_trials():
    sampler = rj.gibbs(compute_dtype=jnp.bfloat16)
    rows = rj.sample(KEY, joined(COUNTS, COINS), num_samples=500, num_steps=2, sampler=sampler)
    assert rows.max() == 999


@pytest.mark.slow
@pytest.mark.parametrize("run", RUNS)
@pytest.mark.parametrize("name", ["hidden counts", "table", "user's"])
def test_bfloat16_changes_nothing_where_it_would_round_a_state(name, run):
    rbm = joined(*LAYERS[name])
    assert_identical(*(RUNS[run](rbm, start(rbm), dtype) for dtype in (jnp.bfloat16, None)))


@pytest.mark.parametrize("dtype", [None, "bfloat16"])
@pytest.mark.parametrize("run", RUNS)
@pytest.mark.parametrize("name", ["counts in a part", "table"])
def test_an_accelerator_multiplies_such_states_in_full_precision(name, run, dtype):
    rbm = joined(*LAYERS[name])
    rows = jax.ShapeDtypeStruct((16, rbm.visible.size), np.float32)
    traced = jax.jit(lambda v: jax.tree.leaves(RUNS[run](rbm, v, dtype))).trace(rows)
    text = traced.lower(lowering_platforms=("cuda",)).as_text()
    products = re.findall(r"stablehlo.dot_general.*", text)
    assert products and "bf16" not in text
    assert all("[HIGHEST, HIGHEST]" in product for product in products)


@pytest.mark.parametrize(
    ("units", "asked", "used"),
    [
        (rj.Concat((rj.Spin.init(2), rj.Categorical.init(2, 3))), "bfloat16", "bfloat16"),
        (COUNTS.replace(trials=256), "bfloat16", "bfloat16"),
        (COUNTS.replace(trials=257), "bfloat16", "float32"),
        (COUNTS.replace(trials=2048), "float16", "float16"),
        (COUNTS.replace(trials=2049), "float16", "float32"),
    ],
)
def test_a_narrow_type_serves_as_far_as_it_is_exact(units, asked, used):
    assert sweep_dtype(joined(units, COINS), jnp.dtype(asked)) == used


@pytest.mark.parametrize("name", LAYERS)
def test_fit_chooses_no_type_that_would_round(name, monkeypatch):
    monkeypatch.setattr(defaults, "_has_fast_bfloat16", lambda: True)
    monkeypatch.setattr(defaults, "_FEWEST_WEIGHTS_FOR_BFLOAT16", 0)
    assert defaults._fastest_precision(joined(*LAYERS[name])) == "float32"
