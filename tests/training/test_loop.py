import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import stats

import rbmjax as rj
from rbmjax.data.shuffling import _scramble, shuffle
from tests import oracle
from tests.helpers import (
    KEY,
    Tally,
    assert_close,
    assert_identical,
    assert_mean,
    clustered_rows,
    random_rbm,
)

DATA = clustered_rows(1001)  # one row past a whole number of batches
START = rj.init_rbm(KEY, 6, 4, data=DATA)
TRAINER = rj.pcd(optax.adam(optax.cosine_decay_schedule(0.05, 1500)))
train = functools.partial(rj.train, trainer=TRAINER, batch_size=100)


def batches(num_rows, batch_size, num_steps, **options):
    data = np.arange(num_rows)[:, None]
    options |= {"trainer": Tally(), "num_steps": num_steps, "batch_size": batch_size, "every": 1}
    return rj.train(KEY, random_rbm(1, 1), data, **options)[1].metrics


@pytest.mark.parametrize(("num_rows", "batch_size"), [(1, 4), (33, 8), (50, 7), (20, 64)])
def test_each_epoch_uses_every_row_once_in_a_new_order(num_rows, batch_size):
    rows = batches(num_rows, batch_size, 30)["batch"]
    assert rows.shape == (30, min(batch_size, num_rows), 1)
    epochs = np.ravel(rows)[: 3 * num_rows].reshape(3, num_rows)
    np.testing.assert_array_equal(np.sort(epochs), np.tile(np.arange(num_rows), (3, 1)))
    assert len(np.unique(epochs, axis=0)) == (3 if num_rows > 1 else 1)


def test_any_two_rows_are_as_likely_to_be_neighbours():
    salts = _scramble(jnp.arange(200_000, dtype=jnp.uint32))
    first, second = (shuffle(salts, jnp.full_like(salts, at), 30).astype(int) for at in (3, 4))
    counts = np.bincount(30 * first + second, minlength=900).reshape(30, 30)
    assert stats.chisquare(counts[~np.eye(30, dtype=bool)]).pvalue > 1e-4


def test_each_epoch_holds_rows_in_proportion_to_their_weights():
    weight = np.array([0, 1000, 0.3, 1, 0, 77, 5, 130, 0])
    epochs = np.asarray(batches(9, 3, 9000, sample_weight=weight)["batch"], int).reshape(-1, 9)
    counts, expected = (epochs[..., None] == np.arange(9)).sum(axis=1), weight / weight.mean()
    assert ((counts == np.floor(expected)) | (counts == np.ceil(expected))).all()
    assert_mean(counts, expected)


@pytest.mark.slow
def test_equal_weights_change_nothing_and_no_weight_trains_nothing():
    plain, equal, none = (
        train(KEY, START, DATA, num_steps=17, sample_weight=weight)[0]
        for weight in (None, np.full(1001, 0.3), np.zeros(1001))
    )
    assert_close(equal, plain)
    assert_identical(none, START)


def test_training_comes_close_to_the_best_possible_likelihood():
    rbm, _ = train(KEY, START, DATA, num_steps=1500)
    before, after = (
        stats.entropy(oracle.histogram(DATA), np.exp(oracle.log_marginal(model)))
        for model in (START, rbm)
    )
    assert before > 1
    assert after < 0.1


def test_two_runs_joined_are_one_run():
    whole, _ = train(KEY, START, DATA, num_steps=34)
    half, history = train(KEY, START, DATA, num_steps=17)
    joined, later = train(KEY, half, DATA, num_steps=17, state=history.state)
    assert_identical(joined, whole)
    assert later.state.step == later.metrics["step"][-1] == 34


def test_a_run_goes_on_from_the_model_given_and_not_from_the_one_in_the_state():
    options = {"trainer": Tally(), "num_steps": 1, "batch_size": 1}
    _, history = rj.train(KEY, START, DATA, **options)
    other = random_rbm(6, 4)
    assert_identical(rj.train(KEY, other, DATA, state=history.state, **options)[0], other)
    for rbm, change in [(random_rbm(6, 2), {}), (START, {"trainer": TRAINER})]:
        with pytest.raises(ValueError, match="state does not fit"):
            rj.train(KEY, rbm, DATA, state=history.state, **options | change)


def test_records_hold_the_monitor_and_the_mean_diagnostics():
    def monitor(rbm):
        return {"weights": rbm.weights}

    rbm, coarse = train(KEY, START, DATA, num_steps=17, monitor=monitor, every=5)
    same, fine = train(KEY, START, DATA, num_steps=17)
    assert_identical(rbm, same)
    assert coarse.metrics["step"].tolist() == [5, 10, 15, 17]
    assert_identical(coarse.metrics["weights"][-1], rbm.weights)
    windows = np.split(fine.metrics["hidden_activity"], [5, 10, 15])
    assert_close(coarse.metrics["hidden_activity"], np.array([x.mean() for x in windows]))


def test_vmap_over_keys_equals_single_runs():
    keys = jax.random.split(KEY, 2)
    both = jax.jit(jax.vmap(lambda key: train(key, START, DATA, num_steps=17)[0]))(keys)
    for weights, key in zip(both.weights, keys, strict=True):
        assert_close(weights, train(key, START, DATA, num_steps=17)[0].weights)
    assert (both.weights[0] != both.weights[1]).all()


def test_a_second_call_traces_nothing():
    traces = []
    trainer = rj.cd(optax.sgd(0.1), penalty=lambda rbm: traces.append(1) or 0.0)
    for seed in range(2):
        rj.train(jax.random.key(seed), START, DATA, trainer=trainer, num_steps=3, batch_size=4)
    assert traces == [1]


@pytest.mark.slow
def test_what_stands_in_a_missing_cell_or_a_weightless_row_changes_nothing():
    rng = np.random.default_rng(0)
    observed, weight = rng.random(DATA.shape) < 0.7, rng.integers(0, 3, len(DATA))
    altered = np.where(observed, np.where(weight[:, None], DATA, 1 - DATA), np.nan)
    first, second = (
        train(KEY, START, np.float32(rows), num_steps=5, observed=observed, sample_weight=weight)[0]
        for rows in (DATA, altered)
    )
    assert_identical(first, second)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_parameters_type_is_kept_under_x64(dtype):
    with jax.enable_x64():
        mixed = random_rbm(6, 4).replace(hidden=rj.Bernoulli.init(4, dtype=dtype))
        rbm, _ = train(KEY, mixed, np.float64(DATA), num_steps=2)
        assert {leaf.dtype.name for leaf in jax.tree.leaves(rbm)} == {dtype}
        assert rj.ais(KEY, mixed, num_steps=2, data=DATA).value.dtype == dtype


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_size": 0}, "batch_size is 0"),
        ({"num_steps": 1e3}, "num_steps is 1000.0, but must be an int"),
        ({"every": 0}, "every is 0"),
        ({"sample_weight": np.ones(3)}, r"sample_weight has shape \(3,\).*\(1001,\)"),
        ({"observed": np.ones(6, bool)}, "observed has shape"),
        ({"trainer": optax.sgd(0.1)}, r"rj\.pcd\(optimizer\)"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        train(KEY, START, DATA, **{"num_steps": 1} | options)
