"""A classifier and a regressor: a DBN, pretrained without the targets and then fine-tuned."""

import warnings
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Self

import numpy as np
import optax
from jax import Array
from scipy.special import log_softmax
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import StandardScaler
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets

from rbmjax._core.printing import warn
from rbmjax.sklearn import arrays, finetuning, pretraining
from rbmjax.sklearn.base import Estimator, checked_widths
from rbmjax.sklearn.finetuning import Examples

_RATE_TIMES_ROOT_WIDTH = 0.2
_COLUMNS_FOR_HALF_THE_NOISE = 16
_ADVICE = "Leave learning_rate and n_iter at None, lower input_noise, or use fewer layers."


@dataclass(eq=False, repr=False)
class _Network(Estimator):
    hidden_layer_sizes: Sequence[int]
    _: KW_ONLY
    pretrain_iter: int | None = None
    input_noise: float | None = None
    validation_fraction: float = 0.0

    _most_noise: ClassVar[float]

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_network")

    def _fit(
        self, examples: Examples, X_unlabeled: Any, loss: finetuning.Loss, consistency: float = 0
    ) -> None:
        """NaN targets mark a row without a label."""
        self._check_options()
        rng = check_random_state(self.random_state)
        batch_size = self.batch_size or pretraining.BATCH_SIZE
        if X_unlabeled is not None:
            extra = arrays.validated(self, X_unlabeled, reset=False)
            examples = examples.with_unlabelled(arrays.dense(extra))
        (X, _, weight, _), widths = examples, checked_widths(self.hidden_layer_sizes)
        dbn = pretraining.start_model(arrays.next_key(rng), X, weight, self.units, widths)
        run: Any = {"n_iter": self.pretrain_iter, "batch_size": batch_size, "verbose": self.verbose}
        dbn = pretraining.pretrain(arrays.next_key(rng), dbn, X, weight, **run)
        self.model_ = arrays.named(self, dbn)

        has_label = ~np.isnan(examples.targets[:, 0])
        labelled, unlabelled = examples.at(has_label), examples.at(~has_label)
        if not labelled.weight.any():
            raise ValueError("y has no row with both a label and some weight. Pass some.")
        train, valid = labelled.split(rng, self.validation_fraction)
        num_steps, self.n_iter_ = pretraining.steps_and_epochs(
            train.X, train.weight, batch_size, self.n_iter
        )
        settings = finetuning.Settings(
            float(self.learning_rate or _RATE_TIMES_ROOT_WIDTH / max(16, *widths) ** 0.5),
            num_steps,
            float(self._noise(X.shape[1]) if self.input_noise is None else self.input_noise),
            float(consistency * min(unlabelled.weight.sum() / labelled.weight.sum(), 1)),
        )
        start = finetuning.Network.start(arrays.next_key(rng), self.model_, train.targets.shape[1])
        sets, key = (train, valid, unlabelled), arrays.next_key(rng)
        self._network = finetuning.fine_tune(
            key, start, loss, *sets, settings, batch_size, bool(self.verbose)
        )

    def _noise(self, num_columns: int) -> float:
        """Few columns hold little that is redundant, so noise would blur what they tell."""
        return self._most_noise * num_columns / (num_columns + _COLUMNS_FOR_HALF_THE_NOISE)

    def _outputs(self, X: Any) -> np.ndarray:
        X = arrays.checked_rows(self, X)
        return self._network.outputs(X).astype(np.float64)


