"""The CRBM as a `ConditionalModel`."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, Self

from jax import Array

from rbmjax.crbm.model import CRBM, check_crbm, describe_parts, given
from rbmjax.crbm.training import Conditional, decay_slopes
from rbmjax.data.batch import Batch
from rbmjax.data.source import has_missing
from rbmjax.rbm.family import Model, as_model
from rbmjax.rbm.model import RBM
from rbmjax.rbm.trainable import Defaults, Trainable
from rbmjax.sampling.gibbs import gibbs
from rbmjax.tables.frames import Names

_DEFAULTS = Defaults(
    rate_factor=2,
    most_steps=10_000,
    settings={"num_chains": None, "num_sweeps": 16},
)
# A network takes a lower rate than a linear map does, whatever the RBM's size, and for longer.
_WITH_AN_ENCODER = _DEFAULTS._replace(
    most_steps=30_000, settings={**_DEFAULTS.settings, "learning_rate": 0.01}
)
_SWEEPS_FOR_SLOPES = 25


@dataclasses.dataclass(frozen=True)
class CRBMModel:
    parameters: CRBM
    num_labels = 0
    given = staticmethod(given)

    @property
    def rbms(self) -> Sequence[RBM]:
        return [self.parameters.rbm]

    @property
    def context_size(self) -> int:
        return self.parameters.context_size

    @property
    def context_names(self) -> Names | None:
        return self.parameters.context_names

    def with_context_names(self, names: Names | None) -> Self:
        return self.with_parameters(self.parameters.replace(context_names=names))

    def describe(self) -> str:
        return f"CRBM of {', '.join(describe_parts(self.parameters))}"

    def with_parameters(self, parameters: CRBM) -> Self:
        return dataclasses.replace(self, parameters=parameters)

    def map_first_rbm(self, function: Callable[[RBM], RBM]) -> Self:
        return self.with_parameters(self.parameters.replace(rbm=function(self.parameters.rbm)))

    def trainables(self, first_layer: int, fine_tune: bool | None) -> dict[int, Trainable]:
        crbm = self.parameters
        whole = Trainable(crbm, crbm.rbm, as_model, lambda x: x.rbm, joint_trainer=Conditional)
        defaults = _WITH_AN_ENCODER if crbm.encoder else _DEFAULTS
        return {0: whole._replace(defaults=defaults, decay_slopes=_slopes)}

    def with_trained(self, first_layer: int, results: Sequence[Any]) -> Self:
        return self.with_parameters(results[0]) if results else self


@as_model.register
def _(crbm: CRBM) -> Model:
    check_crbm(crbm)
    return CRBMModel(crbm)


def _slopes(key: Array, state: Any, rows: Batch) -> list[Array]:
    rows = rows.replace(observed=rows.values == rows.values if has_missing(rows.values) else None)
    return decay_slopes(key, state, rows, gibbs(num_sweeps=_SWEEPS_FOR_SLOPES))
