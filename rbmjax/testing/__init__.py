"""Checks of your own units and samplers against brute force, for use in your tests."""

from rbmjax.testing.sampler import check_sampler
from rbmjax.testing.units import check_units

__all__ = ["check_sampler", "check_units"]
