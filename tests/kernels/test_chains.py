import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import rbmjax as rj
from rbmjax.likelihood.ais import anneal
from rbmjax.rbm.sweep import Conditionals, sweeps
from rbmjax.sampling.chains import random_start
from rbmjax.sampling.gibbs import take_steps
from rbmjax.sampling.path import AnnealingPath, hot_end
from rbmjax.units.piecewise import Piecewise
from tests.helpers import KEY, paired, random_dbm, random_rbm
from tests.kernels.helpers import assert_same_chains, by_xla, kernels_in

MIXED = rj.Concat(
    (
        rj.Spin.init(3),
        rj.Concat((rj.Categorical.init(9, 5), rj.Bernoulli.init(17))),
        rj.Spin.init(1),
    )
)
BINS = np.zeros((9, 7), np.float32), np.zeros((9, 15), np.float32)
LAYERS = {
    "one each": (rj.Bernoulli.init(1), rj.Bernoulli.init(1)),
    "binary": (rj.Bernoulli.init(193), rj.Bernoulli.init(65)),
    "spins": (rj.Spin.init(64), rj.Spin.init(1031)),
    "categorical": (rj.Categorical.init(17, 21), rj.Categorical.init(33, 2)),
    "pooling": (rj.MaxPooling.init(19, 3), rj.MaxPooling.init(5, 1)),
    "mixed": (MIXED, rj.Concat((rj.Categorical.init(2, 1), rj.Bernoulli.init(31)))),
    "piecewise": (rj.Concat((rj.Spin.init(3), Piecewise(*BINS))), rj.Bernoulli.init(21)),
}
GIBBS = rj.gibbs()
each_pair = pytest.mark.parametrize("layers", LAYERS.values(), ids=LAYERS)


def assert_both_paths_agree(run, *arguments):
    assert "chains" in kernels_in(run, *arguments)
    assert not by_xla(kernels_in, run, *arguments)
    assert_same_chains(jax.jit(run)(*arguments), by_xla(jax.jit(run), *arguments))


@each_pair
def test_sweeps_are_the_definitions_draw_for_draw(layers):
    assert_both_paths_agree(
        lambda rbm: rj.sample(KEY, rbm, sampler=GIBBS, num_samples=67, num_steps=35),
        paired(*layers),
    )


@each_pair
def test_annealing_gives_the_definitions_chains_and_weights(layers):
    @jax.jit
    def run(rbm):
        path, v = AnnealingPath(*hot_end(rbm), rbm), random_start(KEY, rbm, 33)
        return anneal(jax.random.key(1), path, v, jnp.linspace(1, 0.1, 36))

    rbm = paired(*layers)
    (v, log_weights), (expected_v, expected) = run(rbm), by_xla(run, rbm)
    assert "chains" in kernels_in(run, rbm)
    assert_same_chains(v, expected_v)
    # The definition rounds two log f in each of 35 steps.
    error = 2**-23 * np.sqrt(70) * abs(rj.free_energy(rbm, v)).max() + 1e-6
    assert np.count_nonzero(abs(log_weights - expected) > 4 * error) <= 2


@pytest.mark.parametrize("kind", [rj.Categorical, rj.MaxPooling])
def test_annealing_weighs_held_cells_that_break_a_found_rule(kind):
    found = kind.init(2, 3).replace(_is_lenient=True)
    rbm = paired(rj.Concat((found, rj.Bernoulli.init(40))), rj.Bernoulli.init(40))
    clamp = np.arange(46) < 6
    v = jnp.zeros((33, 46)).at[:, 1:5].set(1)  # two 1s in each site

    @jax.jit
    def run(rbm):
        path = AnnealingPath(*hot_end(rbm), rbm)
        path = path.replace(visible=path.visible.shifted(jnp.full(46, -2)))
        return anneal(KEY, path, v, jnp.linspace(0, 1, 36), clamp)[1]

    assert "chains" in kernels_in(run, rbm)
    assert np.median(abs(run(rbm) - by_xla(run, rbm))) < 1e-3


@pytest.mark.parametrize("mask_shape", [(70,), (33, 70), (33, 1)])
def test_clamped_cells_may_hold_grey_levels(mask_shape):
    rng = np.random.default_rng(0)
    start, clamp = np.float32(rng.random((33, 70))), rng.random(mask_shape) < 0.4
    assert_both_paths_agree(
        lambda rbm: rj.sample(
            KEY, rbm, sampler=GIBBS, num_samples=33, num_steps=5, start=start, clamp=clamp
        ),
        random_rbm(70, 19),
    )