@dataclass(eq=False, repr=False)
class DBNClassifier(ClassifierMixin, _Network):
    """A DBN that is pretrained on the rows, and then fine-tuned on their classes.

    After `fit`, `model_` is the pretrained `rj.DBN`.

    Args:
        hidden_layer_sizes: The widths, from the lowest up.
        learning_rate: Adam's first rate in fine-tuning, which falls to 0; by default 0.2 over the
            root of the greatest width.
        batch_size: Rows an update, by default 128.
        n_iter: Epochs of fine-tuning: by default 100, but from 2,000 to 20,000 updates.
        pretrain_iter: The same for each layer's pretraining; 0 for none.
        input_noise: The noise on the inputs in fine-tuning, as a share of their spread. By default
            it grows with the number of columns, up to 0.6.
        validation_fraction: The share of rows held out to choose when to stop, if ten or more.
        units: `"bernoulli"`, `"gaussian"`, or `"auto"` for the first if values spread over [0, 1].
        unlabeled: The value of `y` that marks a row without a label; None if there is none.
            `"auto"` means -1 if that is the only negative value and there are two classes beside
            it. It leaves -1, 0 and 1 as three classes, and warns.
        consistency: In fine-tuning, the weight of rows without a label against those with one; 0
            leaves them to pretraining. If they are the fewer, it shrinks in proportion.
        verbose: Whether to show progress bars.
        random_state: As everywhere in scikit-learn.
    """

    hidden_layer_sizes: Sequence[int] = (256, 256)
    _: KW_ONLY
    unlabeled: Any = "auto"
    consistency: float = 1.0

    _most_noise = 0.6

    def fit(self, X: Any, y: Any, sample_weight: Any = None, X_unlabeled: Any = None) -> Self:
        """Pretrain on `X` and any `X_unlabeled`. Fine-tune on `y`, and on guesses for the rest."""
        X, y = arrays.validated(self, X, y)
        check_classification_targets(y)
        is_labelled = ~_is_unlabeled(y, self.unlabeled)
        self.classes_ = np.unique(y[is_labelled])
        one_hots = np.where(is_labelled[:, None], y[:, None] == self.classes_, np.nan)
        if not (labelled := np.flatnonzero(is_labelled)).size:
            raise ValueError("y has no row with a label. Pass some.")
        examples = Examples.of(X, one_hots.astype(np.float32), sample_weight)
        self._fit(examples, X_unlabeled, optax.softmax_cross_entropy, self.consistency)
        rows = labelled[arrays.watched(len(labelled))]
        right = self._network.outputs(X[rows]).argmax(axis=1) == one_hots[rows].argmax(axis=1)
        if right.sum() <= one_hots[rows].sum(axis=0).max() < len(rows):
            problem = "The predictions are no better than one class for every training row."
            warnings.warn(f"{problem} {_ADVICE}", ConvergenceWarning, stacklevel=2)
        return self

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """The log-probability of each of `classes_`, of shape `(rows, classes)`."""
        return log_softmax(self._outputs(X), axis=1)

    def predict_proba(self, X: Any) -> np.ndarray:
        """The probability of each of `classes_`."""
        return np.exp(self.predict_log_proba(X))

    def predict(self, X: Any) -> np.ndarray:
        """The likeliest class of each row."""
        codes = self._outputs(X).argmax(axis=1)
        return self.classes_[codes]


@dataclass(eq=False, repr=False)
class DBNRegressor(RegressorMixin, _Network):
    """`DBNClassifier`, but for one or more real targets of any scale, by squared error."""

    hidden_layer_sizes: Sequence[int] = (64,)
    _: KW_ONLY
    validation_fraction: float = 0.15

    _most_noise = 0.5

    def fit(self, X: Any, y: Any, sample_weight: Any = None, X_unlabeled: Any = None) -> Self:
        """Pretrain on `X` and on any rows of `X_unlabeled`, and fine-tune on `X` and `y`."""
        X, y = arrays.validated(self, X, y, multi_output=True, y_numeric=True)
        columns = np.asarray(arrays.dense(y), np.float64).reshape(X.shape[0], -1)
        self._scaler = StandardScaler().set_output(transform="default")
        self._target_shape = y.shape[1:]
        examples = Examples.of(X, columns, sample_weight)
        standard = self._scaler.fit_transform(examples.targets)
        self._fit(examples._replace(targets=standard), X_unlabeled, _squared_error)
        if np.ptp(columns, axis=0).any():
            rows = arrays.dense(X[arrays.watched(len(columns))])
            arrays.warn_if_constant("predictions", rows, self._network.outputs(rows), _ADVICE)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """The targets, in the scale and shape of `y`."""
        standard = self._outputs(X)
        return self._scaler.inverse_transform(standard).reshape(-1, *self._target_shape)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


def _is_unlabeled(y: np.ndarray, unlabeled: Any) -> np.ndarray:
    if unlabeled == "auto":
        values = np.unique(y).tolist() if y.dtype.kind in "if" else []
        if values == [-1, 0, 1]:
            warn(
                "y has the values -1, 0 and 1, which are read as three classes. If -1 marks rows "
                "without a label, pass unlabeled=-1. If it is a class, pass unlabeled=None."
            )
        is_a_mark = len(values) > 2 and values[0] == -1 and values != [-1, 0, 1]
        unlabeled = -1 if is_a_mark else None
    return np.zeros(len(y), bool) if unlabeled is None else y == unlabeled


def _squared_error(outputs: Any, targets: Any) -> Array:
    return ((outputs - targets) ** 2).sum(axis=1)
