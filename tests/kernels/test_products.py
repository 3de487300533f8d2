import jax
import jax.numpy as jnp
import numpy as np
import pytest

import rbmjax as rj
from rbmjax import couplings
from tests.helpers import random_rbm
from tests.kernels.helpers import by_xla, kernels_in


def rows_of_every_density(count, width, seed=0):
    rng = np.random.default_rng(seed)
    is_used = rng.random((count, width)) < np.linspace(0, 1.1, count)[:, None]
    return np.float32(rng.normal(size=(count, width)) * is_used)


def assert_is_product(found, left, right):
    """Within the bound on a float32 sum of that many terms, taken as a random walk."""
    left, right = np.float64(left), np.float64(right)
    error = 2**-23 * np.sqrt(left.shape[-1]) * (abs(left) @ abs(right))
    assert (abs(found - left @ right) <= error).all()


@pytest.mark.parametrize(
    ("rows", "visible", "hidden"),
    [
        (128, 128, 128),
        (257, 77, 223),
        (33, 513, 33),
        (67, 129, 191),
        (131, 47, 353),
        (37, 2113, 65),
    ],
)
def test_all_three_products_match_float64_at_awkward_sizes(rows, visible, hidden):
    def products(w, v, h):
        return couplings.up(w, v), couplings.down(w, h), couplings.outer(w, v, h, w.dtype)

    w = random_rbm(visible, hidden).weights
    v, h = rows_of_every_density(rows, visible), rows_of_every_density(rows, hidden, 1)
    assert kernels_in(products, w, v, h) == {"product"}
    up, down, outer = jax.jit(products)(w, v, h)
    assert_is_product(up, v, w)
    assert_is_product(down, h, w.T)
    assert_is_product(outer, v.T, h)


def test_a_rows_field_does_not_depend_on_the_rows_beside_it():
    w, v = random_rbm(300, 70).weights, rows_of_every_density(150, 300)
    up = jax.jit(couplings.up)
    np.testing.assert_array_equal(up(w, v)[::-3], up(w, v[::-3]))


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_bad_weight_shows_though_its_unit_is_off(bad):
    w = random_rbm(130, 130).weights.at[129, 7].set(bad)
    for product, column in ((couplings.up, 7), (couplings.down, 129)):
        field = jax.jit(product)(w, jnp.zeros((32, 130)))
        np.testing.assert_array_equal(np.isnan(field), np.tile(np.arange(130) == column, (32, 1)))


def test_nested_vmaps_map_either_side():
    w = np.stack([random_rbm(130, 131, seed=seed).weights for seed in range(2)], axis=1)
    v = rows_of_every_density(3 * 40, 130).reshape(3, 40, 130)
    mapped = jax.vmap(jax.vmap(couplings.up, (None, 0)), (1, None))
    assert "product" in kernels_in(mapped, w, v)
    assert_is_product(jax.jit(mapped)(w, v), v, w.swapaxes(0, 1)[:, None])


def test_first_and_second_derivatives_are_the_definitions():
    rbm, v = random_rbm(130, 130, scale=0.1), rows_of_every_density(40, 130)

    def loss(rbm, v):
        return rj.free_energy(rbm, v).mean()

    @jax.jit
    def derivatives(rbm, v):
        return jax.jvp(jax.grad(jax.checkpoint(loss), (0, 1)), (rbm, v), (rbm, v))

    assert "product" in kernels_in(derivatives, rbm, v)
    found, expected = jax.tree.leaves(derivatives(rbm, v)), by_xla(derivatives, rbm, v)
    for x, y in zip(found, jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(x, y, atol=1e-5 * abs(y).max())
