"""The CRBM as a `ConditionalModel`."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, Self

from jax import Array

from rbmjax.crbm.model import CRBM, check_crbm, describe_parts, given
from rbmjax.crbm.training import Conditional, decay_slopes
from rbmjax.rbm.family import Method, Part, as_model
from rbmjax.rbm.model import RBM
from rbmjax.tables.frames import Names


@dataclasses.dataclass(frozen=True)
class CRBMModel:
    parameters: CRBM
    num_labels = 0
    given = staticmethod(given)

    @property
    def unwrapped(self) -> CRBM:
        return self.parameters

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

    @property
    def undirected(self) -> RBM:
        raise TypeError(
            "A CRBM is a distribution only given a context. Pass rj.crbm.given(crbm, context)."
        )

    def hidden_means(self, rows: Any, depth: int) -> Array:
        return as_model(self.undirected).hidden_means(rows, depth)

    def describe(self) -> str:
        return f"CRBM of {', '.join(describe_parts(self.parameters))}"

    def with_parameters(self, parameters: CRBM) -> Self:
        return dataclasses.replace(self, parameters=parameters)

    def with_fine_tuning(self) -> Self:
        return self

    def map_first_rbm(self, function: Callable[[RBM], RBM]) -> Self:
        return self.with_parameters(self.parameters.replace(rbm=function(self.parameters.rbm)))

    def parts(self, first_layer: int) -> dict[int, Part]:
        crbm = self.parameters
        part = Part(crbm, crbm.rbm, as_model, lambda crbm: crbm.rbm, joint_trainer=Conditional)
        method: Method = "encoder" if crbm.encoder else "conditional"
        return {0: part._replace(method=method, decay_slopes=decay_slopes)}

    def with_trained(self, first_layer: int, results: Sequence[Any]) -> Self:
        return self.with_parameters(results[0]) if results else self


@as_model.register
def _(crbm: CRBM) -> Any:
    check_crbm(crbm)
    return CRBMModel(crbm)
