"""Block Gibbs sampling."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array, lax
from jax.typing import DTypeLike

from rbmjax._core.checks import check_width
from rbmjax._core.memory import check_steps_fit
from rbmjax._core.mesh import by_chains, mesh_in_force
from rbmjax.data.arguments import CellMask, VisibleStates, compiled
from rbmjax.kernels.keys import split
from rbmjax.rbm.model import RBM, check_rbm
from rbmjax.rbm.sweep import Conditionals, product_dtype, sweep_dtype, sweeps
from rbmjax.sampling.protocol import Sampler

_SWEEPS_AT_ONCE = 4096  # whose keys are held together


def gibbs(*, num_sweeps: int = 1, compute_dtype: DTypeLike | None = None) -> Sampler:
    """A sampler whose step is `num_sweeps` sweeps: draw h from p(h | v), then v from p(v | h).

    `compute_dtype=jnp.bfloat16` rounds the weights to 8 significant bits for the products, which is
    faster on most accelerators. Sums and draws stay in float32, so the chains sample exactly from
    the model with rounded weights. No state is ever rounded: unless the `sites` of both layers are
    whole numbers that the type holds, the model runs in full precision. A trainer with this sampler
    makes its own two products in the same type.

    Args:
        num_sweeps: Gibbs sweeps a step.
        compute_dtype: The type of the products; by default the model's.

    Returns:
        A `Sampler`.

    Examples:
        >>> rbm, sampler = rj.init_rbm(key, 3, 2), rj.gibbs(num_sweeps=5)
        >>> state, _ = sampler.step(key, rbm, sampler.init(key, rbm, np.eye(3)))
        >>> state.v.shape
        (3, 3)
    """
    check_steps_fit("num_sweeps", num_sweeps)
    return _Gibbs(num_sweeps, checked_compute_dtype(compute_dtype))


@compiled()
def gibbs_step(key: Array, rbm: RBM, v: VisibleStates, *, clamp: CellMask = None) -> Array:
    """One sweep of block Gibbs sampling: draw h from p(h | v), then a new v from p(v | h).

    Args:
        key: A random key.
        rbm: The model.
        v: Visible states, of shape `(..., visible)`.
        clamp: A mask that broadcasts to `v`. Cells stay as they are where it is True, so repeated
            steps sample the others given them.

    Returns:
        The new states, in the shape of `v`.

    Examples:
        >>> rj.gibbs_step(key, rj.init_rbm(key, 3, 2), [1, 0, 1], clamp=True).tolist()
        [1.0, 0.0, 1.0]
    """
    sampler = gibbs()
    state, _ = sampler.step(key, rbm, sampler.init(key, rbm, v), clamp=clamp)
    return state.v


def sampler_or_gibbs(sampler: Sampler | None) -> Sampler:
    if sampler is not None and not hasattr(sampler, "step"):
        raise TypeError(f"sampler is {sampler!r}, but must be a Sampler, such as rj.gibbs().")
    return gibbs() if sampler is None else sampler


def take_steps(sampler: Sampler, keys: Array, rbm: RBM, state: Any, clamp: Array | None) -> Any:
    """The state after a step for each key."""
    if isinstance(sampler, _Gibbs) and mesh_in_force() is None:
        length = max(_SWEEPS_AT_ONCE // sampler.num_sweeps, 1)
        num_blocks = max(len(keys) - 1, 0) // length
        if num_blocks:
            blocks = keys[: num_blocks * length].reshape(num_blocks, length, *keys.shape[1:])
            state, _ = lax.scan(
                lambda x, own: (sampler.steps(own, rbm, x, clamp), None), state, blocks
            )
        return sampler.steps(keys[num_blocks * length :], rbm, state, clamp)

    def step(state: Any, key: Array) -> tuple[Any, None]:
        return by_chains(sampler.step(key, rbm, state, clamp=clamp)[0]), None

    return lax.scan(step, by_chains(state), keys)[0]


def checked_compute_dtype(compute_dtype: DTypeLike | None) -> jnp.dtype | None:
    dtype = None if compute_dtype is None else jnp.dtype(compute_dtype)
    if dtype is not None and not jnp.issubdtype(dtype, jnp.floating):
        raise ValueError(f"compute_dtype is {dtype}, but must be a float, such as jnp.bfloat16.")
    return dtype


class _GibbsState(struct.PyTreeNode):
    v: Array

    _sharded = by_chains


@dataclasses.dataclass(frozen=True)
class _Gibbs:
    num_sweeps: int
    compute_dtype: jnp.dtype | None

    @compiled("self")
    def init(self, key: Array, rbm: RBM, v: VisibleStates) -> _GibbsState:
        check_rbm(rbm)
        check_width("v", v, rbm.visible.size)
        return _GibbsState(v.astype(rbm.dtype))

    @compiled("self")
    def step(
        self, key: Array, rbm: RBM, state: _GibbsState, *, clamp: CellMask = None
    ) -> tuple[_GibbsState, dict[str, Array]]:
        return self.steps(key[None], rbm, state, clamp), {}

    def steps(self, keys: Array, rbm: RBM, state: _GibbsState, clamp: Array | None) -> _GibbsState:
        """A step for each key, as one run of sweeps, through which the kernel keeps its fields."""
        if clamp is not None:
            check_clamp(clamp, state.v)
        pairs = jax.vmap(lambda key: split(key, (self.num_sweeps, 2)))(keys)
        dtype = product_dtype(rbm, self.compute_dtype)
        v = sweeps(
            lax.collapse(pairs, 0, 2),
            Conditionals(rbm.visible, rbm.hidden, rbm.weights, dtype=dtype),
            state.v.astype(sweep_dtype(rbm, self.compute_dtype)),
            clamp,
        ).astype(state.v.dtype)
        # Clamp once more, since the sweeps held a clamped grey level rounded.
        return _GibbsState(v if clamp is None else jnp.where(clamp, state.v, v))


def check_clamp(clamp: Array, v: Array) -> None:
    sizes = zip(reversed(clamp.shape), reversed(v.shape), strict=False)
    broadcasts = clamp.ndim <= v.ndim and all(ours in (1, theirs) for ours, theirs in sizes)
    could_be_indices = clamp.dtype != bool and clamp.shape[-1:] != v.shape[-1:]
    if not broadcasts or could_be_indices:
        raise ValueError(
            f"clamp has shape {clamp.shape} and type {clamp.dtype}, but expected a mask of True "
            f"and False that broadcasts to {v.shape}."
        )
