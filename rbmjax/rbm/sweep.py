"""The Gibbs sweep, which sampling, tempering and annealing all go through."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from rbmjax import couplings
from rbmjax.rbm.model import RBM, has_real_units
from rbmjax.units.protocol import Units


class Conditionals(NamedTuple):
    """p(h | v) and p(v | h) of the RBM with these layers and the weights t W."""

    visible: Units
    hidden: Units
    products: couplings.Products
    t: Any = 1


def sweep(
    keys: Array, rbm: Conditionals, v: Array, clamp: Array | None, field: Array | None = None
) -> Array:
    """Draw h from p(h | v), and then v from p(v | h) in the cells that `clamp` leaves free.

    It takes a pair of keys. A caller that has the hidden `field` t v'W already passes that too.
    """
    h = rbm.hidden.sample(keys[0], rbm.t * rbm.products.up(v) if field is None else field)
    drawn = rbm.visible.sample(keys[1], rbm.t * rbm.products.down(h)).astype(v.dtype)
    return drawn if clamp is None else jnp.where(clamp, v, drawn)


def sweep_products(rbm: RBM, compute_dtype: jnp.dtype | None = None) -> couplings.Products:
    """An accelerator's quick product would round away the spread of a column with an offset."""
    dtype = None if has_real_units(rbm) else sweep_dtype(rbm, compute_dtype)
    return couplings.products(rbm.weights, dtype)


def swap_products(rbm: RBM, compute_dtype: jnp.dtype | None = None) -> couplings.Products:
    """The upward one decides tempering's swaps, so it is precise unless the weights are rounded."""
    products = sweep_products(rbm, compute_dtype)
    is_rounded = sweep_dtype(rbm, compute_dtype) != rbm.dtype
    return products if is_rounded else products._replace(up=couplings.products(rbm.weights).up)


def sweep_dtype(rbm: RBM, compute_dtype: jnp.dtype | None) -> jnp.dtype:
    return rbm.dtype if compute_dtype is None or has_real_units(rbm) else compute_dtype