@pytest.mark.parametrize(
    "sampler",
    [
        rj.gibbs(num_sweeps=3, compute_dtype=jnp.bfloat16),
        rj.gibbs(num_sweeps=40),
        rj.parallel_tempering(num_replicas=3),
        rj.parallel_tempering(num_replicas=3, num_sweeps=3),
        rj.trajectory_tempering(num_replicas=3, num_sweeps=2),
    ],
    ids=["bfloat16", "long steps", "tempering", "three sweeps", "trajectory"],
)
def test_every_sampler_uses_the_kernel(sampler):
    assert_both_paths_agree(
        lambda rbm: rj.sample(KEY, rbm, num_samples=32, num_steps=4, sampler=sampler),
        random_rbm(70, 19),
    )


def test_a_dbm_and_its_masked_weights_use_the_kernel():
    assert_both_paths_agree(
        lambda dbm: rj.dbm.sample(KEY, dbm, sampler=GIBBS, num_samples=32, num_steps=4),
        random_dbm((9, 7, 5, 3)),
    )
    mask = np.random.default_rng(0).random((20, 9)) < 0.5
    masked = jax.tree.map(lambda x: x + 1, rj.init_rbm(KEY, 20, 9, mask=mask))
    assert_both_paths_agree(
        lambda rbm: rj.sample(KEY, rbm, sampler=GIBBS, num_samples=32, num_steps=4), masked
    )


def test_nested_vmaps_give_what_a_loop_does():
    def run(key, rbm):
        return rj.sample(key, rbm, sampler=GIBBS, num_samples=5, num_steps=7)

    keys, rbms = jax.random.split(KEY, 3), [random_rbm(40, 9, seed=seed) for seed in range(2)]
    stacked = jax.tree.map(lambda *x: jnp.stack(x), *rbms)
    mapped = jax.vmap(jax.vmap(run, (None, 0)), (0, None))
    assert "chains" in kernels_in(mapped, keys, stacked)
    np.testing.assert_array_equal(mapped(keys, stacked), [[run(k, x) for x in rbms] for k in keys])


def test_an_estimate_of_log_z_has_the_definitions_gradient():
    rbm, data = random_rbm(6, 5), jnp.eye(6)
    slope = jax.jit(jax.grad(lambda rbm: rj.ais(KEY, rbm, num_steps=9, data=data).value))
    np.testing.assert_allclose(slope(rbm).weights, by_xla(slope, rbm).weights, atol=1e-5)
    assert abs(slope(rbm).weights).min() > 0.01


@each_pair
def test_a_diverged_model_gives_no_samples(layers):
    rbm = paired(*layers)
    start, rbm = random_start(KEY, rbm, 16), rbm.replace(weights=jnp.asarray(rbm.weights))
    rbm = rbm.replace(weights=rbm.weights.at[-1, -1].set(np.nan))
    assert np.isnan(
        rj.sample(KEY, rbm, sampler=GIBBS, num_samples=16, num_steps=2, start=start)
    ).all()


@pytest.mark.parametrize(("shift", "is_nan"), [(75, False), (np.nan, True)])
def test_the_masses_of_pieces_may_be_vast_or_diverged(shift, is_nan):
    def run(rbm):
        return rj.sample(KEY, rbm, num_samples=32, num_steps=2, start=np.zeros(63))

    rbm = paired(Piecewise(*BINS), rj.Bernoulli.init(4))
    rbm = rbm.replace(visible=rbm.visible.replace(log_mass=rbm.visible.log_mass + shift))
    assert_both_paths_agree(run, rbm)
    assert np.isnan(run(rbm)).all() == is_nan


def test_too_few_masses_never_reach_the_kernel():
    with pytest.raises(ValueError, match=r"log_mass has shape \(9, 7\)"):
        rj.init_rbm(KEY, Piecewise(BINS[0], BINS[0]), 2)


def test_a_vast_weight_leaves_the_small_ones_their_say():
    rbm = random_rbm(40, 40, scale=0.2)
    biases = (x.bias.at[8:].set(20) for x in (rbm.visible, rbm.hidden))
    rbm = rj.RBM(*map(rj.Bernoulli, biases), rbm.weights.at[np.diag_indices(4)].set(-1e9))
    assert_both_paths_agree(
        lambda rbm: rj.sample(KEY, rbm, sampler=GIBBS, num_samples=64, num_steps=20), rbm
    )


