"""A DBN as a scikit-learn transformer, and what the RBM shares with it."""

import functools
from collections.abc import Sequence
from typing import Any, Self

import jax
import numpy as np
from jax import Array
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from rbmjax.data.support import check_values
from rbmjax.dbn import model, passes, sampling
from rbmjax.inference.score import score
from rbmjax.sklearn import arrays, pretraining
from rbmjax.sklearn.options import check_options, checked_widths

_ADVICE = (
    "Leave learning_rate and n_iter at None, try units='gaussian', or check that the columns "
    "depend on each other."
)


class Transformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    learning_rate: float | None
    batch_size: int | None
    n_iter: int | None
    units: str
    verbose: int
    random_state: Any
    model_: Any

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Train on the rows of `X`. A row of weight 2 counts as two."""
        X = self._training_rows(X, is_first=True)
        weight, places = arrays.copies(sample_weight, X)
        X = X if sample_weight is None else X[places]
        batch_size = self._batch_size
        num_steps, self.n_iter_ = pretraining.steps_and_epochs(X, weight, batch_size, self.n_iter)
        self._keep(
            pretraining.pretrain(
                self._key(),
                self._start(X, weight),
                X,
                weight,
                rate=self.learning_rate,
                num_steps=num_steps,
                batch_size=batch_size,
                verbose=bool(self.verbose),
            )
        )
        rows = X[arrays.watched(len(X))]
        arrays.warn_if_constant("features", rows, self._features(rows), _ADVICE)
        return self

    def transform(self, X: Any) -> np.ndarray:
        """The top layer's means, of shape `(rows, its width)`."""
        X = arrays.checked_rows(self, X)
        return self._features(X).astype(X.dtype)

    def log_likelihood(self, X: Any) -> np.ndarray:
        """log p(row) in nats, as in `rj.score`. Binary units need rows of 0 and 1."""
        X, dbn = arrays.dense(arrays.checked_rows(self, X)), self._dbn
        check_values("X", X, dbn.visible, means=False, missing=False)
        return np.array(score(jax.random.key(0), dbn, X))

    def sample(self, n_samples: int = 1, *, n_steps: int = 1000) -> np.ndarray:
        """New rows, as in `rj.sample`, by chains of up to `n_steps`. Each call draws afresh."""
        check_is_fitted(self)
        return np.array(
            sampling.sample(self._key(), self._dbn, num_samples=n_samples, num_steps=n_steps)
        )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    @property
    def _dbn(self) -> model.DBN:
        return self.model_ if isinstance(self.model_, model.DBN) else model.DBN((self.model_,))

    @property
    def _n_features_out(self) -> int:
        return self._dbn.layers[-1].hidden.size

    @property
    def _batch_size(self) -> int:
        # A rate or a count of epochs that was chosen for BernoulliRBM goes with its batches of 10.
        is_tuned = self.learning_rate is not None or self.n_iter is not None
        return self.batch_size or (
            pretraining.SMALL_BATCH_SIZE if is_tuned else pretraining.BATCH_SIZE
        )

    def _features(self, X: Any) -> np.ndarray:
        return arrays.in_blocks(functools.partial(passes.encode, self._dbn), X)

    def _training_rows(self, X: Any, *, is_first: bool) -> np.ndarray:
        check_options(self)
        X = arrays.training_rows(arrays.validated(self, X, reset=is_first))
        if is_first:
            self.random_state_ = check_random_state(self.random_state)
        return X

    def _key(self) -> Array:
        if not hasattr(self, "random_state_"):  # the weights were set by hand
            self.random_state_ = check_random_state(self.random_state)
        return arrays.next_key(self.random_state_)

    def _start(self, X: np.ndarray, weight: np.ndarray | None) -> model.DBN:
        return pretraining.start_model(self._key(), X, weight, self.units, self._widths())

    def _widths(self) -> Sequence[int]:
        raise NotImplementedError

    def _keep(self, dbn: model.DBN) -> None:
        self.model_ = arrays.named(self, dbn)


class DBN(Transformer):
    """A stack of RBMs, trained greedily, whose features are its top layer's means.

    `hidden_layer_sizes` gives the widths from the lowest up, and the rest is as in `RBM`, for each
    layer. After `fit`, `model_` is the `rj.DBN`.
    """

    def __init__(
        self,
        hidden_layer_sizes: Sequence[int] = (256, 256),
        *,
        learning_rate: float | None = None,
        batch_size: int | None = None,
        n_iter: int | None = None,
        units: str = "auto",
        verbose: int = 0,
        random_state: Any = None,
    ) -> None:
        self.hidden_layer_sizes, self.learning_rate = hidden_layer_sizes, learning_rate
        self.batch_size, self.n_iter, self.units = batch_size, n_iter, units
        self.verbose, self.random_state = verbose, random_state

    def _widths(self) -> Sequence[int]:
        return checked_widths(self.hidden_layer_sizes)
