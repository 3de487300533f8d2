"""What `fit`, `evaluate`, files and plots ask of a family of models."""

import functools
import typing
from collections.abc import Callable, Sequence
from typing import Any, Protocol, Self

from jax import Array

from rbmjax.rbm.model import RBM
from rbmjax.rbm.target import Target
from rbmjax.rbm.trainable import Trainable
from rbmjax.tables.frames import Names
from rbmjax.units.protocol import Units


class Model(Protocol):
    """A view of an RBM, a DBN or any other family's parameters. `as_model` makes it."""

    @property
    def parameters(self) -> Any:
        """The pytree that the user passed."""

    @property
    def rbms(self) -> Sequence[RBM]:
        """Each pair of neighbouring layers, from the data up, without any label."""

    @property
    def num_labels(self) -> int:
        """The number of classes: 0, unless it is a `LabelledModel`."""

    @property
    def context_size(self) -> int:
        """The columns of context that go with each row: 0, unless it is a `ConditionalModel`."""

    def describe(self) -> str:
        """The family and its layers, in words that checkpoints compare and so never change."""

    def with_parameters(self, parameters: Any) -> Self:
        """The same view of other parameters."""

    def map_first_rbm(self, function: Callable[[RBM], RBM]) -> Self:
        """The model with `function` applied wherever it holds `rbms[0]`."""

    def trainables(self, first_layer: int, fine_tune: bool | None) -> dict[int, Trainable]:
        """What to train in turn, by stage, given the model as it is now. None is its default."""

    def with_trained(self, first_layer: int, results: Sequence[Any]) -> Self:
        """The model with the first few of those replaced."""


class UnconditionalModel(Model, Protocol):
    """Its likelihood is a sum over rows, which may hold NaN, less the log Z of one RBM."""

    @property
    def undirected(self) -> RBM:
        """That RBM."""

    def to_undirected(self, key: Array, rows: Any) -> Array:
        """The rows, drawn through the approximate posterior to `undirected`'s visible layer."""

    def from_undirected(self, key: Array, x: Array) -> Array:
        """Rows of data, drawn given states of `undirected`'s visible layer."""

    def hidden_means(self, rows: Any, depth: int) -> Array:
        """The means of one hidden layer, counted from 1."""

    def variational_bound(self, key: Array, rows: Any, num_draws: int) -> list[Array]:
        """Each row's lower bound plus log Z: its exact value, or two independent estimates.

        With one hidden layer and no NaN, the bound is the likelihood.
        """

    def target(self, row: Array | None) -> Target:
        """The distribution of all else, given the cells of one row that are not NaN."""


class LabelledModel(Model, Protocol):
    def label_log_prob(self, key: Array, rows: Any) -> Array:
        """log p(label | row)."""


class ConditionalModel(Model, Protocol):
    """A model of rows given their context. Each has its own log Z, so `given` scores them."""

    @property
    def context_names(self) -> Names | None:
        """Those by which a DataFrame of context is read."""

    def with_context_names(self, names: Names | None) -> Self:
        """The model with these."""

    @staticmethod
    def given(parameters: Any, context: Array) -> RBM:
        """The RBM for one row of context."""


@functools.singledispatch
def as_model(parameters: Any) -> Model:
    """The view of these parameters, checked. Each family registers its own."""
    raise TypeError(
        f"model is a {type(parameters).__name__}, but must be an RBM, a DBN or a DBM, or a CRBM. "
        "Make one with a function such as rj.init_rbm. Training returns the pair (model, history), "
        "and a Prior's model is prior.rbm."
    )


def unconditional(model: Model) -> UnconditionalModel:
    if model.context_size:
        raise TypeError(
            "A CRBM is a distribution only given a context. Pass rj.crbm.given(crbm, context)."
        )
    return typing.cast(UnconditionalModel, model)


def given_context(parameters: Any, context: Array | None) -> Any:
    """A conditional model's RBM for one row of context, and any other model as it is."""
    if context is None:
        return parameters
    return typing.cast(ConditionalModel, as_model(parameters)).given(parameters, context)


def visible_of(model: Model) -> Units:
    return model.rbms[0].visible


def per_layer(count: int, name: str, option: Any) -> tuple[Any, ...]:
    """An option given once or once a layer, as one value a layer."""
    # A NamedTuple is one value: a user's trainer may be one.
    if type(option) not in (tuple, list):
        return (option,) * count
    if len(option) != count:
        raise ValueError(
            f"{name} has {len(option)} entries, but the model has {count} layers. Give one value "
            "for all, or one for each layer, trained or not."
        )
    return tuple(option)
