"""Making an RBM whose free energy is the same under a group of permutations."""

from typing import Any

import numpy as np
from jax import Array

from rbmjax._core.constants import Constant
from rbmjax.couplings.symmetric import Symmetric
from rbmjax.kernels.draws import normal
from rbmjax.rbm.model import RBM
from rbmjax.units.concat import Concat
from rbmjax.units.matching import parameter_dtype
from rbmjax.units.orbits import Orbits
from rbmjax.units.parts import count_sites, describe, site_width, unshared
from rbmjax.units.protocol import Units


def symmetric_rbm(
    key: Array, visible: Units, hidden: Units, group: np.ndarray, scale: float
) -> RBM:
    """With random filters of this scale."""
    visible, hidden = _of_one_type("visible", visible), _of_one_type("hidden", hidden)
    run, rest = divmod(count := count_sites(hidden), len(group))
    if rest:
        raise ValueError(
            f"symmetries has {len(group)} members, which does not divide the {count} hidden units. "
            f"Each filter gives a unit for each member, so try {(run + 1) * len(group)}."
        )
    filters = scale * normal(
        key, (visible.size, run * site_width(hidden)), parameter_dtype(visible)
    )
    return RBM(
        Orbits.of(visible, _of_sites(group, site_width(visible)).min(axis=0)),
        Orbits.of(hidden, np.arange(count) % run),
        Symmetric(filters, Constant(group)),
    )


def _of_one_type(name: str, units: Units) -> Any:
    if isinstance(units, Concat):
        raise TypeError(
            f"{name} is a {type(units).__name__} of {describe(units)} units, but symmetries need "
            "a layer of one type, such as rj.Spin.init(n)."
        )
    return unshared(units)


def _of_sites(group: np.ndarray, width: int) -> np.ndarray:
    """The permutations of the sites, from those of their columns."""
    sites = group[:, ::width] // width
    whole = (width * sites[..., None] + np.arange(width)).reshape(group.shape)
    for row in np.flatnonzero((whole != group).any(axis=1))[:1]:
        raise ValueError(
            f"symmetries[{row}] parts or reorders the {width} columns of a site. Make it move "
            "whole sites."
        )
    return sites
