"""Sequences, in which the context of a frame is the frames before it."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from rbmjax._core.checks import check_count, check_width
from rbmjax._core.memory import check_fits_on_host, check_steps_fit
from rbmjax._core.printing import warn
from rbmjax.crbm.model import CRBM, check_crbm
from rbmjax.crbm.sampling import sample
from rbmjax.data.arguments import VisibleStates, compiled
from rbmjax.data.arrays import ArrayInput, as_array, is_traced
from rbmjax.kernels.keys import split
from rbmjax.sampling.protocol import Sampler

_MOST_SPREADS_FROM_ZERO = 5


def past_frames(frames: ArrayInput, lengths: ArrayInput, *, order: int) -> Any:
    """The context of each frame: the `order` frames before it in its own piece, the oldest first.

    Zeros stand for the frames before a piece's start, so centre a series that lies far from 0.

    Args:
        frames: `(rows, size)`, with the pieces joined end to end.
        lengths: The number of frames in each piece: `[len(frames)]` if there is just one.
        order: The number of past frames. It is static.

    Returns:
        An array of shape `(rows, order * size)`, in the type of `frames`. It is NumPy's unless
        `frames` is JAX's.

    Examples:
        >>> rj.crbm.past_frames([[1], [2], [3], [4], [5]], [3, 2], order=2).tolist()
        [[0, 0], [0, 1], [1, 2], [0, 0], [0, 4]]
    """
    check_count("order", order)
    frames, lengths = as_array("frames", frames), as_array("lengths", lengths)
    if frames.ndim != 2:
        raise ValueError(
            f"frames has shape {frames.shape}, but expected (rows, size). Join the pieces with "
            "np.concatenate, and give a single series one column: frames[:, None]."
        )
    if not is_traced(lengths):
        _check_lengths(np.asarray(lengths), len(frames))
    if not is_traced(frames) and len(frames):
        _warn_if_far_from_zero(np.asarray(frames))
    check_fits_on_host("The context", int(order) * frames.size, frames.dtype, "Lower order.")
    xp: Any = jnp if isinstance(frames, Array) or is_traced(lengths) else np
    rows, ends = xp.arange(len(frames)), xp.cumsum(lengths)
    starts = (ends - lengths)[xp.searchsorted(ends, rows, side="right")]
    past = rows[:, None] + xp.arange(-order, 0)
    after_zeros = xp.pad(frames, [(1, 0), (0, 0)])
    return after_zeros[xp.where(past >= starts[:, None], past + 1, 0)].reshape(
        len(frames), order * frames.shape[1]
    )


@compiled("num_frames", "num_steps", "sampler")
def continuation(
    key: Array,
    crbm: CRBM,
    frames: VisibleStates,
    *,
    num_frames: int,
    num_steps: int = 100,
    sampler: Sampler | None = None,
) -> Array:
    """Draw the frames that follow these, in one scan. The counts and the sampler are static.

    Args:
        key: A random key.
        crbm: A model whose context is that of `past_frames`.
        frames: A piece so far, of shape `(frames, visible)`, or several of one length, as
            `(..., frames, visible)`. With no frames, it draws a new piece.
        num_frames: The number of frames to draw.
        num_steps: The most sweeps that a chain may spend on each.
        sampler: A Markov chain, for plain chains.

    Returns:
        The new frames, of shape `(..., num_frames, visible)`.

    Examples:
        >>> rj.crbm.continuation(key, rj.init_crbm(key, 3, 2, 6), np.eye(3), num_frames=5).shape
        (5, 3)
    """
    check_crbm(crbm)
    size = crbm.visible.size
    check_steps_fit("num_frames", num_frames, width=size)
    check_width("frames", frames, size)
    if frames.ndim < 2:
        raise ValueError(f"frames has shape {frames.shape}, but expected (..., frames, {size}).")
    if crbm.context_size % size:
        raise ValueError(
            f"The model's context has {crbm.context_size} columns, which are no whole number of "
            f"frames of {size}. For another kind of context, scan rj.crbm.sample yourself."
        )

    def step(context: Array, key: Array) -> tuple[Array, Array]:
        frame = sample(key, crbm, context, num_steps=num_steps, sampler=sampler)
        return jnp.concatenate([context[..., size:], frame], axis=-1), frame

    past = frames.reshape(*frames.shape[:-2], frames.shape[-2] * size).astype(crbm.rbm.dtype)
    past = jnp.pad(past, [(0, 0)] * (past.ndim - 1) + [(crbm.context_size, 0)])
    _, drawn = lax.scan(step, past[..., -crbm.context_size :], split(key, num_frames))
    return jnp.moveaxis(drawn, 0, -2)


def _warn_if_far_from_zero(frames: np.ndarray) -> None:
    spread = frames.std(axis=0)
    is_far = (abs(frames).min(axis=0) > _MOST_SPREADS_FROM_ZERO * spread) & (spread > 0)
    if is_far.any():
        warn(
            f"Column {is_far.argmax()} of frames lies far from 0, so the zeros before each piece "
            "are outliers, which spoil the forecasts. Subtract frames.mean(axis=0) first."
        )


def _check_lengths(lengths: np.ndarray, num_frames: int) -> None:
    if lengths.ndim != 1 or (lengths < 0).any() or (lengths % 1).any():
        raise ValueError(
            "lengths must be a list with the number of frames in each piece. For one piece, pass "
            "[len(frames)]."
        )
    if lengths.sum() != num_frames:
        raise ValueError(
            f"lengths add up to {lengths.sum()}, but there are {num_frames} frames. Give the "
            "length of every piece."
        )
