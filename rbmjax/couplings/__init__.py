"""What joins two layers: the `Couplings` protocol, one type a file, and functions over any."""

from rbmjax.couplings.masked import masked
from rbmjax.couplings.operations import (
    blend,
    block,
    dense,
    down,
    outer,
    part,
    products,
    projected,
    receptive_fields,
    scaled,
    stored_matrix,
    transposed,
    up,
)
from rbmjax.couplings.protocol import Couplings, Products, Weights

__all__ = [
    "Couplings",
    "Products",
    "Weights",
    "blend",
    "block",
    "dense",
    "down",
    "masked",
    "outer",
    "part",
    "products",
    "projected",
    "receptive_fields",
    "scaled",
    "stored_matrix",
    "transposed",
    "up",
]
