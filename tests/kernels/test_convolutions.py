"""The convolution's kernels and their derivatives, against XLA's."""

import jax
import numpy as np
import pytest

from rbmjax.kernels.convolutions import FILTERS, IMAGES, MAPS, convolution_product
from tests.helpers import assert_close
from tests.kernels.helpers import by_xla, kernels_in

RNG = np.random.default_rng(0)
# Runs of the maps that are shorter than a vector, and longer ones with a part left over.
ARRAYS = [
    np.float32(RNG.normal(size=shape) * (RNG.random(shape) < 0.6))
    for shape in [(2, 3, 6, 9, 2), (2, 3, 4, 2, 11), (2, 3, 4, 6, 11)]
]


@pytest.mark.parametrize("wanted", [IMAGES, FILTERS, MAPS])
def test_each_product_and_its_gradient_are_xlas(wanted):
    first, second = (x for i, x in enumerate(ARRAYS) if i != wanted)

    def product(first, second):
        return convolution_product(first, second, wanted=wanted, is_precise=True)

    def everything():
        slopes = jax.grad(lambda *x: (product(*x) * ARRAYS[wanted][0]).sum(), (0, 1))
        return slopes(first[0], second[0]), jax.vmap(product, (0, None))(first, second[0])

    assert kernels_in(everything) == {"convolve"}
    assert_close(jax.jit(everything)(), by_xla(jax.jit(everything)))
