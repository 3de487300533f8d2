import contextlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import rbmjax as rj
from rbmjax._core import compiling
from rbmjax.kernels.keys import fold_in, split_keys
from tests.helpers import KEY


@contextlib.contextmanager
def compilations():
    """The names of the programs that are compiled, or that are read from the cache on disk."""
    names = []

    def listen(event, seconds, **facts):
        if event.endswith("backend_compile_duration"):
            names.append(facts["fun_name"])

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield names
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


@pytest.mark.slow
@pytest.mark.parametrize(
    "init",
    [
        pytest.param(lambda key, data: rj.init_rbm(key, 13, 5, data=data), id="RBM"),
        pytest.param(lambda key, data: rj.init_dbn(key, (13, 6, 3), data=data), id="DBN"),
    ],
)
def test_a_second_fit_of_the_same_shapes_compiles_nothing(init):
    def fit(seed, **options):
        rows = np.random.default_rng(seed).random((400, 13)) < 0.4
        key, data, valid = jax.random.key(seed), rows[:300], rows[300:]
        with compilations() as names:
            rj.fit(key, init(key, data), data, valid=valid, **options)
        return names

    assert "jit(advance)" in fit(0, num_steps=200)
    assert fit(1, num_steps=200) == []
    assert fit(2, num_steps=300, learning_rate=0.01) == []


@pytest.fixture
def refused_if_unoptimised(monkeypatch):
    """A sum that shows whether it was given the options, since XLA refuses these."""
    monkeypatch.setattr(compiling, "_LOW_EFFORT", {"xla_no_such_option": True})
    return compiling.low_effort_jit(lambda x: x.sum())


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="only a CPU gets options")
def test_only_small_arrays_go_unoptimised(refused_if_unoptimised):
    assert refused_if_unoptimised(np.ones(2**19)) == 2**19
    with pytest.raises(jax.errors.JaxRuntimeError, match="xla_no_such_option"):
        refused_if_unoptimised(np.ones(3))


def test_an_accelerator_gets_no_options(refused_if_unoptimised, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    assert refused_if_unoptimised(np.ones(3)) == 3


def test_low_effort_goes_under_any_transformation():
    square = compiling.low_effort_jit(jnp.square)
    assert square(3.0) == jax.jit(square)(3.0) == jax.jit(lambda: square(3.0))() == 9
    assert jax.lax.map(lambda x: x + square(3.0), np.ones(1)) == 10
    assert jax.vmap(jax.grad(square))(np.ones(1)) == 2


@pytest.mark.parametrize("key", [KEY, jax.random.PRNGKey(1), jax.random.key(2, impl="rbg")])
def test_the_keys_are_those_of_jax(key):
    ours = [*split_keys(key, 3), fold_in(key, 7)]
    theirs = [*jax.random.split(key, 3), jax.random.fold_in(key, 7)]
    assert all((x == y).all() for x, y in zip(ours, theirs, strict=True))
