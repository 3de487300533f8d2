"""What `fit`, `evaluate`, files and plots ask of a family of models."""

import functools
import typing
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, Protocol

from jax import Array

from rbmjax.data.minibatches import UpwardPass
from rbmjax.rbm.model import RBM
from rbmjax.rbm.target import Target
from rbmjax.tables.frames import Names
from rbmjax.units.protocol import Units

# How a part learns, which sets `fit`'s defaults. An upper RBM sees draws of hidden units.
Method = Literal[
    "rbm",
    "upper rbm",
    "up-down",
    "wake-sleep",
    "mean field",
    "clamped chains",
    "conditional",
    "encoder",
]


class Part(NamedTuple):
    """What one stage of `fit` trains: one RBM of a model, or all of it at once."""

    start: Any  # its parameters
    rbm: RBM  # the undirected part of those, whose size sets the defaults
    to_model: Callable[[Any], "Model"]  # from those parameters to a model of the data
    to_rbm: Callable[[Any], RBM] = lambda rbm: rbm  # and to their undirected part
    upward_pass: UpwardPass | None = None  # from the data to its visible layer
    joint_trainer: Callable[[Any], Any] | None = None  # from a trainer of `rbm` to one of `start`
    is_a_layer: bool = False  # of a stack, whose history has an entry for each
    takes_labels: bool = True
    method: Method = "rbm"
    num_given: int | None = None  # of `rbm`'s first visible units, if the rest are inferred
    # For adapting the decay of several layers: from a key, the parameters and rows to the states of
    # each layer up to `rbm`'s visible one.
    posterior_draws: Callable[[Array, Any, Any], list[Array]] | None = None
    # The same, given a context: from a key, the trainer's state, a batch and a sampler to the slope
    # of each row's log p in the scale of each piece's weights.
    decay_slopes: Callable[..., list[Array]] | None = None


class Model(Protocol):
    """A view of an RBM, a DBN or any other family's parameters. `as_model` makes it.

    Its likelihood is a sum over rows less the log Z of one RBM, `undirected`. Rows may hold NaN.
    """

    @property
    def parameters(self) -> Any:
        """The pytree that checkpoints hold."""

    @property
    def unwrapped(self) -> Any:
        """The parameters, in the type that the user passed."""

    @property
    def rbms(self) -> Sequence[RBM]:
        """Each pair of neighbouring layers, from the data up, without any label."""

    @property
    def undirected(self) -> RBM:
        """The RBM whose log Z is the model's."""

    @property
    def num_labels(self) -> int:
        """The number of classes, or 0."""

    @property
    def context_size(self) -> int:
        """The columns of context that go with each row: 0, unless it is a `ConditionalModel`."""

    def describe(self) -> str:
        """The family and its layers, in words that checkpoints compare and so never change."""

    def with_parameters(self, parameters: Any) -> "Model":
        """The same view of other parameters."""

    def with_fine_tuning(self) -> "Model":
        """The view whose last part trains all layers on the likelihood, with a tighter bound."""

    def map_first_rbm(self, function: Callable[[RBM], RBM]) -> "Model":
        """The model with `function` applied wherever it holds `rbms[0]`."""

    def parts(self, first_layer: int) -> dict[int, Part]:
        """What to train in turn, by layer, given the model as it is now."""

    def with_trained(self, first_layer: int, results: Sequence[Any]) -> "Model":
        """The model with the first few of those parts replaced."""

    def to_undirected(self, key: Array, rows: Any) -> Array:
        """The rows, drawn through the approximate posterior to `undirected`'s visible layer."""

    def from_undirected(self, key: Array, x: Array) -> Array:
        """Rows of data, drawn given states of `undirected`'s visible layer."""

    def hidden_means(self, rows: Any, depth: int) -> Array:
        """The means of one hidden layer, counted from 1."""

    def label_log_prob(self, key: Array, rows: Any) -> Array:
        """log p(label | row), if there are labels."""

    def variational_bound(self, key: Array, rows: Any, num_draws: int) -> list[Array]:
        """Each row's lower bound plus log Z: its exact value, or two independent estimates.

        With one hidden layer and no NaN, the bound is the likelihood.
        """

    def target(self, row: Array | None) -> Target:
        """The distribution of all else, given the cells of one row that are not NaN."""


class ConditionalModel(Model, Protocol):
    """A model of rows given their context. Each has its own log Z, so `given` scores them.

    It needs none of the methods from `to_undirected` on.
    """

    @property
    def context_names(self) -> Names | None:
        """Those by which a DataFrame of context is read."""

    def with_context_names(self, names: Names | None) -> "Model":
        """The model with these."""

    @staticmethod
    def given(parameters: Any, context: Array) -> RBM:
        """The RBM for one row of context."""


@functools.singledispatch
def as_model(parameters: Any) -> Model:
    """The view of these parameters, checked. Each family registers its own."""
    raise TypeError(
        f"model is a {type(parameters).__name__}, but must be an RBM, a DBN or a DBM, or a CRBM. "
        "Make one with a function such as rj.init_rbm; training returns the pair (model, history)."
    )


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
