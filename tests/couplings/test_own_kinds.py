"""`check_couplings` finds each mistake in a user's kind."""

import jax.numpy as jnp
import numpy as np
import pytest

import rbmjax as rj
from tests.couplings.kinds import Band, start
from tests.helpers import KEY


class Squared(Band):
    def up(self, v):
        return Band(self.taps**2).up(v)


class Reversed(Band):
    def down(self, h):
        return super().down(h)[:, ::-1]


class Misprinted(Band):
    def dense(self):
        return super().dense()[::-1]


class HalfScaled(Band):
    def scaled(self, visible, hidden):
        return self.replace(taps=visible[0] * self.taps * hidden)


@pytest.mark.parametrize(
    ("kind", "message"),
    [(Squared, "linear"), (Reversed, "down must"), (Misprinted, "up must"), (HalfScaled, "scaled")],
)
def test_a_mistake_is_named(kind, message):
    with pytest.raises(AssertionError, match=message):
        rj.testing.check_couplings(KEY, kind(jnp.zeros((3, 4))))


def test_indices_are_no_parameters():
    with pytest.raises(AssertionError, match="must be of floats"):
        rj.testing.check_couplings(KEY, Band(jnp.zeros((3, 4), int)))


def test_units_of_different_scales_need_scaled():
    mixed = rj.Concat((rj.Spin.init(3), rj.Bernoulli.init(3)))
    for units in (rj.Gaussian.init(6), mixed):
        with pytest.raises(TypeError, match="needs a method scaled"):
            rj.free_energy(start("band", units), np.ones(6))
    assert np.isfinite(rj.free_energy(start("band", rj.Spin.init(6)), np.ones(6)))
