"""The unsupervised training that all the estimators share."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import struct
from jax import Array
from jax.typing import ArrayLike

from rbmjax._checks import check_steps
from rbmjax._data import refuse_cells
from rbmjax._random import normal
from rbmjax._source import Source
from rbmjax.dbn.model import DBN
from rbmjax.fitting.course import Course
from rbmjax.fitting.defaults import Options
from rbmjax.fitting.fit import DivergenceError, run_course
from rbmjax.fitting.rows import Rows
from rbmjax.penalties import l2
from rbmjax.rbm import RBM, check_weights_fit
from rbmjax.sampling.gibbs import gibbs
from rbmjax.sklearn.arrays import padded
from rbmjax.training.contrastive import pcd
from rbmjax.training.protocol import Trainer
from rbmjax.units.bernoulli import Bernoulli
from rbmjax.units.gaussian import Gaussian
from rbmjax.units.matching import match
from rbmjax.units.protocol import Units
from rbmjax.units.scaling import Scaling
from rbmjax.units.support import checked_training_table

BATCH_SIZE, SMALL_BATCH_SIZE = 128, 10
_EPOCHS, _FEWEST_STEPS, _MOST_STEPS = 100, 2000, 20_000
_RATE_TIMES_ROOT_HIDDEN = 0.16
_FIRST_WEIGHTS, _DECAY = 3.0, 1e-4
_CHAINS, _FEW_CHAINS, _SWEEPS = 64, 16, 3
_STEPS_AT_FULL_RATE, _GAUSSIAN_SHARE_OF_RATE = 200, 0.1
_LEAST_SHARE_OF_VARIANCE, _FEWEST_ROWS_FOR_VARIANCE = 0.12, 20
# Times a column's spread. Columns with a narrower scale would drown the others in the features.
_LEAST_SCALE = 0.4


class Pretrainer(struct.PyTreeNode):
    """Centered PCD with traced settings, so that a search over them compiles only once."""

    rate: Array
    num_steps: Array | None  # over which Adam's rate falls to 0; None if no end is known
    uses_sgd: bool = struct.field(pytree_node=False)
    is_light: bool = struct.field(pytree_node=False)  # so that chains cost about what a batch does

    @classmethod
    def of(cls, rate: float | None, num_hidden: int, batch_size: int, num_steps: int | None) -> Any:
        own = _RATE_TIMES_ROOT_HIDDEN * math.sqrt(batch_size / BATCH_SIZE / max(num_hidden, 16))
        length = None if num_steps is None else jnp.float32(num_steps)
        return cls(jnp.float32(rate or own), length, rate is not None, batch_size < _CHAINS)

    def init(self, key: Array, rbm: RBM, data: Array) -> Any:
        return self._rule(rbm).init(key, rbm, data)

    def step(self, key: Array, state: Any, batch: Array, **options: Any) -> tuple[Any, Any]:
        return self._rule(state.rbm).step(key, state, batch, **options)

    def _rule(self, rbm: RBM) -> Trainer:
        if self.uses_sgd:
            # Gaussian units have steeper slopes than binary ones, and unbounded ones too.
            rate = self.rate * (1 if rbm.visible.sites else _GAUSSIAN_SHARE_OF_RATE)
            optimizer = optax.chain(optax.clip(1), optax.sgd(rate))
        elif self.num_steps is None:
            optimizer = optax.adam(
                lambda step: self.rate / jnp.sqrt(1 + step / _STEPS_AT_FULL_RATE)
            )
        else:
            optimizer = cosine_adam(self.rate, self.num_steps)
        return pcd(
            optax.chain(optimizer, optax.stateless(_keep_scales_wide)),
            sampler=gibbs(num_sweeps=1 if self.is_light else _SWEEPS),
            num_chains=_FEW_CHAINS if self.is_light else _CHAINS,
            penalty=lambda rbm: _DECAY * l2(rbm),
        )


def cosine_adam(rate: ArrayLike, num_steps: ArrayLike) -> optax.GradientTransformation:
    """optax's own schedule cannot take a traced length."""
    return optax.adam(lambda step: rate * jnp.cos(jnp.pi / 2 * step / num_steps) ** 2)


