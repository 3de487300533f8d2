"""Block Gibbs sampling."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array, lax
from jax.typing import DTypeLike

from rbmjax._checks import check_width
from rbmjax._compile import compiled
from rbmjax._data import ArrayInput
from rbmjax._linalg import both_layouts, fast_matmul, precise_matmul
from rbmjax._memory import check_steps_fit
from rbmjax.rbm import RBM, check_rbm, has_real_units
from rbmjax.sampling.protocol import Sampler


def gibbs(*, num_sweeps: int = 1, compute_dtype: DTypeLike | None = None) -> Sampler:
    """A sampler whose step is `num_sweeps` sweeps: draw h from p(h | v), then v from p(v | h).

    `compute_dtype=jnp.bfloat16` rounds the weights to 8 significant bits for the products, which
    is faster on some processors with the type. Sums and draws stay in float32, so binary chains
    sample exactly from the model with rounded weights. A model with real-valued units, whose
    states would be rounded too, always runs in full precision. A trainer with this sampler
    makes its own two products in the same type.
    """
    check_steps_fit("num_sweeps", num_sweeps)
    return _Gibbs(num_sweeps, checked_compute_dtype(compute_dtype))


@compiled()
def gibbs_step(key: Array, rbm: RBM, v: ArrayInput, *, clamp: ArrayInput = None) -> Array:
    """One sweep from `v`, of shape `(..., visible)`: h ~ p(h | v), then a new v ~ p(v | h).

    Cells where `clamp` is True stay as they are, so repeated steps sample the others given them.
    `clamp` broadcasts to the shape of `v`.
    """
    sampler = gibbs()
    state, _ = sampler.step(key, rbm, sampler.init(key, rbm, v), clamp=clamp)
    return state.v


def sampler_or_gibbs(sampler: Sampler | None) -> Sampler:
    if sampler is not None and not hasattr(sampler, "step"):
        raise TypeError(f"sampler is {sampler!r}, but must be a Sampler, such as rj.gibbs().")
    return gibbs() if sampler is None else sampler


def checked_compute_dtype(compute_dtype: DTypeLike | None) -> jnp.dtype | None:
    dtype = None if compute_dtype is None else jnp.dtype(compute_dtype)
    if dtype is not None and not jnp.issubdtype(dtype, jnp.floating):
        raise ValueError(f"compute_dtype is {dtype}, but must be a float, such as jnp.bfloat16.")
    return dtype


def sweep_dtype(rbm: RBM, compute_dtype: jnp.dtype | None) -> jnp.dtype:
    return rbm.weights.dtype if compute_dtype is None or has_real_units(rbm) else compute_dtype


def sweep_matmul(rbm: RBM) -> Callable[[Array, Array], Array]:
    """An accelerator's quick product would round away the spread of a column with an offset."""
    return precise_matmul if has_real_units(rbm) else fast_matmul


class _GibbsState(struct.PyTreeNode):
    v: Array


@dataclasses.dataclass(frozen=True)
class _Gibbs:
    num_sweeps: int
    compute_dtype: jnp.dtype | None

    @compiled("self")
    def init(self, key: Array, rbm: RBM, v: Array) -> _GibbsState:
        check_rbm(rbm)
        check_width("v", v, rbm.visible.size)
        return _GibbsState(v.astype(rbm.weights.dtype))

    @compiled("self")
    def step(
        self, key: Array, rbm: RBM, state: _GibbsState, *, clamp: Array | None = None
    ) -> tuple[_GibbsState, dict[str, Array]]:
        if clamp is not None:
            check_clamp(clamp, state.v)
        upward, downward = both_layouts(rbm.weights, sweep_dtype(rbm, self.compute_dtype))
        dtype, matmul = state.v.dtype, sweep_matmul(rbm)

        def clamped(v: Array) -> Array:
            return v if clamp is None else jnp.where(clamp, state.v.astype(v.dtype), v)

        def sweep(v: Array, keys: Array) -> tuple[Array, None]:
            h = rbm.hidden.sample(keys[0], matmul(v, upward).astype(dtype))
            v = rbm.visible.sample(keys[1], matmul(h, downward).astype(dtype))
            return clamped(v.astype(upward.dtype)), None

        keys = jax.random.split(key, (self.num_sweeps, 2))
        v, _ = lax.scan(sweep, state.v.astype(upward.dtype), keys)
        # Clamp once more, since the sweeps held a clamped grey level rounded.
        return _GibbsState(clamped(v.astype(dtype))), {}


def check_clamp(clamp: Array, v: Array) -> None:
    sizes = zip(reversed(clamp.shape), reversed(v.shape), strict=False)
    broadcasts = clamp.ndim <= v.ndim and all(ours in (1, theirs) for ours, theirs in sizes)
    could_be_indices = clamp.dtype != bool and clamp.shape[-1:] != v.shape[-1:]
    if not broadcasts or could_be_indices:
        raise ValueError(
            f"clamp has shape {clamp.shape} and type {clamp.dtype}, but expected a mask of True "
            f"and False that broadcasts to {v.shape}."
        )
