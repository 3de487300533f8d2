"""RBMs made from others, by a change of variable or of temperature."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from rbmjax import couplings
from rbmjax._core.checks import check_count
from rbmjax._core.compiling import low_effort_jit
from rbmjax._core.linalg import precise_matmul
from rbmjax._core.memory import check_fits
from rbmjax.data.arguments import compiled
from rbmjax.kernels.draws import normal
from rbmjax.rbm.model import RBM, check_rbm
from rbmjax.units.concat import join
from rbmjax.units.parts import map_parts
from rbmjax.units.protocol import Units
from rbmjax.units.scaling import Scaling, unit_lengths

_SPARE_DIRECTIONS, _ITERATIONS = 7, 20


@compiled("n")
def sharpen(rbm: RBM, n: int) -> RBM:
    """The RBM whose p(v) is proportional to this one's to the power `n`, for typical samples.

    It has `n` copies of the hidden layer and n U_v, so its free energy is n F(v). `n` is static.

    Args:
        rbm: The model.
        n: The power.

    Returns:
        An RBM with `n` times the hidden units.

    Examples:
        >>> rj.sharpen(rj.init_rbm(key, 3, 2), 4).hidden.size
        8
    """
    check_rbm(rbm)
    check_count("n", n)
    num_weights = int(n) * couplings.cost(rbm.weights)
    check_fits(f"{n:,} copies of the weights", num_weights, rbm.dtype, "Lower n.")

    def sharpened(part: Any) -> Units:
        if not hasattr(part, "sharpened"):
            raise TypeError(
                f"Give {type(part).__name__} a method sharpened(n), with energy n U(x)."
            )
        return part.sharpened(n)

    weights = couplings.block([[rbm.weights] * n])
    return RBM(map_parts(sharpened, rbm.visible), join([rbm.hidden] * n), weights)


@jax.jit
def rescale(rbm: RBM, visible: Scaling, hidden: Scaling) -> RBM:
    """The same distribution, once both layers have gone through these changes of variable."""
    layers = visible.apply(rbm.visible), hidden.apply(rbm.hidden)
    return with_product_of(RBM(*layers, rbm.weights), visible, hidden)


@jax.jit
def with_product_of(rbm: RBM, visible: Scaling, hidden: Scaling) -> RBM:
    """The RBM whose energy has these weights between the standardized states."""
    weights = couplings.scaled(rbm.weights, 1 / visible.spread, 1 / hidden.spread)
    return RBM(
        rbm.visible.shifted(-couplings.down(weights, hidden.origin)),
        rbm.hidden.shifted(-couplings.up(weights, visible.origin)),
        weights,
    )


def unitless_weights(rbm: RBM) -> couplings.Weights:
    """The weights between real units of scale 1, and two-valued units that are 0 or 1."""
    return couplings.scaled(rbm.weights, unit_lengths(rbm.visible), unit_lengths(rbm.hidden))


def leading_directions(rbm: RBM, count: int) -> tuple[Array, Array]:
    """The unitless weights' first left singular vectors, as columns, and their singular values.

    They are found by subspace iteration, which needs only products with the weights.
    """
    products, count = couplings.products(unitless_weights(rbm)), min(count, *rbm.weights.shape)
    shape = min(count + _SPARE_DIRECTIONS, *rbm.weights.shape), rbm.hidden.size

    def orthonormal_rows(h: Array) -> Array:
        return jnp.linalg.qr(products.down(h).T).Q.T

    rows = orthonormal_rows(normal(jax.random.key(0), shape, rbm.dtype))
    rows = lax.fori_loop(0, _ITERATIONS, lambda _, x: orthonormal_rows(products.up(x)), rows)
    turn, values, _ = jnp.linalg.svd(products.up(rows), full_matrices=False)
    return precise_matmul(rows.T, turn[:, :count]), values[:count]


def has_modes(rbm: RBM) -> bool:
    """Binary units have a variance of at most 1/4, so weights of a smaller norm cannot hold two."""
    return bool(_norm(rbm) > 4)


@low_effort_jit
def _norm(rbm: RBM) -> Array:
    return leading_directions(rbm, 1)[1][0]
