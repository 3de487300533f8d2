"""What a layer of units must offer."""

from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from jax import Array


class Moments(NamedTuple):
    """Each column's mean and variance, and the number of rows behind them. All `(size,)`."""

    mean: Array
    variance: Array
    num_rows: Array


class Sites(NamedTuple):
    """A run of `number` sites side by side, each of which holds one row of `values`.

    `values` has shape `(levels, columns a site)`: `[[0], [1]]` for a Bernoulli unit.
    """

    number: int
    values: np.ndarray


class Units(Protocol):
    """A layer of independent units with energy U: p(x | field) is exp(-U(x) + field.x), normalised.

    It is a pytree of trainable arrays, each with the sites on its first axis. With all of them
    zero it must still be a distribution, and a broad one: tempering starts a finite layer there.
    `x` and `field` have shape `(..., size)`.

    For `rj.sharpen`, visible units also need `sharpened(n)`: the units with energy n U(x).
    """

    @property
    def size(self) -> int:
        """The number of columns that a state takes."""

    @property
    def sites(self) -> tuple[Sites, ...] | None:
        """The states, site by site, or None if there are infinitely many."""

    @property
    def support_advice(self) -> str:
        """What to tell a user whose data fail `supports`."""

    def energy(self, x: Array) -> Array:
        """U(x), of shape `(...)`."""

    def cgf(self, field: Array) -> Array:
        """G(field), the log of the sum over x of exp(-U(x) + field.x), of shape `(...)`."""

    def mean(self, field: Array) -> Array:
        """E[x | field], which is the gradient of G."""

    def sample(self, key: Array, field: Array) -> Array:
        """One draw of x for each field."""

    def matched(self, moments: Moments) -> Self:
        """Units of this kind that have these moments at zero field."""

    def shifted(self, field: Array) -> Self:
        """The units with energy U(x) - field.x and any constant, for a `(size,)` field."""

    def blended(self, other: Self, t: Array) -> Self:
        """The units with energy (1 - t) U(x) + t U_other(x), or another path between them."""

    def supports(self, x: Any, *, means: bool = False) -> Any:
        """True at each cell that belongs to a state or, with `means`, to a row to train on.

        `x` is a NumPy or a JAX array, and so is the result.
        """


class RealUnits(Units, Protocol):
    """Units on the real line, whose training is then blind to the data's scale and offset."""

    @property
    def log_scale(self) -> Array:
        """The log of each unit's width: a `(size,)` field, under which training keeps a floor."""

    def rescaled(self, origin: Array, spread: Array) -> Self:
        """The units of origin + spread * x, for arrays of shape `(size,)`."""
