"""Checking a kind of weights against its own matrix."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rbmjax import couplings
from rbmjax.couplings import Couplings
from rbmjax.kernels.keys import numpy_generator

_ROWS, _TOLERANCE = 9, 1e-4


def check_couplings(key: Array, weights: Couplings) -> None:
    """Assert that a kind's methods all describe one matrix, which is linear in its arrays.

    The arrays are drawn anew, so their values do not matter. Pass a small example, whose two layers
    differ in size if they can.

    Args:
        key: A random key.
        weights: The weights to check.

    Raises:
        AssertionError: Naming the first method that failed.

    Examples:
        >>> rj.testing.check_couplings(key, rj.init_rbm(key, 3, 2, edges=[[0, 1], [2, 0]]).weights)
    """
    if not isinstance(weights, Couplings):
        raise TypeError(
            f"weights is a {type(weights).__name__}, but must derive from rj.Couplings."
        )
    if any(
        getattr(x, "dtype", None) not in (np.float32, np.float64) for x in jax.tree.leaves(weights)
    ):
        raise AssertionError(
            "Each array is trained, so it must be of floats. Hold indices and sizes as tuples and "
            "ints, in a struct.field(pytree_node=False)."
        )
    rng, (below, above) = numpy_generator(key), weights.shape

    def noise(*shape: int) -> Array:
        return jnp.asarray(rng.normal(size=shape), weights.dtype)

    first, second = (jax.tree.map(lambda x: noise(*x.shape), weights) for _ in range(2))
    v, h, matrix = noise(_ROWS, below), noise(_ROWS, above), _matrix(first)
    _require(matrix.shape, (below, above), "shape must be that of the matrix")
    _require(
        _matrix(jax.tree.map(lambda x, y: x - 2 * y, first, second)),
        matrix - 2 * _matrix(second),
        "The matrix must be linear in the arrays",
    )
    _require(jax.jit(couplings.up)(first, v), np.asarray(v) @ matrix, "up must give v'W")
    _require(jax.jit(couplings.down)(first, h), np.asarray(h) @ matrix.T, "down must give Wh")
    slope = jax.jit(couplings.outer, static_argnums=3)(first, v, h, None)
    _require(
        sum(np.vdot(x, y) for x, y in zip(*map(jax.tree.leaves, (slope, second)), strict=True)),
        np.vdot(np.asarray(v) @ _matrix(second), h),
        "The gradient in the arrays must be that of v'Wh",
    )
    factors = _shareable(first, jnp.exp(noise(below)), jnp.exp(noise(above)))
    scaled = jax.jit(couplings.scaled)(first, *factors)
    if jax.tree.structure(scaled) != jax.tree.structure(first):  # type: ignore[operator]
        raise AssertionError("scaled must give weights of the same kind.")
    _require(_matrix(scaled), np.outer(*factors) * matrix, "scaled must give visible * W * hidden")


def _shareable(weights: Couplings, visible: Array, hidden: Array) -> tuple[Any, Any]:
    """Factors that differ only if the kind has no parameter that serves several pairs."""
    count = sum(x.size for x in jax.tree.leaves(weights))
    if couplings.scales_each_unit(weights) and np.count_nonzero(_matrix(weights)) <= count:
        return visible, hidden
    return jnp.full_like(visible, visible[0]), jnp.full_like(hidden, hidden[0])


def _matrix(weights: Couplings) -> np.ndarray:
    with jax.default_matmul_precision("highest"):
        return np.asarray(jax.jit(couplings.dense)(weights), np.float64)


def _require(actual: Any, expected: Any, rule: str) -> None:
    limit = _TOLERANCE * (1 + np.abs(expected).max())
    is_alike = np.shape(actual) == np.shape(expected)
    if not (is_alike and np.abs(np.subtract(actual, expected)).max() <= limit):
        raise AssertionError(f"{rule}.")
