"""The products along edges, by the kernels and by XLA, against a matrix in float64."""

import jax
import numpy as np
import pytest

from rbmjax._core.constants import Constant
from rbmjax.kernels.edges import HIDDEN, VISIBLE, WEIGHTS, edge_product
from tests.helpers import assert_close
from tests.kernels.helpers import by_xla, kernels_in

RNG = np.random.default_rng(0)
SIZES = 70, 131
MASK = RNG.random(SIZES) < 0.03  # which leaves some units without an edge
MASK[5] = True  # a hub
EDGES = RNG.permutation(np.argwhere(MASK))


def product(wanted, first, second):
    return edge_product(first, second, wanted=wanted, pairs=Constant(EDGES), sizes=SIZES)


def arrays(rows):
    shapes = (rows, SIZES[0]), len(EDGES), (rows, SIZES[1])
    return [np.float32(RNG.normal(size=shape) / 4) for shape in shapes]


def truths(v, weights, h):
    matrix = np.zeros(SIZES)
    matrix[*EDGES.T] = weights
    return h @ matrix.T, (v.T.astype(float) @ h)[*EDGES.T], v @ matrix


@pytest.mark.oracle
@pytest.mark.parametrize("rows", [1, 3, 17, 40])
def test_each_product_is_the_matrixs(rows):
    v, weights, h = given = arrays(rows)

    def all_three():
        return product(VISIBLE, weights, h), product(WEIGHTS, v, h), product(HIDDEN, v, weights)

    assert_close(jax.jit(all_three)(), truths(*given))
    assert_close(by_xla(jax.jit(all_three)), truths(*given))


def test_gradients_and_batches_of_models_use_the_kernels_too():
    (v, weights, h), others = arrays(9), arrays(9)

    def everything():
        slopes = jax.grad(lambda *x: (product(HIDDEN, *x) * h).sum(), (0, 1))(v, weights)
        both = np.stack([weights, others[1]])
        return slopes, jax.vmap(lambda x: product(HIDDEN, v, x))(both)[1]

    assert kernels_in(everything) == {"edge_fields", "edge_sums"}
    assert_close(jax.jit(everything)(), (truths(v, weights, h)[:2], truths(v, others[1], h)[2]))
