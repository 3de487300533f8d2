"""Small models, and assertions that many tests make."""

import contextlib
import itertools
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tqdm
from scipy import stats

import rbmjax as rj
from tests import oracle

KEY = jax.random.key(0)
ROOT = Path(__file__).parent.parent


def random_rbm(visible=4, hidden=3, *, seed=0, scale=1.0, dtype=np.float32):
    rng = np.random.default_rng(seed)
    shapes = [visible, hidden, (visible, hidden)]
    a, b, w = (jnp.asarray(scale * rng.normal(size=shape), dtype) for shape in shapes)
    return rj.RBM(rj.Bernoulli(a), rj.Bernoulli(b), w)


def uneven(units, *, seed=0):
    """The units with random parameters."""
    rng = np.random.default_rng(seed)
    return jax.tree.map(lambda x: np.float32(0.4 * rng.normal(size=x.shape)), units)


def paired(visible, hidden, *, seed=0):
    """An RBM between any units, with random parameters."""
    return uneven(rj.RBM(visible, hidden, np.zeros((visible.size, hidden.size))), seed=seed)


def two_modes():
    """Nearly all mass is at all zeros or all ones, and Gibbs chains hardly ever cross."""
    return rj.RBM(
        rj.Bernoulli(jnp.full(10, -8.0)), rj.Bernoulli(jnp.full(8, -9.9)), jnp.full((10, 8), 2.0)
    )


def random_dbn(sizes, *, seed=0, **options):
    pairs = enumerate(itertools.pairwise(sizes))
    return rj.DBN(tuple(random_rbm(*pair, seed=seed + i, **options) for i, pair in pairs))


def untied(dbn, *, seed=50):
    """The DBN with a q of its own."""
    return dbn.replace(recognition=uneven(dbn.layers[:-1], seed=seed))


def labelled(dbn, num_labels=3, *, seed=60):
    *lower, top = rj.dbn.add_labels(dbn, num_labels).layers
    top = jax.tree.map(lambda x: 2.5 * x, uneven(top, seed=seed))
    return dbn.replace(layers=(*lower, top), num_labels=num_labels)


def random_dbm(sizes, *, scale=2.0):
    units = tuple(rj.Bernoulli.init(size) if isinstance(size, int) else size for size in sizes)
    weights = tuple(np.zeros((a.size, b.size)) for a, b in itertools.pairwise(units))
    return jax.tree.map(lambda x: scale * x, uneven(rj.DBM(units, weights)))


def rows_from(rbm, count, *, seed=0):
    """Exact samples."""
    p = np.exp(oracle.log_marginal(rbm))
    rows = np.random.default_rng(seed).choice(oracle.states(rbm.visible.size), count, p=p)
    return rows.astype(np.uint8)


def clustered_rows(count, *, seed=0):
    """Noisy copies of three patterns, which independent units fit badly."""
    rng = np.random.default_rng(seed)
    patterns = np.uint8([[1, 1, 1, 0, 0, 0], [0, 0, 0, 1, 1, 1], [1, 0, 0, 0, 0, 1]])
    return rng.choice(patterns, count, p=[0.5, 0.3, 0.2]) ^ (rng.random((count, 6)) < 0.07)


def stacked(*trees):
    return jax.tree.map(lambda *leaves: jnp.stack(leaves), *trees)


def assert_close(actual, expected, atol=2e-5):
    for x, y in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        assert np.shape(x) == np.shape(y)
        np.testing.assert_allclose(x, y, rtol=0, atol=atol, equal_nan=False)


def assert_identical(actual, expected):
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    assert_close(actual, expected, atol=0)


def assert_frequencies(rows, p):
    """A chi-squared test that a right sampler fails one time in ten thousand."""
    assert np.isin(rows, [0, 1]).all()
    counts, expected = len(rows) * oracle.histogram(rows), len(rows) * p
    assert not counts[p == 0].any()
    rare = expected < 5  # pooled, as the test's approximation needs
    counts, expected = (np.append(x[~rare], x[rare].sum()) for x in (counts, expected))
    kept = expected > 0
    assert stats.chisquare(counts[kept], expected[kept]).pvalue > 1e-4


def assert_mean(draws, expected):
    """The mean over the first axis is within 4.5 standard errors."""
    draws = np.asarray(draws, np.float64)
    stderr = draws.std(axis=0, ddof=1) / np.sqrt(len(draws))
    np.testing.assert_array_less(np.abs(draws.mean(axis=0) - expected), 4.5 * stderr + 2e-5)


def python(*arguments, cwd, **environment):
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@contextlib.contextmanager
def interrupted_after(num_steps, restarts=0):
    done = []

    def update(bar, length):
        done.append(length)
        if sum(done) >= num_steps and sum(x < 0 for x in done) >= restarts:
            raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch, pytest.warns(UserWarning, match="interrupted"):
        patch.setattr(tqdm.tqdm, "update", update)
        yield


def data_file(name):
    folder = os.environ.get("RBMJAX_DATA")
    if not folder or not (Path(folder) / name).exists():
        pytest.skip(f"needs {name} in the folder that RBMJAX_DATA names")
    return Path(folder) / name


class Tally(NamedTuple):
    """A trainer that learns nothing, and reports what it was given."""

    class State(NamedTuple):
        rbm: rj.RBM

    def init(self, key, rbm, data):
        return self.State(rbm)

    def step(self, key, state, batch, *, sample_weight=None, observed=None):
        return state, {"batch": batch} | ({} if sample_weight is None else {"w": sample_weight})
