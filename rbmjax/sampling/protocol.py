"""What a sampler must offer."""

from typing import Any, Protocol

from jax import Array

from rbmjax.rbm.model import RBM


class Sampler(Protocol):
    """A Markov chain that leaves an RBM's p(v) unchanged.

    A sampler is a static argument, so it is immutable and hashable. Its state is a pytree whose
    `v`, of shape `(chains, visible)`, holds one chain a row. Training changes the model between
    steps, so a state keeps nothing that was computed from the model.
    """

    def init(self, key: Array, rbm: RBM, v: Array) -> Any:
        """The state of chains that start at the rows of `v`."""

    def step(
        self, key: Array, rbm: RBM, state: Any, *, clamp: Array | None = None
    ) -> tuple[Any, Any]:
        """The next state, and a dict of diagnostics. Cells of `v` stay where `clamp` is True."""
