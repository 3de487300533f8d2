"""An RBM as a scikit-learn transformer, with the methods and attributes of `BernoulliRBM`."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from sklearn.utils.validation import check_is_fitted

import rbmjax as rj
from rbmjax.couplings.edges import masked
from rbmjax.rbm.energies import hidden_field
from rbmjax.sklearn import arrays, pretraining
from rbmjax.sklearn.transformers import Transformer
from rbmjax.tables.naming import without_names
from rbmjax.units.matching import draw_states

_ROWS_TO_START_FROM = 256
_MOST_COPIES = 10_000  # rows in a chunk, past which counts weigh rows within their batches


@dataclass(eq=False, repr=False)
class RBM(Transformer):
    """An RBM whose features are its hidden means. It can stand in for `BernoulliRBM`.

    After `fit`, `model_` is the `rj.RBM`. With Gaussian units, `intercept_visible_` holds their
    means at zero field, and `scale_` their scales. Those stay above 0.4 of a column's spread.

    Values in [0, 1] that barely vary get Gaussian units too, since binary draws would drown them.
    Whole-number weights become copies of the rows, up to 33 million cells, and past that act as
    proportions.

    Args:
        n_components: Binary hidden units.
        learning_rate: The rate of plain SGD, as in `BernoulliRBM`; or None, for Adam on a schedule.
        batch_size: Rows an update: by default 128, or 10 if `learning_rate` or `n_iter` is given.
        n_iter: Epochs: by default 100, but from 2,000 to 20,000 updates.
        units: `"bernoulli"`, `"gaussian"`, or `"auto"` for the first if values spread over [0, 1].
        verbose: Whether to show a progress bar.
        random_state: As everywhere in scikit-learn.
    """

    n_components: int = 256
    scale_: np.ndarray | None = field(default=None, init=False)
    _mask: np.ndarray | None = field(default=None, init=False)  # of a model_ that was set with one
    _early: Any = field(default=None, init=False)  # a stream's rows and weights, while they are few
    _stream: Any = field(default=(None, None), init=False)  # its trainer's kind and state

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Go once through a chunk of any size.

        Until it has seen 256 rows, it starts again from all of them. Once it has chosen binary
        units, it clips values to [0, 1], and warns or raises an error if they lie far outside.
        """
        is_first = not self.__sklearn_is_fitted__()
        X = self._training_rows(X, is_first=is_first)
        is_settled = self._early is None or self.units == "bernoulli"
        if not is_first and is_settled and self.scale_ is None:
            X = arrays.clipped(X)
        _, places = arrays.copies(sample_weight, X, max(_MOST_COPIES, len(X)))
        # Unscaled, since the first chunks are pooled.
        is_copied = sample_weight is None or not np.array_equal(places, np.arange(len(X)))
        weight = np.ones(len(places)) if is_copied else np.asarray(sample_weight, float)
        X = X[places]
        if is_first or self._early is not None:
            # A few rows tell too little of the units and their scales, so begin again with more.
            if self._early is not None:
                X, weight = np.vstack([self._early[0], X]), np.append(self._early[1], weight)
            self._keep(self._start(X, weight))
            self._early = (X, weight) if len(X) < _ROWS_TO_START_FROM else None
        rbm, size = without_names(self.model_), self.batch_size or pretraining.SMALL_BATCH_SIZE
        if rbm.visible.sites:
            pretraining.check_binary(X)
        trainer = pretraining.Pretrainer.of(rbm, self.learning_rate, size, None)
        kind, (last_kind, state) = (trainer.uses_sgd, trainer.is_light), self._stream
        if kind != last_kind:
            state = _begin(trainer, self._key(), rbm, arrays.resized(X, _ROWS_TO_START_FROM))
        state, key = without_names(state).replace(rbm=rbm), self._key()
        for start in range(0, len(X), size):
            rows, own = X[start : start + size], weight[start : start + size]
            batch = arrays.resized(rows, size), np.pad(own, (0, size - len(own)))
            state = _step(key, start, trainer, state, *batch)
        pretraining.check_converged(state.rbm)
        self.model_, self._stream = state.rbm, (kind, state)
        return self

    def gibbs(self, v: Any) -> np.ndarray:
        """One sweep from these rows, with fresh draws at each call. Binary units give bools."""
        check_is_fitted(self)
        rbm = self.model_
        rows = np.array(rj.gibbs_step(self._key(), rbm, arrays.dense(v)))
        return rows.astype(bool) if rbm.visible.sites else rows

    def score_samples(self, X: Any) -> np.ndarray:
        """The pseudo-likelihood, summed over every column where `BernoulliRBM` draws one.

        For Gaussian units it is the log-density up to a constant.
        """
        X = arrays.checked_rows(self, X)
        return arrays.in_blocks(functools.partial(_score, self.model_), X).astype(X.dtype)

    @property
    def model_(self) -> rj.RBM:
        """Made from the arrays at each use, so that a change to them takes effect."""
        rbm = _from_arrays(self)
        if self._mask is not None:
            rbm = rbm.replace(weights=masked(rbm.weights, self._mask))
        if self.scale_ is not None:
            gaussians = rj.Gaussian(*jnp.float32([self.intercept_visible_, np.log(self.scale_)]))
            rbm = rbm.replace(visible=gaussians)
        return arrays.named(self, rbm)

    @model_.setter
    def model_(self, rbm: Any) -> None:
        self._mask, rbm = getattr(rbm.weights, "mask", None), rj.to_dense(rbm)
        is_real = isinstance(rbm.visible, rj.Gaussian)
        self._stream = None, None  # its optimiser's state was that of another model
        self.components_ = np.array(rbm.weights).T
        self.intercept_hidden_ = np.array(rbm.hidden.bias)
        self.intercept_visible_ = np.array(rbm.visible.loc if is_real else rbm.visible.bias)
        self.scale_ = np.exp(np.float64(rbm.visible.log_scale)) if is_real else None

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "components_")

    def _widths(self) -> Sequence[int]:
        return (self.n_components,)

    def _keep(self, dbn: rj.DBN) -> None:
        self.model_, self._early = dbn.layers[0], None


