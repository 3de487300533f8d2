"""Convolutional models against a twin that loops build from the definition, and enumerate."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.special import logsumexp, softmax

import rbmjax as rj
from rbmjax import couplings
from rbmjax.nn import nnx
from rbmjax.training.centering import Offsets, apply_steps
from rbmjax.training.phases import _free_energy_gradient
from rbmjax.units.parts import shared_mean
from tests import oracle
from tests.helpers import (
    KEY,
    assert_close,
    assert_frequencies,
    assert_identical,
    assert_mean,
    interrupted_after,
    uneven,
)

# No two sides are alike, so that a flip or a swap of axes shows.
SHAPES = {
    "plain": ((3, 3, 1), 2, (3, 2), 1),
    "channels": ((2, 3, 2), 2, (1, 3), 1),
    "pooled": ((2, 5, 1), 2, (1, 2), 2),
}


def model(name, seed=0, **options):
    image, maps, window, pool = SHAPES[name]
    start = rj.init_conv_rbm(KEY, image, num_maps=maps, filter_shape=window, pool=pool, **options)
    return jax.tree.map(lambda x: 2 * x, uneven(start, seed=seed))


def place(y, x, channel, width, channels, pool):
    block = (y // pool * (width // pool) + x // pool) * channels + channel
    return block * pool**2 + y % pool * pool + x % pool


def matrix(rbm):
    below, above, filters = rbm.visible, rbm.hidden, np.asarray(rbm.weights.filters, np.float64)
    (*_, channels, maps), w = filters.shape, np.zeros((below.size, above.size))
    for y, x, (i, j, c, k) in itertools.product(
        range(above.height), range(above.width), np.ndindex(filters.shape)
    ):
        first = place(
            below.pool * (y + i), below.pool * (x + j), c, below.width, channels, below.pool
        )
        column = place(y, x, k, above.width, maps, above.pool)
        w[first : first + below.pool**2, column] = filters[i, j, c, k]
    return w


def states_and_biases(units):
    count = units.pool**2
    block = np.vstack([np.zeros(count), np.eye(count)])
    states = np.array([np.hstack(x) for x in itertools.product(block, repeat=units.size // count)])
    bias = np.resize(np.repeat(np.float64(units.channels.bias), count), units.size)
    return states, states @ bias


def log_f(rbm):
    """[v, h]"""
    (v, of_v), (h, of_h) = map(states_and_biases, (rbm.visible, rbm.hidden))
    return of_v[:, None] + of_h + v @ matrix(rbm) @ h.T


def log_p(rbm):
    return logsumexp(log_f(rbm), axis=1) - logsumexp(log_f(rbm))


def rows_of(rbm, count):
    v = oracle.states(rbm.visible.size)
    return np.random.default_rng(0).choice(v, count, p=np.exp(log_p(rbm))).astype(np.uint8)


def stack():
    start = rj.init_conv_dbn(
        KEY, (2, 5, 1), num_maps=(2, 2), filter_shape=[(1, 2), (1, 1)], pool=(2, 1)
    )
    return jax.tree.map(lambda x: 2 * x, uneven(start))


@pytest.mark.oracle
@pytest.mark.parametrize("name", SHAPES)
def test_it_agrees_with_its_dense_twin(name):
    rbm = model(name)
    (v, _), (h, _) = map(states_and_biases, (rbm.visible, rbm.hidden))
    assert_close(rj.to_dense(rbm).weights, matrix(rbm))
    assert_close(rj.to_dense(rj.transpose(rbm)).weights, matrix(rbm).T)
    for twin in (rbm, rj.to_dense(rbm)):
        assert_close(-rj.free_energy(twin, v), logsumexp(log_f(rbm), axis=1))
        assert_close(rj.exact_log_partition(twin), logsumexp(log_f(rbm)))
    assert_close(rj.hidden_mean(rbm, v), softmax(log_f(rbm), axis=1) @ h)
    assert_close(rj.visible_mean(rbm, h), softmax(log_f(rbm), axis=0).T @ v)


def test_max_pooling_is_a_sound_unit_type():
    rj.testing.check_units(KEY, uneven(rj.MaxPooling.init(3, 4)))
    units = rj.MaxPooling.init(2, 2)
    assert units.supports(np.array([1, 1, 0, 0])).tolist() == [False, False, True, True]
    assert np.isnan(units.sample(KEY, jnp.array([np.nan, 0, 0, 0]))).tolist() == [1, 1, 0, 0]


def test_a_pooled_unit_is_on_unless_its_whole_block_is_off():
    rbm, v = model("pooled"), oracle.states(10)[::37]
    images, filters = v.reshape(-1, 2, 5), np.float64(rbm.weights.filters[0, :, 0])
    fields = images[..., :-1, None] * filters[0] + images[..., 1:, None] * filters[1]
    masses = np.exp(fields + np.float64(rbm.hidden.channels.bias)).reshape(-1, 1, 2, 2, 2, 2)
    assert_close(rj.pooled_maps(rbm, rj.hidden_mean(rbm, v)), 1 - 1 / (1 + masses.sum((2, 4))))


@pytest.mark.slow
@pytest.mark.parametrize(
    "sampler", [None, rj.parallel_tempering(num_replicas=3)], ids=["gibbs", "tempering"]
)
def test_samplers_draw_from_it(sampler):
    rbm = model("pooled")
    draws = rj.sample(KEY, rbm, num_samples=20_000, num_steps=15, sampler=sampler)
    assert_frequencies(np.asarray(draws), np.exp(log_p(rbm)))


@pytest.mark.slow
def test_annealing_finds_log_z():
    rbm = model("pooled")
    found = rj.ais(KEY, rbm, num_steps=100, data=rows_of(rbm, 50))
    assert abs(found.value - logsumexp(log_f(rbm))) < 4.5 * found.stderr < 0.1


@pytest.mark.slow
def test_gaussian_pixels_have_the_integral_of_their_energy():
    rbm = jax.tree.map(lambda x: x / 2, model("channels", visible=rj.Gaussian.init(2)))
    (h, of_h), pixel = states_and_biases(rbm.hidden), rbm.visible.channels
    loc, scale = (np.resize(np.float64(x), 12) for x in (pixel.loc, np.exp(pixel.log_scale)))
    field = h @ matrix(rbm).T
    each = loc * field + (scale * field) ** 2 / 2 + np.log(scale * np.sqrt(2 * np.pi))
    truth = logsumexp(of_h + each.sum(axis=1))
    assert_close(rj.exact_log_partition(rbm), truth)
    found = rj.ais(KEY, rj.transpose(rbm), num_steps=300, data=h)
    assert abs(found.value - truth) < 4.5 * found.stderr < 0.2


@pytest.mark.parametrize("name", ["channels", "pooled"])
def test_the_centered_gradient_is_that_of_the_step_that_is_taken(name):
    """Shared biases absorb only part of the centering. Otherwise the optimum would move."""
    rbm, rng = model(name), np.random.default_rng(0)
    v, weight = np.float32(rng.random((6, rbm.visible.size)) < 0.5), np.repeat([1, -1], 3) / 3
    means = (shared_mean(x, np.float32(rng.random(x.size))) for x in (rbm.visible, rbm.hidden))
    offsets, field = Offsets(*means, 1), couplings.up(rbm.weights, v)
    found = jax.jit(_free_energy_gradient, static_argnums=6)(
        rbm, v, field, rbm.hidden.mean(field), jnp.float32(weight), offsets, rbm.dtype
    )
    slope = jax.grad(lambda x: weight @ rj.free_energy(apply_steps(rbm, x, offsets), v))
    assert_close(found, jax.jit(slope)(optax.tree.zeros_like(rbm)))


@pytest.mark.slow
def test_a_step_of_pcd_has_the_mean_of_the_exact_gradient():
    rbm, rows = model("pooled"), rows_of(model("pooled", seed=1), 40)
    trainer = rj.pcd(optax.sgd(1), sampler=rj.gibbs(num_sweeps=20), num_chains=32, centered=False)
    state = trainer.init(KEY, rbm, rows)
    moved = jax.vmap(lambda key: trainer.step(key, state, rows)[0].rbm)(jax.random.split(KEY, 300))
    flat, unflatten = jax.flatten_util.ravel_pytree(rbm)
    scores = [
        [oracle.histogram(rows) @ log_p(unflatten(flat + sign * step)) for sign in (1, -1)]
        for step in np.eye(len(flat), dtype=np.float32) / 128
    ]
    steps = jax.vmap(lambda x: jax.flatten_util.ravel_pytree(x)[0])(moved) - flat
    assert_mean(steps, np.array(scores) @ [64, -64])


@pytest.mark.slow
@pytest.mark.mostly_runs
def test_fit_finds_the_stroke_that_the_images_are_made_of_and_resumes(tmp_path):
    rng, stroke = np.random.default_rng(0), np.eye(3)
    images = np.zeros((300, 7, 7))
    for image, (y, x) in zip(images, rng.integers(5, size=(300, 2)), strict=True):
        image[y : y + 3, x : x + 3] = stroke
    rows = images.reshape(300, -1)
    start = rj.init_conv_rbm(KEY, (7, 7, 1), num_maps=1, filter_shape=(3, 3), data=rows)
    call = {"num_steps": 1000, "valid": rows[:20]}
    with interrupted_after(100):
        rj.fit(KEY, start, rows, checkpoint=tmp_path, **call)
    rbm, history = rj.fit(KEY, start, rows, checkpoint=tmp_path, **call)
    assert_identical(rbm, rj.fit(KEY, start, rows, **call)[0])
    assert np.corrcoef(rbm.weights.filters.ravel(), stroke.ravel())[0, 1] > 0.9
    assert history.metrics["valid_reconstruction"][-1] > history.metrics["valid_reconstruction"][0]


def test_missing_pixels_are_summed_out():
    rbm = model("pooled")
    rows = rows_of(rbm, 5)
    holed = np.where(np.arange(10) == 0, np.nan, rows)
    summed = logsumexp(log_p(rbm).reshape(2, -1), axis=0)[oracle.index(rows[:, 1:])]
    assert rj.evaluate(KEY, rbm, holed).log_likelihood == pytest.approx(summed.mean(), abs=1e-4)


def test_a_stack_on_pooled_units_has_the_likelihood_of_its_sum():
    dbn = stack()
    lower, top = map(log_f, dbn.layers)
    prior = logsumexp(top, axis=1) - logsumexp(top)
    truth = logsumexp(lower - logsumexp(lower, axis=0) + prior, axis=1)
    assert_close(rj.dbn.exact_log_prob(dbn, oracle.states(10)[::9]), truth[::9])


@pytest.mark.slow
def test_greedy_stacking_raises_its_likelihood_and_flax_takes_it():
    rows, start = rows_of(model("pooled"), 500), uneven(stack(), seed=3)
    trainer = rj.pcd(optax.adam(0.02), num_chains=32)
    dbn, _ = rj.greedy_stack(KEY, start, rows, trainer=trainer, num_steps=400, batch_size=32)
    before, after = (rj.dbn.exact_log_prob(x, rows).mean() for x in (start, dbn))
    assert before < after > oracle.histogram(rows) @ log_p(model("pooled")) - 0.2
    network = rj.nn.classifier(KEY, dbn, 3)
    assert_close(network.encode(rows[:4]), rj.dbn.encode(dbn, rows[:4]))
    slopes = nnx.grad(lambda x: x(rows[:4]).sum())(network)
    assert all(np.any(x) for x in jax.tree.leaves(slopes))
    assert rj.nn.autoencoder(dbn)(rows[:4]).shape == (4, 10)


def test_a_classifiers_head_reads_the_pooled_units():
    rbm, v = model("pooled"), oracle.states(10)[:3]
    network = rj.nn.classifier(KEY, rj.DBN((rbm,)), 3)
    pooled = rj.pooled_maps(rbm, rj.hidden_mean(rbm, v)).reshape(3, -1)
    assert_close(network(v), network.head(pooled))


def test_files_and_pictures_hold_the_filters(tmp_path):
    dbn = stack()
    for saved in (dbn, rj.transpose(dbn.layers[0])):
        rj.save(tmp_path / "model", saved)
        assert_identical(rj.load(tmp_path / "model"), saved)
    assert rj.plot.filters(dbn).images[0].get_array().count() == 4


def test_penalties_count_a_shared_weight_once():
    rbm = model("plain")
    assert_close(rj.penalties.l2(rbm), np.sum(np.float64(rbm.weights.filters) ** 2) / 2)


@pytest.mark.slow
@pytest.mark.mostly_runs
def test_training_on_large_images_forms_no_matrix():
    pixel, rows = rj.Gaussian.init(3), np.random.default_rng(0).normal(size=(4, 128 * 128 * 3))
    rbm = rj.init_conv_rbm(
        KEY, (128, 128, 3), num_maps=8, filter_shape=(5, 5), pool=2, visible=pixel, data=rows
    )
    options = {"trainer": rj.pcd(optax.adam(1e-3), num_chains=4), "num_steps": 2, "batch_size": 4}
    program = (
        jax.jit(lambda x, rows: rj.train(KEY, x, rows, **options)[0]).lower(rbm, rows).compile()
    )
    assert program.memory_analysis().temp_size_in_bytes < 4 * 200 * rbm.hidden.size
    assert np.isfinite(program(rbm, rows).weights.filters).all()
    assert np.isfinite(rj.fit(KEY, rbm, rows, num_steps=2)[0].weights.filters).all()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"image_shape": (6, 6)}, r"must be \(height, width, channels\)"),
        ({"filter_shape": 3}, r"must be \(height, width\)"),
        ({"filter_shape": (7, 3)}, "do not fit"),
        ({"pool": 3}, r"does not divide. Try filter_shape=\(4, 4\)"),
        ({"visible": rj.Gaussian.init(36)}, "units of one pixel"),
        ({"data": np.zeros((2, 6, 6, 1))}, "Flatten each row"),
        ({"data": np.full((2, 36), 255)}, "divide grey levels"),
    ],
)
def test_bad_shapes_are_refused(changes, message):
    sound = {"image_shape": (6, 6, 1), "num_maps": 2, "filter_shape": (3, 3)}
    with pytest.raises(ValueError, match=message):
        rj.init_conv_rbm(KEY, **sound | changes)


def test_what_would_lose_the_sharing_is_refused():
    rbm = model("plain")
    with pytest.raises(ValueError, match="dense layer on top"):
        rj.dbn.add_labels(rj.DBN((rbm,)), 3)
    with pytest.raises(TypeError, match="a DBM cannot hold"):
        rj.evaluate(KEY, rj.DBM((rbm.visible, rbm.hidden), (rbm.weights,)), np.zeros((1, 9)))


def test_a_transposed_convolution_costs_as_much():
    rbm = rj.init_conv_rbm(KEY, (6, 6, 1), num_maps=8, filter_shape=(3, 3))
    assert couplings.cost(rj.transpose(rbm).weights) == couplings.cost(rbm.weights) == 9 * 16 * 8
