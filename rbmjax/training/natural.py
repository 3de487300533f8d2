"""The natural gradient (Amari 1998), which physics knows as stochastic reconfiguration."""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.scipy.sparse.linalg import cg
from jax.typing import ArrayLike

from rbmjax._core.checks import check_real, check_shape, check_table, layout_of
from rbmjax.data.arguments import RowWeights, VisibleStates, compiled
from rbmjax.data.arrays import ArrayInput, is_traced
from rbmjax.data.batch import Batch
from rbmjax.rbm.energies import free_energy
from rbmjax.rbm.model import RBM, check_rbm, in_one_dtype
from rbmjax.tables.naming import named_like


def natural_gradient(
    rbm: RBM,
    samples: ArrayInput,
    gradient: RBM,
    *,
    damping: ArrayLike,
    sample_weight: ArrayInput = None,
    tolerance: ArrayLike = 1e-6,
) -> RBM:
    """(S + damping I)^-1 gradient, where S is the covariance of dF over the samples.

    S is the Fisher matrix of p(v), and four times the quantum geometric tensor of sqrt(p). It is
    never formed: each iteration of conjugate gradients costs about two free energies.

    Args:
        rbm: The model, with any units and kind of weights.
        samples: `(rows, visible)`, drawn from the model.
        gradient: The gradient of any loss in the model, as `jax.grad` gives it.
        damping: Above 0. More of it takes fewer iterations, and a shorter step.
        sample_weight: `(rows,)`. With every state and its probability, S is exact.
        tolerance: The residual at which to stop, as a share of the gradient's length.

    Returns:
        The direction, as an RBM like `gradient`. Pass it to an optimiser such as `optax.sgd`.

    Examples:
        >>> rbm = rj.init_rbm(key, 3, 2)
        >>> gradient = jax.grad(lambda x: rj.free_energy(x, np.ones(3)))(rbm)
        >>> samples = rj.exact_sample(key, rbm, num_samples=100)
        >>> rj.natural_gradient(rbm, samples, gradient, damping=1e-3)
        RBM(3 Bernoulli, 2 Bernoulli; 11 float32 parameters)
    """
    check_rbm(rbm)
    for name, value in (("damping", damping), ("tolerance", tolerance)):
        if jnp.ndim(value) or not (is_traced(value) or 0 < value < jnp.inf):  # type: ignore[operator]
            raise ValueError(f"{name} is {value}, but must be a number above 0, such as 1e-3.")
    gradient = named_like(gradient, rbm)
    if layout_of(gradient) != layout_of(rbm):
        raise ValueError(
            f"gradient is {gradient!r}, but must have the arrays of rbm, {rbm!r}. Take it with "
            "jax.grad of a function of the model."
        )
    for x in jax.tree.leaves(gradient):
        check_real("gradient", x)
    return _solve(rbm, samples, gradient, damping, sample_weight, tolerance)


@compiled()
def _solve(
    rbm: RBM,
    samples: VisibleStates,
    gradient: RBM,
    damping: Any,
    sample_weight: RowWeights,
    tolerance: Any,
) -> RBM:
    check_table("samples", samples.shape, rbm.visible.size)
    check_shape("sample_weight", sample_weight, samples.shape[:1], "one weight a row")
    rbm = in_one_dtype(rbm)
    rows = Batch(samples, sample_weight).normalized(rbm.dtype)
    _, slopes_along = jax.linearize(lambda x: free_energy(x, rows.values), rbm)
    weighted_slope = jax.linear_transpose(slopes_along, rbm)

    def damped_fisher_times(direction: RBM) -> RBM:
        slopes: Array = slopes_along(direction)
        (product,) = weighted_slope(rows.weight * (slopes - jnp.sum(rows.weight * slopes)))
        return optax.tree.add_scale(product, jnp.asarray(damping, rbm.dtype), direction)

    # At a length of 1, no square in the iterations leaves float32's range.
    gradient = optax.tree.cast(gradient, rbm.dtype)
    length = optax.tree.max(jax.tree.map(abs, gradient)) + jnp.finfo(rbm.dtype).tiny
    found, _ = cg(damped_fisher_times, optax.tree.scale(1 / length, gradient), tol=tolerance)
    return optax.tree.scale(length, found)
