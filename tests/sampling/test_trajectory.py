import dataclasses

import jax
import numpy as np
import optax
import pytest

import rbmjax as rj
from tests import oracle
from tests.helpers import KEY, assert_close, assert_frequencies, assert_identical, random_rbm

# Two far clusters, of weights 0.7 and 0.3.
ROWS = np.repeat(np.uint8([[0] * 12, [1] * 12]), [700, 300], axis=0)
ROWS ^= np.random.default_rng(0).random(ROWS.shape) < 0.01
START = rj.init_rbm(KEY, 12, 5, data=ROWS)
TRAINER = rj.pcd(
    optax.adam(optax.cosine_decay_schedule(0.02, 2000)),
    sampler=rj.trajectory_tempering(num_replicas=8),
    num_chains=64,
)


def exact_log_z(rbm):
    return {"log_z": rj.exact_log_partition(rbm)}


@pytest.fixture(scope="module")
def trained():
    options = {"num_steps": 2000, "batch_size": 100, "monitor": exact_log_z, "every": 1}
    return rj.train(KEY, START, ROWS, trainer=TRAINER, **options)


@pytest.mark.slow
@pytest.mark.oracle
@pytest.mark.mostly_runs
def test_training_gives_the_clusters_their_weights_and_each_rung_its_log_z():
    """Over seeds, the share's error is 0.008 and the first rung's 0.04. 64 chains are too few."""
    trainer = dataclasses.replace(TRAINER, num_chains=1024)
    rbm, history = rj.train(KEY, START, ROWS, trainer=trainer, num_steps=2000, batch_size=100)
    share = np.exp(oracle.log_marginal(rbm)) @ (oracle.states(12).mean(axis=1) > 0.5)
    assert share == pytest.approx(0.3, abs=0.02)
    truths = [oracle.log_z(history.ladder.rung(index)) for index in range(8)]
    assert_close(history.ladder.log_z, np.array(truths), atol=0.15)


def test_snapshots_are_kept_in_order_and_still_swap(trained):
    _, history = trained
    steps = history.ladder.steps
    assert (steps[0], steps[-1]) == (0, 2000)
    assert (np.diff(steps) >= 0).all()
    assert len(np.unique(steps)) > 3
    assert not history.ladder.rung(0).weights.any()
    assert history.metrics["sampler/swap_rates"][-100:].mean(axis=0).min() > 0.25


def test_log_z_is_known_all_along_the_run(trained):
    _, history = trained
    # The sampler sees the model before an update, and the monitor after it.
    errors = history.metrics["sampler/log_z"][1:] - history.metrics["log_z"][:-1]
    assert np.ptp(history.metrics["log_z"]) > 3
    assert np.abs(errors[199:].reshape(-1, 200).mean(axis=1)).max() < 0.1


@pytest.mark.slow
def test_the_ladder_samples_both_clusters_from_a_start_in_one(trained):
    rbm, history = trained
    options = {"num_samples": 2000, "num_steps": 200, "start": np.zeros(12)}
    assert rj.sample(KEY, rbm, sampler=rj.gibbs(), **options).mean() < 0.05
    sampler = rj.trajectory_tempering(ladder=history.ladder)
    rows = rj.sample(KEY, rbm, sampler=sampler, **options)
    assert_frequencies(rows, np.exp(oracle.log_marginal(rbm)))


@pytest.mark.slow
def test_log_z_along_the_ladder_knows_its_error(trained):
    rbm, history = trained

    def estimate(key):
        return rj.ladder_log_partition(key, rbm, history.ladder, num_chains=32, num_steps=200)

    runs = jax.vmap(estimate)(jax.random.split(KEY, 60))
    errors = (runs.value - oracle.log_z(rbm)) / runs.stderr
    assert abs(errors.mean()) < 4 / np.sqrt(60)
    assert abs(errors.std() - 1) < 4 / np.sqrt(120)
    assert runs.stderr.max() < 0.1


def test_a_ladder_survives_a_file(trained, tmp_path):
    rj.save(tmp_path / "ladder.safetensors", trained[1].ladder)
    assert_identical(rj.load(tmp_path / "ladder.safetensors"), trained[1].ladder)


@pytest.mark.slow
def test_a_stack_keeps_a_ladder_for_each_trained_layer():
    dbn = rj.init_dbn(KEY, (12, 5, 3), data=ROWS)
    options = {"num_steps": 20, "batch_size": 100, "first_layer": 1}
    dbn, history = rj.greedy_stack(KEY, dbn, ROWS, trainer=TRAINER, **options)
    assert history.ladder[0] is None
    assert_close(history.ladder[1].rung(-1), dbn.layers[1], atol=0.1)


def test_bad_options_are_refused(trained):
    ladder = trained[1].ladder
    with pytest.raises(ValueError, match="num_replicas is 2, but must be at least 3"):
        rj.trajectory_tempering(num_replicas=2)
    with pytest.raises(ValueError, match="leave num_replicas out"):
        rj.trajectory_tempering(ladder=ladder, num_replicas=8)
    with pytest.raises(TypeError, match=r"history\.ladder\[-1\]"):
        rj.trajectory_tempering(ladder=(ladder, ladder))
    with pytest.raises(TypeError, match="another sampler has None"):
        rj.trajectory_tempering(ladder=None)
    with pytest.raises(ValueError, match="this model's own training"):
        rj.sample(KEY, random_rbm(), num_samples=1, sampler=rj.trajectory_tempering(ladder=ladder))


@pytest.mark.slow
def test_a_gap_in_the_ladder_is_mended_with_blends():
    sampler, end = rj.trajectory_tempering(num_replicas=8), random_rbm(12, 5, scale=2)
    state = sampler.init(KEY, START, ROWS[::10])
    keys = jax.random.split(KEY, 600)  # the model jumps to `end` in one step
    state, info = jax.lax.scan(lambda state, key: sampler.step(key, end, state), state, keys)
    assert info["swap_rates"][:50].min() < 0.01
    assert info["swap_rates"][-50:].mean(axis=0).min() > 0.25
    sizes = np.abs(state.ladder.rbms.weights).sum(axis=(1, 2)) / np.abs(end.weights).sum()
    assert ((sizes > 0.1) & (sizes < 0.9)).any()


def test_rungs_lean_until_they_hold_the_models_clusters(trained):
    rbm, history = trained
    lopsided = history.ladder.rung(-2)
    lopsided = lopsided.replace(visible=lopsided.visible.shifted(-0.3))
    sampler = rj.trajectory_tempering(num_replicas=8)
    state = sampler.init(KEY, rbm, ROWS[::10])
    rbms = jax.tree.map(lambda stack, x: stack.at[-2].set(x), history.ladder.rbms, lopsided)
    state = state.replace(ladder=history.ladder.replace(rbms=rbms))
    keys = jax.random.split(KEY, 45)  # before any rung could be moved
    state, _ = jax.lax.scan(lambda state, key: sampler.step(key, rbm, state), state, keys)
    before, after = (
        np.exp(oracle.log_marginal(rung)) @ oracle.states(12).mean(axis=1)
        for rung in (lopsided, state.ladder.rung(-2))
    )
    assert before < 0.05 < 0.15 < after
