"""Checks of your own units, weights, samplers and trainers, for use in your tests."""

from rbmjax.testing.couplings import check_couplings
from rbmjax.testing.sampler import check_sampler
from rbmjax.testing.trainer import check_trainer
from rbmjax.testing.units import check_units

__all__ = ["check_couplings", "check_sampler", "check_trainer", "check_units"]
