"""A DBN as a scikit-learn transformer, and what the RBM shares with it."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import jax
import numpy as np
from jax import Array
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

import rbmjax as rj
from rbmjax.data.support import check_values
from rbmjax.sklearn import arrays, pretraining
from rbmjax.sklearn.base import Estimator, checked_widths

_ADVICE = (
    "Leave learning_rate and n_iter at None, try units='gaussian', or check that the columns "
    "depend on each other."
)
_transform = jax.jit(rj.transform)


class Transformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    model_: Any

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Train on the rows of `X`. A row of weight 2 counts as two."""
        X = self._training_rows(X, is_first=True)
        weight, places = arrays.copies(sample_weight, X)
        X = X if sample_weight is None else X[places]
        # A rate or a count of epochs that was chosen for BernoulliRBM goes with its batches of 10.
        is_tuned = self.learning_rate is not None or self.n_iter is not None
        usual_size = pretraining.SMALL_BATCH_SIZE if is_tuned else pretraining.BATCH_SIZE
        run: dict[str, Any] = {"n_iter": self.n_iter, "batch_size": self.batch_size or usual_size}
        _, self.n_iter_ = pretraining.steps_and_epochs(X, weight, **run)
        run |= {"sgd_rate": self.learning_rate, "verbose": self.verbose}
        self._keep(pretraining.pretrain(self._key(), self._start(X, weight), X, weight, **run))
        rows = X[arrays.watched(len(X))]
        arrays.warn_if_constant("features", rows, self._features(rows), _ADVICE)
        return self

    def transform(self, X: Any) -> np.ndarray:
        """The top layer's means, of shape `(rows, its width)`."""
        X = arrays.checked_rows(self, X)
        return self._features(X).astype(X.dtype)

    def log_likelihood(self, X: Any) -> np.ndarray:
        """log p(row) in nats, as in `rj.score`. Binary units need rows of 0 and 1."""
        X, model = arrays.dense(arrays.checked_rows(self, X)), self.model_
        check_values("X", X, model.visible, means=False, missing=False)
        return np.array(rj.score(jax.random.key(0), model, X))

    def sample(self, n_samples: int = 1, *, n_steps: int = 1000) -> np.ndarray:
        """New rows, as in `rj.sample`, by chains of up to `n_steps`. Each call draws afresh."""
        check_is_fitted(self)
        rows = rj.dbn.sample(self._key(), self._dbn, num_samples=n_samples, num_steps=n_steps)
        return np.array(rows)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    @property
    def _dbn(self) -> rj.DBN:
        return model if isinstance(model := self.model_, rj.DBN) else rj.DBN((model,))

    @property
    def _n_features_out(self) -> int:
        return self._dbn.layers[-1].hidden.size

    def _features(self, X: Any) -> np.ndarray:
        return arrays.in_blocks(functools.partial(_transform, self.model_), X)

    def _training_rows(self, X: Any, *, is_first: bool) -> np.ndarray:
        self._check_options()
        X = arrays.training_rows(arrays.validated(self, X, reset=is_first))
        if is_first:
            self.random_state_ = check_random_state(self.random_state)
        return X

    def _key(self) -> Array:
        if not hasattr(self, "random_state_"):  # the weights were set by hand
            self.random_state_ = check_random_state(self.random_state)
        return arrays.next_key(self.random_state_)

    def _start(self, X: np.ndarray, weight: np.ndarray | None) -> rj.DBN:
        return pretraining.start_model(self._key(), X, weight, self.units, self._widths())

    def _widths(self) -> Sequence[int]:
        raise NotImplementedError

    def _keep(self, dbn: rj.DBN) -> None:
        self.model_ = arrays.named(self, dbn)


@dataclass(eq=False, repr=False)
class DBN(Transformer):
    """A stack of RBMs, trained greedily, whose features are its top layer's means.

    `hidden_layer_sizes` gives the widths from the lowest up, and the rest is as in `RBM`, for each
    layer. After `fit`, `model_` is the `rj.DBN`.
    """

    hidden_layer_sizes: Sequence[int] = (256, 256)

    def _widths(self) -> Sequence[int]:
        return checked_widths(self.hidden_layer_sizes)
