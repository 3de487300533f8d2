"""Centering under any of optax's optimisers."""

import inspect

import jax
import numpy as np
import optax
import pytest
from jax.sharding import Mesh

import rbmjax as rj
from tests import oracle
from tests.helpers import KEY, assert_identical, clustered_rows, uneven

ROWS = clustered_rows(200)
START = rj.init_rbm(KEY, 6, 4, data=ROWS)
SHORT = {"num_steps": 300, "batch_size": 32}


def gain(rbm):
    return oracle.histogram(ROWS) @ (oracle.log_marginal(rbm) - oracle.log_marginal(START))


def freezing(side, optimizer):
    def labels(rbm):
        free = jax.tree.map(lambda _: "free", rbm)
        return free.replace(**{side: jax.tree.map(lambda _: "frozen", getattr(rbm, side))})

    return optax.partition({"free": optimizer, "frozen": optax.set_to_zero()}, labels)


@pytest.mark.slow
@pytest.mark.parametrize("side", ["visible", "hidden", "weights"])
@pytest.mark.parametrize("units", [rj.Bernoulli, rj.Spin, rj.Gaussian])
def test_what_the_optimiser_freezes_stays_as_it_is(side, units):
    rows = ROWS if units is rj.Bernoulli else 2.0 * ROWS - 1
    start = uneven(rj.init_rbm(KEY, units.init(6), 4))
    optimizer = optax.MultiSteps(freezing(side, optax.adam(0.02)), 2).gradient_transformation()
    rbm, _ = rj.train(KEY, start, rows, trainer=rj.pcd(optimizer), **SHORT)
    assert_identical(getattr(rbm, side), getattr(start, side))
    before, after = (rj.evaluate(KEY, x, rows).log_likelihood for x in (start, rbm))
    assert after > before


@pytest.mark.slow
def test_frozen_biases_leave_the_weights_at_their_optimum():
    optimizer = freezing(
        "visible", freezing("hidden", optax.adam(optax.cosine_decay_schedule(0.05, 3000)))
    )
    trainer = rj.pcd(optimizer, sampler=rj.gibbs(num_sweeps=10), num_chains=200)
    rbm, _ = rj.train(KEY, START, ROWS, trainer=trainer, num_steps=3000, batch_size=200)
    slope = oracle.contrast(rbm, oracle.histogram(ROWS), np.exp(oracle.log_marginal(rbm)))[2]
    assert np.abs(slope).max() < 0.5 / np.sqrt(200)  # the noise of one update's chains


def test_an_optimiser_that_remembers_its_parameters_trains():
    rbm, _ = rj.train(KEY, START, ROWS, trainer=rj.pcd(optax.contrib.cocob()), **SHORT)
    assert gain(rbm) > 0.3


def optimisers():
    """Each function of optax's that makes a whole optimiser, with the arguments that it needs."""
    needed = {"learning_rate": 0.002, "l2_norm_clip": 1.0, "noise_multiplier": 0.0, "seed": 0}
    needed |= {"total_steps": 300, "key": 0}
    for module in (optax, optax.contrib):
        for name, make in sorted(vars(module).items()):
            if not inspect.isfunction(make) or name.startswith("scale"):
                continue
            parameters = inspect.signature(make).parameters
            is_whole = make.__module__ == "optax._src.alias" or "learning_rate" in parameters
            required = {x for x, p in parameters.items() if p.default is p.empty}
            if is_whole and required <= needed.keys():
                given = required | parameters.keys() & {"key", "learning_rate"}
                yield pytest.param(make, {x: needed[x] for x in given}, id=name)


@pytest.mark.slow
@pytest.mark.parametrize(("make", "arguments"), [*optimisers()])
def test_each_of_optax_trains_on_a_mesh_or_is_refused_with_the_cause(make, arguments):
    if make.__name__ == "simplified_ademamix":  # it sums about 100 gradients, where others average
        arguments = arguments | {"learning_rate": arguments["learning_rate"] / 100}
    trainer = rj.pcd(make(**arguments))
    mesh = Mesh(np.reshape(jax.devices("cpu"), (2, 2)), ("rows", "hidden"))
    start = START.replace(visible=START.visible.shifted(np.float32(1)))
    try:
        rbm, _ = rj.train(KEY, start, ROWS, trainer=trainer, mesh=mesh, **SHORT)
    except TypeError as error:
        assert "The optimizer cannot make a step" in str(error)
        assert make.__name__ in {"lbfgs", "polyak_sgd", "momo", "momo_adam", "sophia", "dpsgd"}
    else:
        assert gain(rbm) > gain(start)
