"""The parts that `cd` and `pcd` are made of, for a training rule of your own."""

import dataclasses
from collections.abc import Callable
from typing import Any

from jax import Array

from rbmjax._core.checks import check_shape, check_table
from rbmjax.data.arguments import FirstTrainingRows, compiled
from rbmjax.data.batch import Batch
from rbmjax.kernels.keys import split
from rbmjax.rbm.energies import hidden_mean
from rbmjax.rbm.model import RBM
from rbmjax.rbm.rescaling import rescale
from rbmjax.sampling.missing import fill
from rbmjax.training.descent import Descent, DescentState
from rbmjax.training.phases import contrast_gradient
from rbmjax.training.protocol import Info


@dataclasses.dataclass(frozen=True)
class TrainerBase(Descent):
    """A `Trainer` that centers, fills holes and weighs rows as `pcd` does. Write its `learn`.

    A class with fields of its own is a frozen dataclass. The state has the model as `rbm`, and a
    slot `chains`, at first None, for any pytree that the rule keeps between updates.

    Attributes:
        optimizer: Any optax optimiser.
        centered: Whether to center the gradient, as in `cd`.
        penalty: A function that joins the loss, as in `cd`.

    Examples:
        >>> class CD1(rj.TrainerBase):
        ...     def learn(self, key, state, v, weight):
        ...         samples = rj.gibbs_step(key, state.rbm, v)
        ...         return self.contrast(state, v, weight, samples, weight), {}
        >>> start, trainer = rj.init_rbm(key, 3, 2), CD1(optax.adam(0.01))
        >>> rbm, _ = rj.train(key, start, np.eye(3), trainer=trainer, num_steps=10, batch_size=3)
    """

    @compiled("self")
    def init(self, key: Array, rbm: RBM, data: FirstTrainingRows) -> DescentState:
        """The first state. To start with chains, extend this and `replace(chains=...)`."""
        return self.start(rbm, data)

    def learn(
        self, key: Array, state: DescentState, v: Array, weight: Array
    ) -> tuple[DescentState, Info]:
        """The state after one update, and a dict of numbers for the history.

        `v` is the batch in the model's type, with its holes drawn from the model. `weight` has an
        entry for each row, and adds up to 1, or to 0 for a batch that must teach nothing.
        """
        raise NotImplementedError(f"Give {type(self).__name__} a method learn; see rj.TrainerBase.")

    def contrast(
        self,
        state: DescentState,
        v: Array,
        weight: Array,
        samples: Array,
        sample_weight: Array | None = None,
    ) -> DescentState:
        """Take a step that lowers the mean free energy of `v` and raises that of `samples`.

        Only the proportions of `sample_weight` count. By default the samples weigh alike.
        """
        check_table("samples", samples.shape, state.rbm.visible.size)
        check_shape("sample_weight", sample_weight, samples.shape[:1], "one weight a sample")
        negative = Batch(samples, sample_weight).normalized(state.rbm.dtype)
        negative = negative.replace(weight=weight.sum() * negative.weight)
        state, gradient, positive, _ = contrast_gradient(state, Batch(v, weight), negative)
        return self.descend(state, gradient, positive)

    def minimize(
        self, state: DescentState, v: Array, weight: Array, loss: Callable[[RBM], Array]
    ) -> tuple[DescentState, Array]:
        """Take a step down `loss`, a function of the model. It gives the loss's value too."""
        batch, standard = Batch(state.standard_v(v), weight), state.standard
        state = state.centered_on(batch, hidden_mean(state.standard_rbm, batch.values))
        value, gradient = state.value_and_gradient(
            lambda x: loss(x if standard is None else rescale(x, standard.visible, standard.hidden))
        )
        return self.descend(state, gradient, batch), value

    def update(self, key: Array, state: DescentState, batch: Batch) -> tuple[Any, Info]:
        fill_key, own_key = split(key)
        rows = completed(fill_key, state, batch)
        return self.learn(own_key, state, rows.values, rows.weight)


def completed(key: Array, state: DescentState, batch: Batch) -> Batch:
    """Checked and normalized, with its missing cells drawn."""
    rows = state.checked(batch)
    if batch.observed is None:
        return rows
    return rows.replace(values=fill(key, state.rbm, rows.values, batch.observed))