def start_model(
    key: Array, X: np.ndarray, weight: np.ndarray | None, units: str, widths: Sequence[int]
) -> DBN:
    sizes = X.shape[1], *widths
    for pair in itertools.pairwise(sizes):
        check_weights_fit(key, *pair, jnp.float32)
    if units == "bernoulli" or (units == "auto" and _are_like_coins(X)):
        check_binary(X)
        visible = match(Bernoulli.init(X.shape[1]), *padded(X, weight))
    else:
        visible = _gaussians_for(X, weight)
    return _scattered(key, (visible, *map(Bernoulli.init, widths)))


def count_steps(num_rows: int, batch_size: int, n_iter: int | None) -> int:
    per_epoch = math.ceil(num_rows / batch_size)
    if n_iter is None:
        return min(max(_EPOCHS * per_epoch, _FEWEST_STEPS), _MOST_STEPS)
    check_steps("n_iter times the batches in an epoch", int(n_iter) * per_epoch, least=0)
    return n_iter * per_epoch


def pretrain(
    key: Array,
    dbn: DBN,
    X: np.ndarray,
    weight: np.ndarray | None,
    *,
    rate: float | None,
    num_steps: int,
    batch_size: int,
    verbose: bool,
) -> DBN:
    if not num_steps:
        return dbn
    checked_training_table(X, dbn.visible)
    X, weight = padded(X, weight)
    rows = Rows(Source(X), None if weight is None else weight / weight.mean(), None, None, None)
    trainers = [Pretrainer.of(rate, rbm.hidden.size, batch_size, num_steps) for rbm in dbn.layers]
    course = Course(key, dbn, rows, 0, Options(trainers, num_steps, batch_size), draw_states=True)
    run_course(course, None, verbose)
    check_converged(not course.has_diverged)
    trained = course.model
    assert isinstance(trained, DBN)
    return trained


def check_binary(X: np.ndarray) -> None:
    cure = "Scale the columns to [0, 1], as MinMaxScaler does, or pass units='gaussian'."
    refuse_cells("X", X, lambda x: (x < 0) | (x > 1), "out of range for binary units", cure)


def check_converged(is_finite: Any) -> None:
    if not is_finite:
        raise DivergenceError("Training made parameters NaN or infinite. Lower the learning rate.")


def _keep_scales_wide(steps: RBM, rbm: RBM) -> RBM:
    if not isinstance(rbm.visible, Gaussian) or not isinstance(steps.visible, Gaussian):
        return steps
    least = math.log(_LEAST_SCALE) - rbm.visible.log_scale
    log_scale = jnp.maximum(steps.visible.log_scale, least)
    return steps.replace(visible=steps.visible.replace(log_scale=log_scale))


def _are_like_coins(X: np.ndarray) -> bool:
    """Whether values lie in [0, 1], and vary enough to be heard above the noise of binary draws."""
    if X.min() < 0 or X.max() > 1:
        return False
    means = X.mean(axis=0)
    is_faint = 0 < X.var(axis=0).sum() < _LEAST_SHARE_OF_VARIANCE * np.sum(means * (1 - means))
    return len(X) < _FEWEST_ROWS_FOR_VARIANCE or not is_faint


def _gaussians_for(X: np.ndarray, weight: np.ndarray | None) -> Gaussian:
    mean = np.average(X.astype(np.float64), axis=0, weights=weight)
    spread = np.sqrt(np.average((X - mean) ** 2, axis=0, weights=weight))
    # A constant column gets a typical scale, so that another value in it later is no shock.
    varies = spread > np.finfo(np.float32).eps * abs(mean)
    typical = np.maximum(np.median(spread[varies]) if varies.any() else 1, abs(mean) / 1000)
    return Gaussian(*jnp.float32([mean, np.log(np.where(varies, spread, typical))]))


@jax.jit
def _scattered(key: Array, layers: Sequence[Units]) -> DBN:
    """Weights that make the features vary from the start, about each layer's own means.

    From `init_rbm`'s small ones, a short run would leave the features all but constant.
    """

    def between(key: Array, below: Units, above: Units) -> RBM:
        noise = normal(key, (below.size, above.size), jnp.float32)
        lengths = 1 if below.sites else 2 * Scaling.of(below).spread[:, None]
        weights = _FIRST_WEIGHTS / math.sqrt(below.size + above.size) * noise / lengths
        mean_field = below.mean(jnp.zeros(below.size)) @ weights
        return RBM(below.shifted(-weights.sum(axis=1) / 2), above.shifted(-mean_field), weights)

    return DBN(tuple(map(between, jax.random.split(key, len(layers) - 1), layers, layers[1:])))
