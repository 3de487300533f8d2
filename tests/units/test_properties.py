"""Laws that hold for any shape, type of data and pairing of units, on seeded random cases."""

import jax
import numpy as np
import optax
import pytest
from scipy.special import logsumexp, softmax

import rbmjax as rj
from tests import oracle
from tests.helpers import KEY, assert_close, assert_identical, paired

SHAPES = [(), (1,), (5,), (2, 3), (0,)]


def random_layer(rng, *, real):
    size = int(rng.integers(1, 3))
    finite = [rj.Bernoulli.init(size), rj.Spin.init(size), rj.Categorical.init(1, size + 1)]
    parts = [finite[i] for i in rng.choice(3, rng.integers(not real, 3), replace=False)]
    if real:
        parts.insert(rng.integers(len(parts) + 1), (rj.Gaussian, rj.DReLU)[rng.integers(2)].init(1))
    return parts[0] if len(parts) == 1 else rj.Concat(tuple(parts))


@pytest.fixture(params=range(6))
def case(request):
    """An RBM, some of its visible states in a type that holds them, and the truth about those."""
    seed = request.param
    rng = np.random.default_rng(seed)
    visible, hidden = (random_layer(rng, real=seed % 3 == side) for side in (1, 2))
    v, h, log_f = oracle.joint(rbm := paired(visible, hidden, seed=seed))
    picks = rng.choice(len(v), SHAPES[seed % 5], p=softmax(logsumexp(log_f, axis=1)))
    types = [bool, np.uint8, np.int8, np.int64, np.float16, np.float64]
    types = [dtype for dtype in types if (v.astype(dtype) == v).all()]
    rows = v[picks].astype(types[rng.integers(len(types))])
    return rbm, rows, log_f[picks], h, logsumexp(log_f)


@pytest.mark.slow
def test_likelihoods_and_means_agree_with_enumeration(case):
    rbm, rows, log_f, h, log_z = case
    assert_close(rj.exact_log_partition(rj.transpose(rbm)), log_z, atol=1e-4)
    assert_close(rj.hidden_mean(rbm, rows), softmax(log_f, axis=-1) @ h, atol=1e-4)
    log_p = rj.log_prob(rbm, rows, log_z=log_z)
    # On a real line, the oracle has the mass of a cell of its grid and we have a density.
    steps = np.diff(np.sort(oracle.layer(rbm.visible)[0], axis=0), axis=0).max(axis=0)
    cell = steps.min() if rbm.visible.sites is None else 1  # finite columns step by 1 or more
    assert log_p.shape == rows.shape[:-1]
    assert_close(log_p, logsumexp(log_f, axis=-1) - log_z - np.log(cell), atol=1e-4)


@pytest.mark.slow
def test_a_sweep_keeps_the_shape_the_support_and_what_is_clamped(case):
    rbm, rows, *_ = case
    first = getattr(rbm.visible, "parts", [rbm.visible])[0]
    clamp = np.arange(rbm.visible.size) < first.size
    moved = rj.gibbs_step(KEY, rbm, rows, clamp=clamp)
    assert moved.shape == rows.shape and moved.dtype == np.float32
    assert rbm.visible.supports(moved).all()
    assert_close(moved[..., clamp], rows[..., clamp].astype(np.float32), atol=0)


def test_a_file_gives_the_model_back(case, tmp_path):
    rj.save(tmp_path / "model", case[0])
    assert_identical(rj.load(tmp_path / "model"), case[0])


@pytest.mark.slow
def test_training_is_blind_to_the_type_of_the_data(case):
    rbm, rows, *_ = case
    data = np.asarray(rj.exact_sample(KEY, rbm, num_samples=7))
    options = {"trainer": rj.pcd(optax.sgd(0.1), num_chains=3), "num_steps": 4, "batch_size": 5}
    ours, theirs = (rj.train(KEY, rbm, x, **options)[0] for x in (data.astype(rows.dtype), data))
    assert_close(ours, theirs)
    assert jax.tree.structure(ours) == jax.tree.structure(rbm)
    assert (ours.weights != rbm.weights).any()
