"""Many models in one vmap, with their seeds, rates and penalties traced."""

import jax
import numpy as np
import optax
import pytest

import rbmjax as rj
from tests.helpers import KEY, assert_close, clustered_rows

DATA = clustered_rows(200)


@pytest.mark.slow
@jax.enable_x64()  # or among so many draws, rounding would flip one
def test_each_of_32_models_in_one_vmap_equals_its_own_run():
    traces = []

    def train(key, rate, decay):
        traces.append(1)
        init_key, key = jax.random.split(key)
        optimizer = optax.adam(optax.cosine_decay_schedule(rate, 60))
        trainer = rj.pcd(optimizer, num_chains=16, penalty=lambda m: decay * rj.penalties.l2(m))
        rbm = rj.init_rbm(init_key, rj.Bernoulli.init(6, dtype=float), 4, data=DATA)
        # Sixteenths sum exactly. Adam would make a full step of a gradient that is only rounding.
        return rj.train(key, rbm, DATA, trainer=trainer, num_steps=60, batch_size=16)[0]

    settings = jax.random.split(KEY, 32), np.geomspace(0.01, 0.1, 32), np.linspace(0.1, 0, 32)
    models, one = jax.jit(jax.vmap(train))(*settings), jax.jit(train)
    for index in range(32):
        own = [values[index] for values in settings]
        assert_close(jax.tree.map(lambda x, i=index: x[i], models), one(*own), atol=1e-6)
    assert len(traces) == 2
    assert_close(train(own[0], 0.1, 0.0), one(*own), atol=1e-6)  # and with plain numbers


@pytest.mark.slow
def test_the_weight_of_a_hybrid_objective_can_be_traced_too():
    dbn = rj.init_dbn(KEY, (5, 3), data=DATA[:, 1:], num_labels=2)

    def train(weight):
        options = {"labels": DATA[:, 0], "num_steps": 20, "batch_size": 20}
        trainer = rj.hybrid(optax.sgd(0.1), generative_weight=weight)
        return rj.greedy_stack(KEY, dbn, DATA[:, 1:], trainer=trainer, **options)[0]

    models = jax.vmap(train)(np.float32([0.01, 0.5]))
    assert_close(jax.tree.map(lambda x: x[1], models), train(0.5))
