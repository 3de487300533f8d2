"""The pairwise couplings of visible units that are left once the hidden layer is summed out."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from rbmjax import couplings
from rbmjax._core.checks import check_shape, check_table
from rbmjax._core.linalg import precise_matmul
from rbmjax._core.memory import check_fits
from rbmjax.analysis.gauge import zero_sum_gauge
from rbmjax.data.arguments import Numbers, compiled
from rbmjax.data.arrays import ArrayInput, as_array
from rbmjax.data.batch import checked_weights
from rbmjax.data.support import check_values
from rbmjax.rbm.model import RBM, check_rbm
from rbmjax.units.matching import moments
from rbmjax.units.parts import site_of_each_column
from rbmjax.units.protocol import Units

_EXACT_TERMS, _TERMS_AT_ONCE = 2**32, 2**20
_FEWEST_ROWS = 64


def effective_couplings(
    rbm: RBM, data: ArrayInput, *, sample_weight: ArrayInput = None, exact: bool | None = None
) -> Array:
    """The couplings J that the RBM implies, as in a model exp(sum over i < j of J_ij v_i v_j).

    For binary units, J_ij is the mean over rows of the double difference
    -[F(1, 1) - F(1, 0) - F(0, 1) + F(0, 0)] in units i and j, with the others as in the row. For
    spins it is a quarter of that, and categorical sites are in the zero-sum gauge.

    To second order in the weights, J = W Cov(h | v) W' (Tubiana, Cocco and Monasson 2019). That is
    far quicker, but poor where a hidden unit has a few large weights, as on a lattice.

    Args:
        rbm: The model.
        data: `(rows, visible)`, usually the training rows. A missing cell counts as its column's
            mean.
        sample_weight: `(rows,)`, for a weighted mean.
        exact: Whether to take the differences, or the second-order form. By default it takes the
            differences, on as many rows as 2^32 terms allow, unless that is under 64. With real
            visible units J is the mean second derivative of -F, which is the second-order form.

    Returns:
        A symmetric matrix of shape `(visible, visible)`, which is zero within a site.

    Examples:
        >>> rbm = rj.RBM(rj.Spin.init(2), rj.Spin.init(1), jnp.ones((2, 1)))
        >>> J = rj.effective_couplings(rbm, [[1, 1]])
        >>> round(float(J[0, 1]), 3), round(float(np.log(np.cosh(2)) / 2), 3)
        (0.663, 0.663)
    """
    check_rbm(rbm)
    visible, rows = rbm.visible, as_array("data", data, rbm.visible)
    check_table("data", rows.shape, visible.size)
    check_values("data", rows, visible, means=True, missing=True)
    check_fits("These couplings", visible.size**2, rbm.dtype, "Use fewer columns.")
    weight = checked_weights(sample_weight, len(rows))
    if exact and visible.sites is None:
        raise ValueError("exact=True needs visible units with finitely many states. Leave it out.")
    weight = np.ones(len(rows)) if weight is None else weight
    if exact is None and visible.sites is not None:
        num_values = sum(run.number * len(run.values) for run in visible.sites)
        count = _EXACT_TERMS // (rbm.hidden.size * num_values**2)
        exact = count >= min(len(rows), _FEWEST_ROWS)
        if exact and count < len(rows):
            ends = jnp.cumsum(weight / weight.sum())
            rows = jnp.asarray(rows)[jnp.searchsorted(ends, (np.arange(count) + 0.5) / count)]
            weight = np.ones(count)
    return _couplings(rbm, rows, weight, bool(exact))


@compiled("gap")
def contact_scores(couplings: Numbers, units: Units, *, gap: int | None = None) -> Array:
    """How strongly each two sites are coupled, beyond what each is with all others.

    A score is the Frobenius norm of the two sites' block, less the average-product correction of
    Dunn, Wahl and Gloor (2008): the row's mean times the column's, over the mean of all.

    Args:
        couplings: `(visible, visible)`, from `effective_couplings`.
        units: The visible layer, which says where each site's columns are.
        gap: A category to leave out of each site, by its place. An alignment's gap is at -1.

    Returns:
        A symmetric matrix of shape `(sites, sites)`, with a zero diagonal.

    Examples:
        >>> J = np.kron(np.eye(2), [[0, 1], [1, 0]])  # sites 0 and 1 are coupled, and 2 and 3
        >>> [round(float(x), 2) for x in rj.contact_scores(J, rj.Spin.init(4))[0]]
        [0.0, 0.75, -0.25, -0.25]
    """
    check_shape("couplings", couplings, (units.size,) * 2, "the size of the units, twice")
    sites = site_of_each_column(units)
    widths, count = np.bincount(sites), sites[-1] + 1
    is_kept = np.ones(units.size, bool)
    if gap is not None:
        if widths.min() < 2 or not -widths.min() <= gap < widths.min():
            raise ValueError(f"gap is {gap}, but some site has no such category. Leave it out.")
        is_kept[widths.cumsum() - widths + gap % widths] = False
    squares = jnp.where(np.outer(is_kept, is_kept), jnp.square(couplings * 1.0), 0)
    blocks = jax.ops.segment_sum(jax.ops.segment_sum(squares, sites, count).T, sites, count)
    is_pair = ~np.eye(count, dtype=bool)
    norms = jnp.where(is_pair, jnp.sqrt(blocks), 0)
    means = norms.mean(axis=0)
    correction = jnp.outer(means, means) / jnp.maximum(means.mean(), jnp.finfo(norms.dtype).tiny)
    return jnp.where(is_pair, (norms + norms.T) / 2 - correction, 0)


@compiled("exact")
def _couplings(rbm: RBM, rows: Array, weight: Numbers, exact: bool) -> Array:
    rbm, rows = zero_sum_gauge(rbm), rows.astype(rbm.dtype)
    weight = (weight / weight.sum()).astype(rbm.dtype)
    means, _, num_seen = moments(rbm.visible, rows, weight)
    means = jnp.where(num_seen > 0, means, rbm.visible.mean(jnp.zeros_like(means)))
    find = _double_differences if exact else _second_derivatives
    matrix = find(rbm, jnp.where(jnp.isnan(rows), means, rows), weight)
    sites = jnp.asarray(site_of_each_column(rbm.visible))
    return jnp.where(sites[:, None] == sites, 0, (matrix + matrix.T) / 2)


def _second_derivatives(rbm: RBM, rows: Array, weight: Array) -> Array:
    """Hidden sites are independent given v, so one derivative serves a column of each."""
    weights, sites = couplings.dense(rbm.weights), site_of_each_column(rbm.hidden)
    places = np.arange(len(sites)) - np.searchsorted(sites, sites)
    field = precise_matmul(rows, weights)

    def mean_slope(direction: Array) -> Array:
        direction = jnp.broadcast_to(direction.astype(field.dtype), field.shape)
        return precise_matmul(weight, jax.jvp(rbm.hidden.mean, (field,), (direction,))[1])

    slopes = lax.map(mean_slope, jnp.asarray(np.arange(places.max() + 1)[:, None] == places))
    covariance = jnp.where(sites[:, None] == sites, slopes[places], 0)
    return precise_matmul(precise_matmul(weights, covariance), weights.T)


def _double_differences(rbm: RBM, rows: Array, weight: Array) -> Array:
    """Set each two sites to each two values, and fit -F to the products of their columns."""
    from scipy.linalg import block_diag

    weights, sites = couplings.dense(rbm.weights), site_of_each_column(rbm.visible)
    tables = [run.values for run in rbm.visible.sites or () for _ in range(run.number)]
    site_of_value = np.repeat(np.arange(len(tables)), [len(x) for x in tables])
    field_of_value = precise_matmul(jnp.asarray(block_diag(*tables)), weights)
    batch_size = max(_TERMS_AT_ONCE // field_of_value.size, 1)

    def add_row(total: Array, row_and_weight: tuple[Array, Array]) -> tuple[Array, None]:
        row, weight = row_and_weight
        field_of_site = jax.ops.segment_sum(row[:, None] * weights, sites, len(tables))
        field, changes = field_of_site.sum(axis=0), field_of_value - field_of_site[site_of_value]
        log_f = lax.map(
            lambda x: rbm.hidden.cgf(field + x + changes), changes, batch_size=batch_size
        )
        return total + weight * (log_f - rbm.hidden.cgf(field)), None

    total, _ = lax.scan(add_row, jnp.zeros((len(site_of_value),) * 2, rbm.dtype), (rows, weight))
    fits = (np.linalg.pinv(x - x.mean(axis=0), rtol=1e-6) for x in tables)
    least_squares = jnp.asarray(block_diag(*fits), rbm.dtype)
    return precise_matmul(precise_matmul(least_squares, total), least_squares.T)
