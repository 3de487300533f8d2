from functools import partial

import jax
import numpy as np
import optax
import pytest

import rbmjax as rj
from rbmjax.data.batch import Batch
from rbmjax.training.adam import Adam
from rbmjax.training.decay import with_decay
from tests.helpers import KEY, assert_close, paired, stacked
from tests.kernels.helpers import kernels_in

SCHEDULE = optax.linear_schedule(0.05, 0.01, 4)
LAYERS = {
    "binary": (rj.Bernoulli.init(301), rj.Bernoulli.init(123)),
    "mixed": (rj.Concat((rj.Categorical.init(3, 4), rj.Bernoulli.init(2))), rj.Bernoulli.init(5)),
    "spins": (rj.Spin.init(6), rj.Bernoulli.init(5)),
    "real": (rj.Gaussian.init(6), rj.Bernoulli.init(5)),
}


def descended(optimizer, rbm, gradients):
    """The state after a step along each gradient."""
    trainer = rj.cd(optimizer)
    rows = rbm.visible.sample(KEY, np.zeros((9, rbm.visible.size), np.float32))
    state = trainer.init(KEY, rbm, rows)
    batch = state.checked(Batch(rows))
    state = state.centered_on(batch, rj.hidden_mean(rbm, rows))

    def step(state, gradient):
        return trainer.descend(state, gradient, batch), None

    state = jax.lax.scan(step, state, gradients)[0]
    return state.rbm, state.optimizer


def gradients(layers):
    return stacked(*(paired(*layers, seed=seed) for seed in (1, 2, 3)))


@pytest.mark.parametrize(("b1", "decay", "pull"), [(0.9, None, np.inf), (0, np.float32(0.5), 0.2)])
@pytest.mark.parametrize("layers", LAYERS.values(), ids=LAYERS)
def test_one_pass_gives_what_optax_and_centering_do(layers, b1, decay, pull):
    arguments = paired(*layers), gradients(layers)
    found = jax.jit(partial(descended, Adam.of(SCHEDULE, b1, decay, pull)))(*arguments)
    expected = jax.jit(partial(descended, with_decay(optax.adam(SCHEDULE, b1), decay, pull)))(
        *arguments
    )
    assert jax.tree.structure(found) == jax.tree.structure(expected)
    assert_close(found, expected)


@pytest.mark.parametrize(("least_pull", "knee"), [(0.01, 0.3), (1, 2), (np.inf, np.inf)])
def test_the_pull_of_the_decay_grows_up_to_its_knee(least_pull, knee):
    rbm = paired(rj.Bernoulli.init(4), rj.Bernoulli.init(1))
    rbm = rbm.replace(weights=np.float32([[-9], [-1], [0.1], [3]]))
    optimizer = with_decay(optax.sgd(1), np.float32(0.5), least_pull)
    steps, _ = optimizer.update(optax.tree.zeros_like(rbm), optimizer.init(rbm), rbm)
    assert_close(steps.weights, -0.5 * rbm.weights.clip(-knee, knee))
    assert not steps.visible.bias.any()


def test_models_under_vmap_each_take_their_own_step():
    layers, run = (
        LAYERS["mixed"],
        partial(descended, Adam.of(SCHEDULE, 0.9, np.float32(0.5), np.inf)),
    )
    rbm, slopes = paired(*layers), gradients(layers)
    both = stacked(slopes, jax.tree.map(np.negative, slopes))
    if rj.backend() != "xla":
        assert "adam" in kernels_in(run, rbm, slopes)
    found = jax.jit(jax.vmap(run, (None, 0)))(rbm, both)
    assert_close(jax.tree.map(lambda x: x[0], found), jax.jit(run)(rbm, slopes))
    assert abs(found[0].weights[0] - found[0].weights[1]).max() > 0.1
