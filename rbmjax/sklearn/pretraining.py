"""What the estimators ask of `rj.fit`, since they train for features and not for the likelihood."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import struct
from jax import Array

import rbmjax as rj
from rbmjax._core.checks import check_steps
from rbmjax.data.arrays import all_finite, refuse_cells
from rbmjax.data.batch import Batch
from rbmjax.kernels.draws import normal
from rbmjax.rbm.init import check_weights_fit
from rbmjax.rbm.rescaling import with_product_of
from rbmjax.sklearn.arrays import padded
from rbmjax.units.matching import match
from rbmjax.units.scaling import Scaling

BATCH_SIZE, SMALL_BATCH_SIZE = 128, 10
_EPOCHS, _FEWEST_STEPS, _MOST_STEPS = 100, 2000, 20_000
_FIRST_WEIGHTS, _DECAY = 3.0, 1e-4
_CHAINS, _FEW_CHAINS, _SWEEPS = 64, 16, 3
_ADAM_RATE, _STEPS_AT_FULL_RATE = 0.16, 200
_GAUSSIAN_SGD_RATE = 0.1  # of the rate given: their slopes are steeper, and unbounded
_LEAST_VARIANCE, _FEWEST_ROWS_FOR_VARIANCE = 0.12, 20
_LEAST_SCALE = 0.4  # columns with a narrower one would drown the others in the features


def pretrain(
    key: Array,
    dbn: rj.DBN,
    X: np.ndarray,
    weight: np.ndarray | None,
    *,
    n_iter: int | None,
    batch_size: int,
    verbose: int,
    sgd_rate: float | None = None,
) -> rj.DBN:
    num_steps, _ = steps_and_epochs(X, weight, batch_size, n_iter)
    if not num_steps:
        return dbn
    X, weight = padded(X, weight)
    dbn, history = rj.fit(
        key,
        dbn,
        X,
        trainer=[Pretrainer.of(rbm, sgd_rate, batch_size, num_steps) for rbm in dbn.layers],
        num_steps=num_steps,
        batch_size=batch_size,
        sample_weight=None if weight is None else weight / weight.sum(),  # so they are no counts
        # Stopping at the last step spares the anneals that judge the likelihood.
        callback=lambda _, x: (x["stage"] + 1, x["step"]) == (len(dbn.layers), num_steps),
        progress=bool(verbose),
    )
    if num_steps not in history.metrics[-1].get("step", ()):
        raise KeyboardInterrupt  # fit has caught it, but a search must not go on to its next fit
    return dbn


def steps_and_epochs(
    X: np.ndarray, weight: np.ndarray | None, batch_size: int, n_iter: int | None
) -> tuple[int, int]:
    per_epoch = math.ceil(Batch(X, weight).num_rows / batch_size)
    if n_iter is None:
        num_steps = min(max(_EPOCHS * per_epoch, _FEWEST_STEPS), _MOST_STEPS)
        return num_steps, num_steps // per_epoch
    check_steps("n_iter times the batches in an epoch", int(n_iter) * per_epoch, least=0)
    return n_iter * per_epoch, n_iter


class Pretrainer(struct.PyTreeNode):
    """`rj.pcd` with its rate and its length traced, so that a search over them compiles once."""

    rate: Any
    num_steps: Any  # over which Adam's rate falls to 0; None for a stream
    uses_sgd: bool = struct.field(pytree_node=False)
    is_light: bool = struct.field(pytree_node=False)  # its chains cost about what a batch does

    @classmethod
    def of(cls, rbm: rj.RBM, sgd_rate: float | None, batch_size: int, length: int | None) -> Self:
        if sgd_rate is None:
            rate = _ADAM_RATE * math.sqrt(batch_size / BATCH_SIZE / max(rbm.hidden.size, 16))
        else:
            rate = sgd_rate * (1 if rbm.visible.sites else _GAUSSIAN_SGD_RATE)
        rate, length = jax.tree.map(np.float32, (rate, length))
        return cls(rate, length, uses_sgd=sgd_rate is not None, is_light=batch_size < _CHAINS)

    def init(self, *args: Any, **options: Any) -> Any:
        return self._pcd().init(*args, **options)

    def step(self, *args: Any, **options: Any) -> Any:
        return self._pcd().step(*args, **options)

    def _pcd(self) -> rj.Trainer:
        rate = self.rate
        if self.uses_sgd:
            optimizer = optax.chain(optax.clip(1), optax.sgd(rate))
        elif self.num_steps is None:
            optimizer = optax.adam(lambda step: rate / jnp.sqrt(1 + step / _STEPS_AT_FULL_RATE))
        else:
            optimizer = cosine_adam(rate, self.num_steps)
        return rj.pcd(
            optax.chain(optimizer, optax.stateless(_keep_scales_wide)),
            sampler=rj.gibbs(num_sweeps=1 if self.is_light else _SWEEPS),
            num_chains=_FEW_CHAINS if self.is_light else _CHAINS,
            penalty=lambda rbm: _DECAY * rj.penalties.l2(rbm),
        )


def cosine_adam(rate: Any, num_steps: Any) -> optax.GradientTransformation:
    """The schedule runs over a length of 1, since optax's cannot take a traced one."""
    return optax.adam(lambda step: optax.cosine_decay_schedule(rate, 1)(step / num_steps))


