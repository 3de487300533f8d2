import dataclasses
import functools
import re

import jax
import numpy as np
import optax
import pytest
from scipy import stats

import rbmjax as rj
from tests import oracle
from tests.helpers import (
    KEY,
    Tally,
    assert_close,
    assert_frequencies,
    assert_identical,
    clustered_rows,
    random_dbn,
)

DATA = clustered_rows(1000)
P_DATA = oracle.histogram(DATA)
TRAINER = rj.pcd(optax.adam(0.02), sampler=rj.gibbs(num_sweeps=3))
stack = functools.partial(rj.greedy_stack, trainer=TRAINER, batch_size=100)


@dataclasses.dataclass(frozen=True)
class Doubling:
    """A trainer whose step doubles the weights, so that a stale layer shows."""

    init = Tally().init

    def step(self, key, state, batch, *, sample_weight=None, observed=None):
        rbm = state.rbm.replace(weights=2 * state.rbm.weights)
        return state._replace(rbm=rbm), {"batch": batch}


@pytest.mark.slow
def test_each_layer_trains_on_the_means_of_the_trained_layers_below():
    dbn = random_dbn((6, 3, 3, 3, 3, 5, 2), scale=0.3)
    lengths = [1, 2, 2, 2, 1, 3]
    trained, history = stack(
        KEY, dbn, DATA[:1], trainer=Doubling(), num_steps=lengths, propagate="mean"
    )
    for depth, (before, after) in enumerate(zip(dbn.layers, trained.layers, strict=True)):
        assert_identical(after, before.replace(weights=2 ** lengths[depth] * before.weights))
        expected = np.tile(rj.dbn.encode(trained, DATA[:1], depth=depth), (lengths[depth], 1, 1))
        assert_close(history.metrics[depth]["batch"], expected)


def test_each_layer_trains_on_fresh_draws_from_q():
    dbn = random_dbn((6, 3, 3, 3, 3, 2))
    _, history = stack(KEY, dbn, DATA[:1], trainer=Tally(), num_steps=5000, every=1)
    p = oracle.histogram(DATA[:1])
    for rbm, metrics in zip(dbn.layers, history.metrics[1:], strict=False):
        p = p @ np.exp(oracle.log_hidden_given_visible(rbm))
        assert_frequencies(metrics["batch"][:, 0], p)


@pytest.mark.slow
def test_training_a_tied_layer_raises_the_bound():
    first = random_dbn((6, 4))
    tied = rj.dbn.add_layer(KEY, first, 8)
    slow = rj.pcd(optax.adam(optax.cosine_decay_schedule(0.02, 3000)), num_chains=256)
    trained, history = stack(KEY, tied, DATA, trainer=slow, num_steps=3000, first_layer=1)
    assert_identical(trained.layers[0], first.layers[0])
    assert history.metrics[0] == {}
    # The bound gains what the top's KL divergence from q's mixture loses, so at most all of it.
    codes = P_DATA @ np.exp(oracle.log_hidden_given_visible(first.layers[0]))
    room = stats.entropy(codes, np.exp(oracle.log_marginal(tied.layers[1])))
    gain = P_DATA @ (oracle.dbn_elbo(trained) - oracle.log_marginal(first.layers[0]))
    assert 0.01 < 0.9 * room < gain < room


@pytest.mark.slow
def test_the_extra_units_of_a_tied_layer_can_learn():
    top = rj.dbn.add_layer(KEY, random_dbn((1, 6)), 5).layers[-1]
    top, _ = rj.train(
        KEY, top, DATA, trainer=rj.pcd(optax.sgd(0.3)), num_steps=2000, batch_size=100
    )
    assert np.abs(top.weights[:, 1:]).max() > 1


@pytest.mark.slow
def test_jit_and_vmap_over_keys_equal_single_runs():
    dbn, keys = rj.init_dbn(KEY, (6, 4, 3), data=DATA), jax.random.split(KEY, 2)
    # Adam would magnify the rounding of a gradient that is near 0.
    run = functools.partial(stack, trainer=rj.pcd(optax.sgd(0.1)), num_steps=5)
    both = jax.jit(jax.vmap(lambda key: run(key, dbn, DATA)))(keys)
    for index, key in enumerate(keys):
        assert_close(jax.tree.map(lambda x, i=index: x[i], both), run(key, dbn, DATA))


@pytest.mark.slow
def test_trainers_may_differ_by_layer():
    _, history = stack(KEY, random_dbn((6, 6, 6)), DATA, trainer=[Tally(), TRAINER], num_steps=2)
    assert [set(m) for m in history.metrics] == [{"step", "batch"}, {"step", "hidden_activity"}]


def program(sizes):
    function = jax.jit(functools.partial(stack, num_steps=5))
    return function.lower(KEY, random_dbn(sizes), DATA).as_text()


def test_the_program_does_not_grow_with_depth():
    shallow, deep = program((6,) * 3), program((6,) * 13)
    for operation in ("stablehlo.dot_general", "stablehlo.while", "func.func private @advance"):
        assert shallow.count(operation) == deep.count(operation) > 0


def test_unequal_widths_are_not_padded():
    products = [line for line in program((6, 3, 50)).splitlines() if "dot_general" in line]
    shapes = {shape for line in products for shape in re.findall(r"tensor<(\d+x\d+)x", line)}
    assert {"6x3", "3x50"} <= shapes
    assert not {"6x50", "50x50"} & shapes


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"num_steps": (1, 2, 3)}, "num_steps has 3 entries, but the model has 2 layers"),
        ({"first_layer": 2}, "numbered 0 to 1"),
        ({"propagate": "means"}, "must be 'sample' or 'mean'"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(ValueError, match=message):
        stack(KEY, random_dbn((6, 4, 3)), DATA, **{"num_steps": 1} | options)
