"""Conditional RBMs, against enumeration for each context."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from scipy import sparse
from scipy.special import logsumexp

import rbmjax as rj
from rbmjax.nn import nnx
from tests import oracle
from tests.helpers import (
    KEY,
    assert_close,
    assert_frequencies,
    assert_identical,
    assert_mean,
    interrupted_after,
    random_rbm,
    uneven,
)

RNG = np.random.default_rng(0)
TRUTH = jax.tree.map(lambda x: 2.5 * x, uneven(rj.init_crbm(KEY, 4, 3, 2)))
PATTERNS = np.float32([[0, 0], [0, 1], [1, 0], [1, 1]])


def by_definition(crbm, features):
    c = np.float64(features) - np.float64(crbm.origin)
    a, b, w = oracle.parameters(crbm.rbm)
    biases = a + c @ np.float64(crbm.to_visible), b + c @ np.float64(crbm.to_hidden)
    return rj.RBM(*map(rj.Bernoulli, biases), w)


def log_p(crbm, contexts=PATTERNS):
    """[context, v]"""
    return np.array([oracle.log_marginal(by_definition(crbm, c)) for c in contexts])


KINDS = RNG.integers(4, size=2000)
CONTEXT = PATTERNS[KINDS]
ROWS = np.uint8([RNG.choice(oracle.states(4), p=p) for p in np.exp(log_p(TRUTH))[KINDS]])


def score(crbm, count=None):
    return log_p(crbm)[KINDS, oracle.index(ROWS)][:count].mean()


def network(seed=0):
    return nnx.Sequential(nnx.Linear(2, 8, rngs=nnx.Rngs(seed)), nnx.tanh)


def test_given_adds_to_the_biases():
    context = np.float32([0.3, -2])
    assert_close(rj.crbm.given(TRUTH, context), by_definition(TRUTH, context))


def test_real_units_move_with_the_context():
    crbm, context = uneven(rj.init_crbm(KEY, rj.Gaussian.init(2), 3, 2)), np.float32([1, -2])
    c, v = context - crbm.origin, np.float32(RNG.normal(size=(5, 2)))
    plain = crbm.rbm.replace(hidden=crbm.rbm.hidden.shifted(c @ crbm.to_hidden))
    expected = rj.log_prob(plain, v - c @ crbm.to_visible, log_z=rj.exact_log_partition(plain))
    rbm = rj.crbm.given(crbm, context)
    assert_close(rj.log_prob(rbm, v, log_z=rj.exact_log_partition(rbm)), expected)


@pytest.mark.oracle
def test_each_row_has_its_own_log_z():
    report = rj.evaluate(KEY, TRUTH, ROWS, context=CONTEXT)
    assert report.method == "exact"
    assert report.log_likelihood == pytest.approx(score(TRUTH), abs=1e-5)


@pytest.mark.slow
def test_annealing_agrees_from_both_sides():
    options = {"context": CONTEXT[:300], "force_ais": True, "num_steps": 3000}
    report = rj.evaluate(KEY, TRUTH, ROWS[:300], **options)
    assert abs(report.log_likelihood - score(TRUTH, 300)) < 4.5 * report.stderr < 0.03
    assert abs(report.reverse - score(TRUTH, 300)) < 4.5 * report.reverse_stderr < 0.03


@pytest.mark.slow
def test_annealing_finds_a_forecast_far_narrower_than_the_data():
    rng, crbm = np.random.default_rng(0), rj.init_crbm(KEY, rj.Gaussian.init(10), 2, 10)
    narrow = crbm.visible.replace(log_scale=jnp.full(10, np.log(0.02)))
    crbm = crbm.replace(to_visible=jnp.eye(10), rbm=rj.RBM(narrow, crbm.rbm.hidden, jnp.eye(10, 2)))
    rows = rng.normal(context := rng.normal(size=(200, 10)), 0.02)
    exact, found = (
        rj.evaluate(KEY, crbm, rows, context=context, force_ais=x) for x in (False, True)
    )
    assert abs(found.log_likelihood - exact.log_likelihood) < 4.5 * found.stderr < 0.05


@pytest.mark.slow
def test_a_frame_of_context_is_read_by_its_names(tmp_path):
    frame = pd.DataFrame(CONTEXT, columns=["a", "b"])
    start = rj.init_crbm(KEY, 4, 3, 2, data=ROWS)
    rj.save(tmp_path / "model", rj.fit(KEY, start, ROWS, context=frame, num_steps=200)[0])
    crbm, swapped = rj.load(tmp_path / "model"), frame[["b", "a"]]
    assert rj.evaluate(KEY, crbm, ROWS, context=swapped).log_likelihood == pytest.approx(
        score(crbm)
    )
    assert_identical(rj.crbm.given(crbm, swapped.iloc[1]), rj.crbm.given(crbm, CONTEXT[1]))


@pytest.mark.slow
def test_too_short_an_anneal_is_warned_of():
    large = rj.init_crbm(KEY, 500, 500, 2).replace(rbm=random_rbm(500, 500, scale=0.2))
    with pytest.warns(UserWarning, match="chains of each row disagree.*Raise num_steps"):
        rj.evaluate(KEY, large, np.eye(2, 500), context=CONTEXT[:2], num_steps=1, two_sided=False)


@pytest.mark.slow
@pytest.mark.parametrize(("hidden", "force_ais"), [(3, False), (5, False), (3, True)])
def test_missing_cells_are_summed_out(hidden, force_ais):
    crbm = uneven(rj.init_crbm(KEY, 4, hidden, 2))
    rows, summed = np.float32(ROWS[:100]), logsumexp(log_p(crbm).reshape(4, 2, 8), axis=1)
    rows[:, 0], truth = np.nan, summed[KINDS[:100], oracle.index(ROWS[:100, 1:])].mean()
    options = {"context": CONTEXT[:100], "train": ROWS, "force_ais": force_ais, "num_steps": 1000}
    report = rj.evaluate(KEY, crbm, rows, **options)
    assert abs(report.log_likelihood - truth) < 4.5 * report.stderr + 1e-5 < 0.03


@pytest.mark.slow
def test_each_sample_follows_its_own_context_and_clamp():
    context = np.broadcast_to(PATTERNS[:2, None], (2, 8000, 2))
    for draws, p in zip(
        rj.crbm.sample(KEY, TRUTH, context, num_steps=30), np.exp(log_p(TRUTH)), strict=False
    ):
        assert_frequencies(np.asarray(draws), p)
    held = {"start": [1, 0, 0, 0], "clamp": [True, False, False, False], "num_steps": 30}
    p = np.exp(log_p(TRUTH)[1]) * oracle.states(4)[:, 0]
    assert_frequencies(np.asarray(rj.crbm.sample(KEY, TRUTH, context[1], **held)), p / p.sum())


@pytest.mark.slow
def test_a_step_has_the_mean_of_the_exact_gradient():
    start = uneven(TRUTH, seed=1)
    trainer = rj.cd(optax.sgd(1), sampler=rj.gibbs(num_sweeps=15), centered=False)

    def step(key):
        options = {"trainer": trainer, "num_steps": 1, "batch_size": 50}
        return rj.crbm.train(key, start, ROWS[:50], CONTEXT[:50], **options)[0]

    moved = jax.vmap(step)(jax.random.split(KEY, 400))
    flat, unflatten = jax.flatten_util.ravel_pytree(start)
    nudges = np.eye(len(flat), dtype=np.float32)[: -len(start.origin)] / 128
    slopes = [
        64 * (score(unflatten(flat + x), 50) - score(unflatten(flat - x), 50)) for x in nudges
    ]
    steps = jax.vmap(lambda x: jax.flatten_util.ravel_pytree(x)[0])(moved) - flat
    assert_mean(steps, [*slopes, 0, 0])


@pytest.mark.slow
def test_fit_nears_the_truth_and_resumes_whatever_holds_the_context(tmp_path):
    start = rj.init_crbm(KEY, 4, 3, 2, data=ROWS)
    call = {"valid": ROWS[:200], "valid_context": CONTEXT[:200], "num_steps": 1500}
    whole, _ = rj.fit(KEY, start, ROWS, context=CONTEXT, **call)
    assert score(whole) > score(TRUTH) - 0.03
    call |= {"checkpoint": tmp_path, "context": sparse.csr_array(CONTEXT)}
    with interrupted_after(100):
        rj.fit(KEY, start, ROWS, **call)
    assert_close(rj.fit(KEY, start, ROWS, **call)[0], whole, atol=1e-3)
    with pytest.raises(ValueError, match="differs in context"):
        rj.fit(KEY, start, ROWS, **call | {"context": CONTEXT[::-1]})


@pytest.mark.slow
def test_training_is_blind_to_the_scale_of_real_columns():
    c = RNG.normal(size=(500, 2))
    v = c @ [[1], [-0.5]] + 0.3 * RNG.normal(size=(500, 1))
    options = {"optimizer": optax.adam(optax.cosine_decay_schedule(0.03, 500)), "batch_size": 64}

    def learned(v, c):
        start = rj.init_crbm(KEY, rj.Gaussian.init(1), 2, 2, data=v)
        crbm, _ = rj.crbm.train(KEY, start, v, c, num_steps=500, **options)
        return rj.evaluate(KEY, crbm, v, context=c).log_likelihood

    plain = learned(v, c)
    assert plain == pytest.approx(-np.log(0.3 * np.sqrt(2 * np.pi * np.e)), abs=4.5 / 1000**0.5)
    assert learned(50 * v + 900, c / 100 + 3) + np.log(50) == pytest.approx(plain, abs=0.01)


@pytest.mark.slow
def test_a_flax_encoder_learns_what_no_linear_context_can_and_is_saved(tmp_path):
    rows = np.float32(CONTEXT[:, :1] != CONTEXT[:, 1:]).repeat(2, axis=1)
    holed = np.where(RNG.random(rows.shape) < 0.1, np.nan, rows)
    start = rj.init_crbm(KEY, 2, 1, 2, encoder=network(), mask=np.zeros((2, 1)))
    crbm, _ = rj.fit(KEY, start, holed, context=CONTEXT, num_steps=1000, learning_rate=0.03)
    found = rj.evaluate(KEY, crbm, rows, context=CONTEXT).log_likelihood
    features = crbm.encoder.function(PATTERNS)
    assert found == pytest.approx(log_p(crbm, features)[KINDS, oracle.index(rows)].mean(), abs=1e-5)
    assert found > -0.3  # where a linear one gets -2 log 2

    rj.save(tmp_path / "model", crbm)
    loaded = rj.load(tmp_path / "model")
    with pytest.raises(ValueError, match="with_encoder"):
        rj.crbm.given(loaded, PATTERNS[1])
    with pytest.raises(ValueError, match="Build it as before"):
        rj.crbm.with_encoder(loaded, jnp.tanh)
    whole = rj.crbm.with_encoder(loaded, network(seed=1))
    assert_identical(rj.crbm.given(whole, PATTERNS[1]), rj.crbm.given(crbm, PATTERNS[1]))


def test_a_model_with_an_encoder_pickles():
    crbm = uneven(rj.init_crbm(KEY, 4, 3, 2, encoder=nnx.Linear(2, 8, rngs=nnx.Rngs(0))))
    copy = pickle.loads(pickle.dumps(crbm))
    assert_identical(rj.crbm.given(copy, PATTERNS[1]), rj.crbm.given(crbm, PATTERNS[1]))


def test_a_function_with_parameters_and_a_file_without_one(tmp_path):
    encoder = jax.tree_util.Partial(lambda w, power, c: (w * c) ** power, jnp.float32([2, 3]), 2)
    crbm = TRUTH.replace(encoder=rj.init_crbm(KEY, 4, 3, 2, encoder=encoder).encoder)
    assert len(crbm.encoder.parameters) == 1
    assert_close(rj.crbm.given(crbm, [1, 0.5]), by_definition(crbm, [4, 2.25]))
    rj.save(tmp_path / "model", TRUTH)
    assert_identical(rj.load(tmp_path / "model"), TRUTH)


@pytest.mark.parametrize("order", [1, 3, 9])
def test_past_frames_hold_neither_the_frame_itself_nor_another_piece(order):
    lengths, frames = [4, 0, 1, 6], RNG.integers(1, 200, size=(11, 2), dtype=np.uint8)
    pieces = [np.vstack([np.zeros((order, 2)), x]) for x in np.split(frames, np.cumsum(lengths))]
    expected = [x[t : t + order].ravel() for x in pieces for t in range(len(x) - order)]
    found = rj.crbm.past_frames(frames, lengths, order=order)
    assert found.dtype == np.uint8
    np.testing.assert_array_equal(found, expected)
    traced = jax.jit(lambda *x: rj.crbm.past_frames(*x, order=order))(frames, np.array(lengths))
    np.testing.assert_array_equal(traced, expected)


def test_a_series_far_from_the_zeros_that_pad_it_is_warned_of():
    with pytest.warns(UserWarning, match="Column 1 of frames lies far from 0"):
        rj.crbm.past_frames([[1, 290], [1, 291], [1, 293]], [3], order=1)


def test_a_continuation_reads_its_past_as_past_frames_lays_it_out():
    """A model that repeats the frame before last."""
    crbm = rj.init_crbm(KEY, 2, 1, 4)
    crbm = crbm.replace(to_visible=60 * jnp.eye(4, 2), origin=jnp.full(4, 0.5))
    pieces = [[[1, 1], [1, 0], [0, 1]], [[0, 0], [1, 1], [0, 0]]]
    found = rj.crbm.continuation(KEY, crbm, pieces, num_frames=3, num_steps=1)
    assert found.tolist() == [[[1, 0], [0, 1], [1, 0]], [[1, 1], [0, 0], [1, 1]]]
    short = rj.crbm.continuation(KEY, crbm, [[1, 0]], num_frames=2, num_steps=1)
    assert short.tolist() == [[0, 0], [1, 0]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: rj.fit(KEY, TRUTH, ROWS), "pass context too"),
        (lambda: rj.fit(KEY, TRUTH, ROWS, context=CONTEXT, valid=ROWS), "pass valid_context too"),
        (lambda: rj.fit(KEY, TRUTH, ROWS, context=CONTEXT, valid_context=CONTEXT), "rows of valid"),
        (lambda: rj.fit(KEY, TRUTH.rbm, ROWS, context=CONTEXT), "takes no context"),
        (lambda: rj.evaluate(KEY, TRUTH, ROWS, context=CONTEXT[1:]), r"expected \(2000, 2\)"),
        (lambda: rj.evaluate(KEY, TRUTH, ROWS, context=CONTEXT * np.nan), "fill those cells"),
        (
            lambda: rj.fit(KEY, TRUTH, ROWS, context=CONTEXT, trainer=rj.pcd(optax.adam(0.1))),
            "would belong to one context",
        ),
        (lambda: rj.crbm.given(TRUTH, CONTEXT), "use jax.vmap"),
        (lambda: rj.generate(KEY, TRUTH, num_samples=1), "pass context too"),
        (lambda: rj.init_crbm(KEY, 4, 3, 2, encoder=jnp.sum), "one vector of features"),
        (lambda: rj.crbm.past_frames(ROWS, [5], order=1), "add up to 5, but there are 2000"),
        (lambda: rj.crbm.past_frames([1, 2], [2], order=1), "one column"),
        (lambda: rj.crbm.continuation(KEY, TRUTH, ROWS, num_frames=1), "no whole number of frames"),
    ],
)
def test_bad_calls_name_their_cure(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