def _keep_scales_wide(steps: Any, rbm: Any) -> Any:
    if not isinstance(rbm.visible, rj.Gaussian):
        return steps
    least = math.log(_LEAST_SCALE) - rbm.visible.log_scale
    log_scale = jnp.maximum(steps.visible.log_scale, least)
    return steps.replace(visible=steps.visible.replace(log_scale=log_scale))


def check_converged(model: Any) -> None:
    if not all_finite(model):
        raise rj.DivergenceError("Training made parameters NaN or infinite. Lower learning_rate.")


def start_model(
    key: Array, X: np.ndarray, weight: np.ndarray | None, units: str, widths: Sequence[int]
) -> rj.DBN:
    for pair in itertools.pairwise((X.shape[1], *widths)):
        check_weights_fit(key, *pair, jnp.float32)
    if units == "bernoulli" or (units == "auto" and _look_binary(X)):
        check_binary(X)
        visible = match(rj.Bernoulli.init(X.shape[1]), *padded(X, weight))
    else:
        visible = _gaussians_for(X, weight)
    return _with_large_weights(key, (visible, *map(rj.Bernoulli.init, widths)))


def check_binary(X: np.ndarray) -> None:
    advice = "Scale the columns to [0, 1], as MinMaxScaler does, or pass units='gaussian'."
    refuse_cells("X", X, lambda x: (x < 0) | (x > 1), "out of range for binary units", advice)


def _look_binary(X: np.ndarray) -> bool:
    """Whether values lie in [0, 1], and vary enough to be heard above the noise of binary draws."""
    if X.min() < 0 or X.max() > 1:
        return False
    means = X.mean(axis=0)
    is_faint = 0 < X.var(axis=0).sum() < _LEAST_VARIANCE * np.sum(means * (1 - means))
    return len(X) < _FEWEST_ROWS_FOR_VARIANCE or not is_faint


def _gaussians_for(X: np.ndarray, weight: np.ndarray | None) -> rj.Gaussian:
    mean = np.average(X.astype(np.float64), axis=0, weights=weight)
    spread = np.sqrt(np.average((X - mean) ** 2, axis=0, weights=weight))
    # A constant column gets a typical scale, so that another value in it later is no shock.
    varies = spread > np.finfo(np.float32).eps * abs(mean)
    typical = np.maximum(np.median(spread[varies]) if varies.any() else 1, abs(mean) / 1000)
    return rj.Gaussian(*jnp.float32([mean, np.log(np.where(varies, spread, typical))]))


@jax.jit
def _with_large_weights(key: Array, layers: Sequence[rj.Units]) -> rj.DBN:
    """Weights that make the features vary from the start, about each layer's own means.

    From `init_rbm`'s small ones, a run of a few epochs would leave the features all but constant.
    """

    def between(key: Array, below: rj.Units, above: rj.Units) -> rj.RBM:
        noise = normal(key, (below.size, above.size), jnp.float32)
        rbm = rj.RBM(below, above, _FIRST_WEIGHTS / math.sqrt(below.size + above.size) * noise)
        lengths = Scaling.of(below).spread * (1 if below.sites else 2)
        means = [x.mean(jnp.zeros(x.size)) for x in (below, above)]
        return with_product_of(rbm, Scaling(means[0], lengths), Scaling(means[1], jnp.ones(1)))

    return rj.DBN(tuple(map(between, jax.random.split(key, len(layers) - 1), layers, layers[1:])))
