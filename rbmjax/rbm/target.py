"""What the annealer asks of a model, once some cells of a row are held."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from jax import Array

from rbmjax.rbm.model import RBM
from rbmjax.units.protocol import Units


class Start(NamedTuple):
    """The independent units at which a path begins."""

    units: Units  # of a state. Those of held cells are alike in every start
    log_z: Array
    hidden: Units | None = None  # of a layer that the states leave out


class Sum(NamedTuple):
    """An exact sum over numbered terms."""

    count: Any  # of terms. It is infinite if they cannot be listed, and may depend on the row
    fewest: float  # that any row has
    most: float
    cost: float  # of a term, in multiplications
    shared_cost: float  # the part that rows pay together, if they have no context
    terms: Callable[[Array], tuple[Array, Array]]  # from numbers to log f, and the rows' means
    rows: Callable[[Array, Array], Array]  # from a key and numbers to a draw of each term's row
    lists_rows: bool  # whether a term is one row, which is then its own mean


class Target(Protocol):
    """The distribution of all that is not held, with a density f that sums to Z p(held cells).

    It is a pytree. A *state* is what a chain keeps, and `x` has shape `(chains, units.size)`.
    """

    @property
    def units(self) -> Units:
        """Those of a state."""

    @property
    def undirected(self) -> RBM:
        """The RBM whose modes make the model's."""

    @property
    def unclamped(self) -> "Target":
        """That RBM with nothing held."""

    @property
    def sweep_cost(self) -> float:
        """Of one chain, in multiplications."""

    def entered(self, key: Array, v: Array) -> Array:
        """States to search from, near these visible states of `undirected`."""

    def log_f(self, x: Array) -> Array:
        """The log density of each state."""

    def swept(self, keys: Array, x: Array) -> Array:
        """The states after a sweep for each pair of keys."""

    def moments(self, key: Array, x: Array) -> tuple[Array, Array, Array]:
        """The mean and the variance of each chain's next state, and the mean of its row."""

    def rows(self, key: Array, x: Array) -> Array:
        """A draw of each state's row, which may have more columns after the data's."""

    def start(self, mean: Array, variance: Array) -> Start:
        """Independent units with these moments."""

    def draw(self, key: Array, start: Start, count: int) -> Array:
        """States from a start."""

    def advance(self, key: Array, start: Start, x: Array, ts: Array) -> tuple[Array, Array]:
        """Move chains along the path from `start`, at t = 0, to f, at t = 1.

        They take a sweep at each of `ts[1:]`. The result is their ends, and their log weights.
        """

    def sums(self) -> list[Sum]:
        """The ways to sum f exactly."""
