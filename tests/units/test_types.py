import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats
from scipy.special import log_ndtr, logsumexp

import rbmjax as rj
from rbmjax.units.matching import match
from tests import oracle
from tests.helpers import KEY, assert_close, assert_mean, uneven

TYPES = [
    rj.Bernoulli.init(2),
    rj.Spin.init(2),
    rj.Gaussian.init(1),
    rj.Categorical.init(2, 3),
    rj.DReLU.init(1),
    rj.Concat([rj.Spin.init(2), rj.Concat([rj.Gaussian.init(1), rj.Categorical.init(1, 3)])]),
]


@pytest.mark.slow
@pytest.mark.parametrize("units", TYPES, ids=lambda units: type(units).__name__)
def test_each_type_has_its_documented_energy_and_passes_check_units(units):
    units, field = uneven(units), np.linspace(0.7, -0.5, units.size, dtype=np.float32)
    states, log_weights = oracle.layer(units)
    cgf = jax.jit(lambda units: units.cgf(field))(units)
    assert_close(cgf, logsumexp(log_weights + states @ field))
    rj.testing.check_units(KEY, units)


class WrongCGF(rj.Gaussian):
    def cgf(self, field):
        return super().cgf(field) - self.log_scale.sum()


class SamplesItsMean(rj.Gaussian):
    def sample(self, key, field):
        return self.mean(field) + 0.9 * (super().sample(key, field) - self.mean(field))


class SharesNoise(rj.Gaussian):
    def sample(self, key, field):
        return self.mean(field) + self._scale * jax.random.normal(key, (len(field), 1))


class Overflows(rj.Bernoulli):
    def cgf(self, field):
        return jnp.log(1 + jnp.exp(self.bias + field)).sum(axis=-1)


class WrongShift(rj.Gaussian):
    def shifted(self, field):
        return self.replace(loc=self.loc + field)


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        (WrongCGF, "cgf must sum"),
        (SamplesItsMean, "sample must follow"),
        (SharesNoise, "independently"),
        (Overflows, "must be finite at fields of 10000"),
        (WrongShift, "shifted must"),
    ],
)
def test_check_units_finds_mistakes(kind, message):
    with pytest.raises(AssertionError, match=message):
        rj.testing.check_units(KEY, uneven(kind.init(2), seed=3))


def test_drelu_is_exact_deep_in_the_tails():
    # A negative gap pulls both sides towards the kink, as far into a normal's tail as it is large.
    cuts = np.float32([0.5, 3.9, 4.1, 30, 1e4])
    units, zeros = rj.DReLU.init(5).replace(gap=-cuts), np.zeros((20_000, 5), np.float32)
    draws = np.abs(jax.jit(lambda units: units.sample(KEY, zeros))(units)).astype(float)
    for cut, own in zip(cuts.tolist(), draws.T, strict=True):
        beyond = np.exp(log_ndtr(-cut - own) - log_ndtr(-cut))
        assert stats.kstest(beyond, "uniform").pvalue > 1e-4
    cgf, slopes = jax.jit(jax.value_and_grad(lambda units: units.cgf(zeros[0])))(units)
    x = cuts.astype(float)
    assert_close(cgf, np.sum(x**2 / 2 + log_ndtr(-x) + np.log(2 * np.sqrt(2 * np.pi))))
    assert_mean(draws * x, slopes.gap * x)


def test_types_with_like_arrays_have_different_structures():
    spin, coin = rj.Spin.init(3), rj.Bernoulli.init(3)
    assert jax.tree.structure(spin) != jax.tree.structure(coin)


def test_a_gaussian_matches_columns_with_an_offset_or_no_spread():
    noise = np.random.default_rng(0).normal(size=3000)
    rows = np.column_stack([1e4 + noise, np.full(3000, 0.3), np.zeros(3000)])
    scale = np.exp(match(rj.Gaussian.init(3), rows).log_scale)
    np.testing.assert_allclose(scale, [noise.std(), 3e-5, 1e-4], rtol=1e-3)


def test_large_integers_are_not_wrapped_round():
    rbm = rj.init_rbm(KEY, rj.Gaussian.init(1), 1, data=np.int64([[7e9], [9e9]]))
    assert rbm.visible.loc[0] == pytest.approx(8e9)
    with pytest.warns(UserWarning, match="barely resolves"):
        rj.init_rbm(KEY, rj.Gaussian.init(1), 1, data=np.float64([[30_000], [30_002]]))


MIXED = rj.Concat((rj.Gaussian.init(1), rj.Spin.init(1), rj.Categorical.init(1, 3)))
ROWS = np.array([[0.5, 1, 0, 0, 1], [2.5, -1, 0, 1, 0], [1.5, 1, 1, 0, 0]])


@pytest.mark.parametrize(
    ("place", "value", "message"),
    [
        ((1, 1), 2, "2.0 at row 1, column 1. A spin is -1 or 1"),
        ((1, 1), 0, "pass 2 \\* x - 1"),
        ((2, 3), 1, "row 2, column 2. Each categorical site is one-hot"),
        ((0, 4), 0, "row 0, column 2"),
        ((0, 2), np.nan, "row 0, column 3.*all are NaN"),
        ((0, 0), np.inf, "inf at row 0, column 0"),
        ((slice(None), 1), np.nan, "Column 1 of data is missing in every row"),
        ((slice(None), 0), 1.7e9 + np.arange(3), "Column 0 .* float32 cannot resolve. Subtract"),
        ((slice(None), 0), 1e30 * np.arange(3), "Column 0 .* float32 cannot resolve"),
    ],
)
def test_data_outside_the_support_are_named(place, value, message):
    rows = ROWS.copy()
    rows[place] = value
    with pytest.raises(ValueError, match=message):
        rj.init_rbm(KEY, MIXED, 2, data=rows)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: rj.init_rbm(KEY, MIXED, rj.DReLU.init(2)), "Z can be infinite"),
        (lambda: rj.init_rbm(KEY, MIXED, 2, data=ROWS[:, :3]), "each of the 3 sites"),
        (lambda: rj.Gaussian(np.zeros(2), np.zeros(3)).size, r"log_scale has shape \(3,\)"),
        (lambda: rj.Categorical(np.zeros(6)).size, r"expected \(sites, categories\)"),
        (lambda: rj.Concat((3, 4)).size, "tuple of one or more units"),
    ],
)
def test_bad_layers(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
