"""What only a model of real size, or a second process, can show of a device's arithmetic."""

import os

import jax
import numpy as np
import optax
import pytest
from scipy.special import expit

import rbmjax as rj
from tests import oracle
from tests.helpers import KEY, ROOT, assert_identical, python, random_rbm

pytestmark = pytest.mark.oracle

RBM = random_rbm(784, 500, scale=0.3)
ROWS = np.random.default_rng(1).random((2048, 784)) < 0.2


def test_a_free_energy_loses_only_the_rounding_of_float32():
    a, b, w = oracle.parameters(RBM)
    truth = -ROWS.astype(float) @ a - np.logaddexp(0, b + ROWS @ w).sum(axis=1)
    np.testing.assert_allclose(rj.free_energy(RBM, ROWS), truth, rtol=0, atol=2e-3)
    # As TF32 would round them.
    coarse = RBM.replace(weights=RBM.weights.astype("float16").astype("float32"))
    assert np.abs(rj.free_energy(coarse, ROWS) - truth).max() > 2e-3


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [None, "bfloat16"])
def test_a_wide_sweep_draws_each_unit_as_often_as_it_should(dtype):
    # With its hidden units pinned by their biases, a sweep has a known mean.
    on = np.random.default_rng(2).random(500) < 0.2
    rbm = RBM.replace(hidden=rj.Bernoulli(np.float32(np.where(on, 100, -100))))
    rounded = rbm.replace(weights=rbm.weights.astype(dtype or "float32").astype("float32"))
    a, _, w = oracle.parameters(rounded)
    count, sampler = 20_000, rj.gibbs(compute_dtype=dtype)
    draws = rj.sample(KEY, rbm, num_samples=count, num_steps=1, sampler=sampler, start=ROWS[0])
    p = expit(a + w @ on)
    errors = (np.asarray(draws).mean(axis=0, dtype=float) - p) / np.sqrt(p * (1 - p) / count)
    errors = errors[count * p * (1 - p) > 10]  # where they are near enough to normal
    assert abs(errors.mean()) < 4.5 / np.sqrt(len(errors))
    assert abs(errors.std() - 1) < 4.5 / np.sqrt(2 * len(errors))


def fit(folder, num_steps):
    trainer = rj.pcd(optax.adam(1e-3), sampler=rj.gibbs(num_sweeps=2))
    start = rj.init_rbm(KEY, 784, 500, data=ROWS)
    return rj.fit(KEY, start, ROWS, trainer=trainer, num_steps=num_steps, checkpoint=folder)[0]


@pytest.mark.slow
def test_a_run_that_another_process_resumes_ends_bit_for_bit(tmp_path):
    flags = os.environ.get("XLA_FLAGS", "")
    if jax.default_backend() == "gpu":  # or each process may tune its way to other kernels
        flags += " --xla_gpu_deterministic_ops=true"

    def run(name, num_steps):
        code = (
            "import sys, rbmjax as rj; from tests.scale.test_device import fit; "
            f"rj.save(sys.argv[1] + '.safetensors', fit(sys.argv[1], {num_steps}))"
        )
        python("-W", "ignore", "-c", code, tmp_path / name, cwd=ROOT, XLA_FLAGS=flags)
        return rj.load(tmp_path / f"{name}.safetensors")

    half = run("broken", 50)
    resumed, whole = run("broken", 100), run("whole", 100)
    assert (resumed.weights != half.weights).any()
    assert_identical(resumed, whole)