def from_bernoulli_rbm(estimator: Any) -> rj.RBM:
    """The `rj.RBM` with the parameters of a fitted `sklearn.neural_network.BernoulliRBM`.

    Args:
        estimator: The fitted estimator.

    Returns:
        An RBM with Bernoulli units.

    Examples:
        >>> from sklearn.neural_network import BernoulliRBM
        >>> rj.sklearn.from_bernoulli_rbm(BernoulliRBM(2).fit(np.eye(3)))
        RBM(3 Bernoulli, 2 Bernoulli; 11 float32 parameters)
    """
    check_is_fitted(estimator)
    return arrays.named(estimator, _from_arrays(estimator))


def _from_arrays(estimator: Any) -> rj.RBM:
    arrays = estimator.intercept_visible_, estimator.intercept_hidden_, estimator.components_.T
    visible, hidden, weights = (jnp.array(x, jnp.float32) for x in arrays)
    return rj.RBM(rj.Bernoulli(visible), rj.Bernoulli(hidden), weights)


_begin = jax.jit(pretraining.Pretrainer.init)


@jax.jit
def _step(key: Array, place: int, trainer: Any, state: Any, rows: Array, weight: Array) -> Any:
    draw_key, key = jax.random.split(jax.random.fold_in(key, place))
    rows = draw_states(draw_key, state.rbm.visible, rows)
    return trainer.step(key, state, rows, sample_weight=weight)[0]


@jax.jit
def _score(rbm: Any, v: Array) -> Array:
    """`BernoulliRBM` flips even a grey x to 1 - x, which `rj.pseudo_log_likelihood` refuses."""
    rbm = rj.to_dense(rbm)
    if not rbm.visible.sites:
        return -rj.free_energy(rbm, v)
    field = hidden_field(rbm, v)
    unflipped = rbm.hidden.cgf(field)

    def of_column(column: tuple[Array, Array, Array]) -> Array:
        change, bias, weights = column
        gain = rbm.hidden.cgf(field + change[:, None] * weights) - unflipped
        return jax.nn.log_sigmoid(-gain - change * bias)

    return jax.lax.map(of_column, (1 - 2 * v.T, rbm.visible.bias, rbm.weights)).sum(axis=0)
