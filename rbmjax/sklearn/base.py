"""The parameters that all estimators have, and their checks, which scikit-learn wants at `fit`."""

from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from sklearn.base import BaseEstimator
from sklearn.utils import check_scalar

_UNITS = ("auto", "bernoulli", "gaussian")
_MAY_BE_NONE = ("batch_size", "n_iter", "pretrain_iter", "learning_rate", "input_noise")
_RULES: dict[str, tuple[type, dict[str, Any]]] = {
    "n_components": (Integral, {"min_val": 1}),
    "batch_size": (Integral, {"min_val": 1}),
    "n_iter": (Integral, {"min_val": 0}),
    "pretrain_iter": (Integral, {"min_val": 0}),
    "learning_rate": (Real, {"min_val": 0, "include_boundaries": "neither"}),
    "input_noise": (Real, {"min_val": 0}),
    "consistency": (Real, {"min_val": 0}),
    "validation_fraction": (Real, {"min_val": 0, "max_val": 1, "include_boundaries": "left"}),
}


@dataclass(eq=False, repr=False, kw_only=True)
class Estimator(BaseEstimator):
    learning_rate: float | None = None
    batch_size: int | None = None
    n_iter: int | None = None
    units: str = "auto"
    verbose: int = 0
    random_state: Any = None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _check_options(self) -> None:
        for name, value in self.get_params().items():
            if name in _RULES and not (value is None and name in _MAY_BE_NONE):
                kind, limits = _RULES[name]
                check_scalar(value, name, kind, **limits)
        if self.units not in _UNITS:
            raise ValueError(f"units is {self.units!r}, but must be one of {_UNITS}.")


def checked_widths(sizes: Any) -> tuple[int, ...]:
    widths = tuple(sizes) if hasattr(sizes, "__iter__") else (sizes,)
    if not widths or not all(isinstance(width, Integral) and int(width) > 0 for width in widths):
        raise ValueError(
            f"hidden_layer_sizes is {sizes!r}, but must be one or more widths, such as (256, 64)."
        )
    return tuple(map(int, widths))
