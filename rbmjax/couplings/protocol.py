"""What the weights between two layers must offer."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
from jax import Array
from jax.typing import DTypeLike

# What a model holds: a bare `(visible, hidden)` array, which is the dense case, or `Couplings`.
Weights: TypeAlias = Any


class Products(NamedTuple):
    """v -> v'W and h -> Wh, for states with any leading axes. Both give the weights' type."""

    up: Callable[[Array], Array]
    down: Callable[[Array], Array]


class Couplings(Protocol):
    """A matrix W that is linear in its parameters.

    It is a pytree of those, so an optimiser's step or a blend is a `jax.tree.map`. A mesh splits
    each array along its last axis.
    """

    @property
    def shape(self) -> tuple[int, ...]:
        """`(visible, hidden)`."""

    @property
    def dtype(self) -> Any:
        """The parameters' type."""

    @property
    def mask(self) -> np.ndarray:
        """True where two units are joined."""

    def products(self, dtype: DTypeLike | None) -> Products:
        """With operands in `dtype` at the device's full speed or, for None, in full precision."""

    def outer(self, v: Array, h: Array, dtype: DTypeLike | None) -> Weights:
        """The gradient in the parameters of the sum of v'Wh over rows; `dtype` is as above."""

    def transposed(self) -> Weights:
        """W', which joins the layers the other way round."""

    def scaled(self, visible: Any, hidden: Any) -> Weights:
        """With each unit's weights times its factor. A number serves for a whole layer."""

    def projected(self) -> Weights:
        """Without what an optimiser's noise has put between units that are not joined."""

    def receptive_fields(self) -> Array:
        """A column of weights for each hidden unit, or for each group that shares them."""

    def dense(self) -> Array:
        """W as a plain matrix."""
