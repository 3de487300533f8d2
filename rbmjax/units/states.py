"""Enumerating the states of a finite layer."""

import itertools
import math
import operator
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike

from rbmjax.units.protocol import Units

STATES_PER_BLOCK = 1024


def count_states(units: Units) -> float:
    """The number of states, which is infinite past 2^1000."""
    if units.sites is None:
        return math.inf
    count = math.prod(len(run.values) ** run.number for run in units.sites)
    return float(count) if count < 2**1000 else math.inf


def block_length(units: Units, most: int = STATES_PER_BLOCK) -> int:
    """The number of states of as many leading sites as have at most `most`."""
    levels = (len(run.values) for run in units.sites or () for _ in range(run.number))
    counts = itertools.accumulate(levels, operator.mul, initial=1)
    return max(itertools.takewhile(lambda count: count <= most, counts))


def map_states(function: Callable[[Array], Array], units: Units, dtype: DTypeLike) -> Array:
    """Stack `function(block)` over equal blocks of rows that together hold each state once."""
    length = block_length(units)
    first = states_at(units, jnp.arange(length), dtype)
    changes = first - first[0]  # the same in every block
    starts = jnp.arange(0, int(count_states(units)), length)
    return lax.map(lambda start: function(states_at(units, start[None], dtype) + changes), starts)


def states_at(units: Units, index: Array, dtype: DTypeLike) -> Array:
    """Read each index as a number with one digit a site."""
    columns = []
    for run in units.sites or ():
        levels = len(run.values)
        digits = index[:, None] // jnp.asarray(levels ** np.arange(run.number)) % levels
        columns.append(jnp.asarray(run.values, dtype)[digits].reshape(len(index), -1))
        index = index // levels**run.number
    return jnp.concatenate(columns, axis=1)