def coarsely_rounded(rbm):
    """A weight that never counts, as its units are never on, sets each column's step to 0.05."""
    weights = jnp.asarray(rbm.weights).at[0].set(-400).at[:, 0].set(-400)
    first = (np.arange(x.size) == 0 for x in (rbm.visible, rbm.hidden))
    layers = (
        x.shifted(-1e3 * is_first)
        for x, is_first in zip((rbm.visible, rbm.hidden), first, strict=True)
    )
    return rj.RBM(*layers, weights)


@pytest.mark.parametrize("name", ["binary", "categorical", "pooling", "piecewise"])
def test_coarse_steps_change_no_draw(name):
    visible, hidden = (rj.Concat((rj.Bernoulli.init(1), x)) for x in LAYERS[name])
    assert_both_paths_agree(
        lambda rbm: rj.sample(KEY, rbm, sampler=GIBBS, num_samples=64, num_steps=3),
        coarsely_rounded(paired(visible, hidden)),
    )


def test_rounding_errors_do_not_add_up_over_equal_weights():
    """To the nearest step, each of the 2,000 would be out by 0.4 steps, and their sum by 2 nats."""
    weights = jnp.full((2001, 64), 1.4 * 20 / 8190).at[0].set(20)
    biases = jnp.full(2001, 30.0).at[0].set(-2000), -weights[1:].sum(axis=0)
    assert_both_paths_agree(
        lambda rbm: sweeps(
            jax.random.split(KEY, (2, 2)), rbm, jnp.ones((64, 2065)).at[:, 0].set(0), None
        ),
        Conditionals(
            rj.Bernoulli(jnp.append(biases[0], jnp.full(64, -4.0))),
            rj.Bernoulli(biases[1] - 4),
            jnp.vstack([weights, 8 * jnp.eye(64)]),
        ),
    )


def test_long_runs_go_in_blocks_that_change_no_key(monkeypatch):
    rbm, sampler = random_rbm(20, 9), rj.gibbs(num_sweeps=2)
    keys, state = jax.random.split(KEY, 7), sampler.init(KEY, rbm, jnp.zeros((32, 20)))
    monkeypatch.setattr("rbmjax.sampling.gibbs._SWEEPS_AT_ONCE", 6)
    found = jax.jit(lambda: take_steps(sampler, keys, rbm, state, None))()
    for key in keys:
        state, _ = sampler.step(key, rbm, state)
    assert_same_chains(found.v, state.v)


def test_weights_of_the_wrong_shape_never_reach_the_kernel():
    rbm, sampler = random_rbm(40, 30), rj.gibbs(num_sweeps=2)
    state = sampler.init(KEY, rbm, jnp.zeros((32, 40)))
    with pytest.raises(TypeError, match="shape"):
        sampler.step(KEY, rbm.replace(weights=rbm.weights.T), state)


def test_an_update_is_the_definitions():
    rbm, trainer = random_rbm(150, 120, scale=0.1), rj.pcd(optax.sgd(1.0), num_chains=40)
    batch = np.random.default_rng(0).random((40, 150)) < np.linspace(0, 1, 150)
    state = trainer.init(KEY, rbm, batch)
    assert kernels_in(trainer.step, KEY, state, batch) == {"product", "chains"}
    found, expected = trainer.step(KEY, state, batch), by_xla(trainer.step, KEY, state, batch)
    for x, y in zip(*map(jax.tree.leaves, (found[0].rbm, expected[0].rbm)), strict=True):
        np.testing.assert_allclose(x, y, atol=1e-5)


@pytest.mark.slow
def test_fields_do_not_drift_over_a_million_sweeps():
    """Chains with the same draws meet, so the ends depend on the last few keys and on any drift."""
    rbm = random_rbm(16, 16, scale=0.3)
    # Units that are always on make the changes the shorter sum, and the fields large and coarse.
    biases = (x.bias.at[8:].set(1e5).at[:8].add(-8 * 256) for x in (rbm.visible, rbm.hidden))
    weights = rbm.weights.at[8:, :8].set(256).at[:8, 8:].set(256)
    conditionals = Conditionals(*map(rj.Bernoulli, biases), weights)
    keys, start = jax.random.split(KEY, (1_000_000, 2)), jnp.ones((32, 16))
    run = jax.jit(lambda keys: sweeps(keys, conditionals, start, None))
    assert_same_chains(run(keys), by_xla(run, keys[-200:]))
