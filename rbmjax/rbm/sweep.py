"""The Gibbs sweep, which sampling, tempering and annealing all go through."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array, lax

from rbmjax import couplings
from rbmjax._core.device import by_device
from rbmjax.kernels.primitive import with_kernel
from rbmjax.rbm.model import RBM
from rbmjax.rbm.native import can_run, run_chains
from rbmjax.units.protocol import Units

_LEAST_LONE_SWEEP = 2**18  # multiplications; fewer take less time than a call among XLA's threads


class Conditionals(struct.PyTreeNode):
    """p(h | v) and p(v | h) of the RBM with these layers and the weights t W."""

    visible: Units
    hidden: Units
    weights: couplings.Weights
    t: Any = 1.0
    dtype: jnp.dtype | None = struct.field(pytree_node=False, default=None)  # of the products


def sweep(
    keys: Array,
    rbm: Conditionals,
    products: couplings.Products,
    v: Array,
    clamp: Array | None,
    field: Array | None = None,
) -> Array:
    """Draw h from p(h | v), and then v from p(v | h) in the cells that `clamp` leaves free.

    It takes a pair of keys. A caller that has the hidden `field` t v'W already passes that too.
    """
    h = rbm.hidden.sample(keys[0], rbm.t * products.up(v) if field is None else field)
    drawn = rbm.visible.sample(keys[1], rbm.t * products.down(h)).astype(v.dtype)
    return drawn if clamp is None else jnp.where(clamp, v, drawn)


def sweeps(
    keys: Array, rbm: Conditionals, v: Array, clamp: Array | None, field: Array | None = None
) -> Array:
    """A sweep for each pair of keys, by the kernel if that can. `field` serves the first."""
    has_usual_dtype = rbm.dtype is None or rbm.dtype in (jnp.float32, jnp.bfloat16)
    if has_usual_dtype and can_run(keys, [(rbm.visible, rbm.hidden)], rbm.weights, v):
        # Tempering, which gives the field, runs all its rungs in one call.
        is_lone = len(keys) == 1 and field is None
        if not is_lone or v.size * rbm.hidden.size >= _LEAST_LONE_SWEEP:
            return with_kernel(_native_sweeps, _sweeps, keys, rbm, v, clamp, field)
    return _sweeps(keys, rbm, v, clamp, field)


def product_dtype(rbm: RBM, compute_dtype: jnp.dtype | None = None) -> jnp.dtype | None:
    """The type for quick products, or None for full precision if those could round a state."""
    dtype = rbm.dtype if compute_dtype is None else compute_dtype
    # An accelerator's quick product of a wider type may keep as few bits as bfloat16 has.
    narrowest = jnp.finfo(dtype if dtype.itemsize <= 2 else jnp.bfloat16)
    limit = min(2 ** (narrowest.nmant + 1), float(narrowest.max))
    is_exact = all(_has_whole_states(units, limit) for units in (rbm.visible, rbm.hidden))
    return dtype if is_exact else None


def sweep_products(rbm: RBM) -> couplings.Products:
    return couplings.products(rbm.weights, product_dtype(rbm))


def sweep_dtype(rbm: RBM, compute_dtype: jnp.dtype | None) -> jnp.dtype:
    dtype = product_dtype(rbm, compute_dtype)
    return rbm.dtype if dtype is None else dtype


def _has_whole_states(units: Units, limit: float) -> bool:
    """Whether they lie within `limit` of 0 and of each other, as centering subtracts them."""
    with jax.ensure_compile_time_eval():  # a user's class may list them with jax.numpy
        runs = units.sites
    return runs is not None and all(
        float(x.max(initial=0)) - float(x.min(initial=0)) <= limit
        and (x.dtype.kind in "biu" or (x % 1 == 0).all())
        for x in (np.asarray(run.values) for run in runs)
    )


def _sweeps(
    keys: Array, rbm: Conditionals, v: Array, clamp: Array | None, field: Array | None
) -> Array:
    products = couplings.products(rbm.weights, rbm.dtype)  # which may round and copy the weights
    if field is not None:
        keys, v = keys[1:], sweep(keys[0], rbm, products, v, clamp, field)

    def step(v: Array, keys: Array) -> tuple[Array, None]:
        return sweep(keys, rbm, products, v, clamp), None

    # The host launches each turn of a GPU's loop, so a turn takes several sweeps.
    return lax.scan(step, v, keys, unroll=by_device(cpu=1, accelerator=10))[0]


def _native_sweeps(
    keys: Array, rbm: Conditionals, v: Array, clamp: Array | None, field: Array | None
) -> Array:
    matrix = couplings.dense(rbm.weights)
    if rbm.dtype == jnp.bfloat16:
        matrix = lax.reduce_precision(matrix, exponent_bits=8, mantissa_bits=7)
    layers, ts = [(rbm.visible, rbm.hidden)], jnp.reshape(rbm.t, 1)
    return run_chains(keys, layers, matrix, ts, v, clamp, field)[0]
