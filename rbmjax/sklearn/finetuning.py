"""Backpropagation through a DBN's upward pass, with noise on its inputs.

Rows without a class take part by consistency regularization (Xie et al. 2020): the network learns
to give a noisy row the class that it gives the clean one.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax
from tqdm import tqdm

import rbmjax as rj
from rbmjax.data.batch import Batch
from rbmjax.data.minibatches import Cursor, Minibatches, make_minibatches
from rbmjax.kernels.draws import normal
from rbmjax.rbm.rescaling import rescale
from rbmjax.sklearn.arrays import copies, in_blocks, padded, training_rows
from rbmjax.sklearn.pretraining import check_converged, cosine_adam
from rbmjax.units.scaling import Scaling

Loss = Callable[[Any, Any], Array]  # from outputs and targets to a loss for each row

_LOOKS = 50
_FEWEST_ROWS_TO_HOLD_OUT = 10
_SHARPENING = 2  # the factor on the logits that stand in for a label


class Network(NamedTuple):
    """A DBN on standardized columns, and a linear head.

    It computes what `rj.nn.classifier` does, but a pickle of that would name Flax's private
    fields, and so might not open under a later Flax.
    """

    scaling: Scaling
    dbn: rj.DBN
    kernel: Array
    bias: Array

    @staticmethod
    @jax.jit(static_argnums=2)
    def start(key: Array, dbn: rj.DBN, num_outputs: int) -> "Network":
        first, *others = dbn.layers
        scaling, width = Scaling.of(first.visible), dbn.layers[-1].hidden.size
        first = rescale(first, scaling.inverse, Scaling.of(first.hidden))
        kernel = normal(key, (width, num_outputs), jnp.float32) / math.sqrt(width)
        return Network(scaling, rj.DBN((first, *others)), kernel, jnp.zeros_like(kernel[0]))

    @jax.jit
    def forward(self, X: Array) -> Array:
        codes = rj.transform(self.dbn, lax.stop_gradient(self.scaling).standardize(X))
        return codes @ self.kernel + self.bias

    def outputs(self, X: Any) -> np.ndarray:
        return in_blocks(self.forward, X)


class Examples(NamedTuple):
    X: np.ndarray
    targets: np.ndarray  # (rows, outputs)
    weight: np.ndarray
    places: np.ndarray  # in the user's table, which the copies of a row share

    @staticmethod
    def of(X: Any, targets: np.ndarray, sample_weight: Any) -> "Examples":
        weight, places = copies(sample_weight, X)
        weight = np.ones(len(places)) if weight is None else weight
        return Examples(training_rows(X)[places], targets[places], weight, places)

    def with_unlabelled(self, X: np.ndarray) -> "Examples":
        return Examples(
            training_rows(np.vstack([self.X, X])),
            np.pad(self.targets, [(0, len(X)), (0, 0)], constant_values=np.nan),
            np.pad(self.weight, (0, len(X)), constant_values=1),
            np.pad(self.places, (0, len(X)), constant_values=-1),
        )

    def at(self, rows: np.ndarray) -> "Examples":
        return Examples(*(field[rows] for field in self))

    def split(self, rng: np.random.RandomState, share: float) -> tuple["Examples", "Examples"]:
        """Rows to train on, and this share to hold out. All copies of a row go to one side."""
        _, rows, origins = np.unique(self.places, return_index=True, return_inverse=True)
        count = int(share * len(rows))
        ranks = rng.permutation(len(origins))[rows].argsort().argsort()
        is_held_out = ranks[origins] < count
        is_held_out &= count >= _FEWEST_ROWS_TO_HOLD_OUT and self.weight[~is_held_out].any()
        return self.at(~is_held_out), self.at(is_held_out)

    def minibatches(self, batch_size: int) -> Minibatches:
        rows, weight = padded(np.hstack([self.X, self.targets]), self.weight)
        return make_minibatches(Batch(jnp.asarray(rows), weight), batch_size)


class Settings(NamedTuple):
    rate: float
    num_steps: int
    noise: float  # as a share of the inputs' spread
    consistency: float  # the factor of the loss on rows without a class


def fine_tune(
    key: Array,
    network: Network,
    loss: Loss,
    train: Examples,
    valid: Examples,
    unlabelled: Examples,
    settings: Settings,
    batch_size: int,
    verbose: bool,
) -> Network:
    """The network at the end or, if `valid` has rows, where it did best on them."""
    sources = (train, unlabelled) if settings.consistency else (train,)
    batches = [x.minibatches(batch_size) for x in sources]
    cursors = [Cursor(jnp.int32(0), jnp.int32(0))] * len(batches)
    carry = network, optax.adam(lambda _: 0).init(network), cursors
    least, every = math.inf, settings.num_steps // _LOOKS + 1
    for start in tqdm(range(0, settings.num_steps, every), "fine-tune", disable=not verbose):
        stop = min(start + every, settings.num_steps)
        carry = _advance(loss, key, carry, batches, settings, start, stop)
        check_converged(carry[0])
        latest, score = carry[0], 0.0
        if valid.weight.any():
            score = np.average(loss(latest.outputs(valid.X), valid.targets), weights=valid.weight)
        if score <= least:
            least, network = score, latest
    return network


@jax.jit(static_argnums=0)
def _advance(
    loss: Loss,
    key: Array,
    carry: Any,
    batches: list[Minibatches],
    settings: Settings,
    start: int,
    stop: int,
) -> Any:
    order_key, noise_key = jax.random.split(key)
    optimizer = cosine_adam(settings.rate, settings.num_steps)
    width = carry[0].dbn.visible.size

    def next_batch(source: Minibatches, cursor: Cursor) -> list[Array]:
        (rows,) = source.rows_from(order_key, cursor, 1)
        return jnp.split(source.table.values[rows], [width], axis=1)

    def gradient_on(key: Array, network: Network, X: Array, targets: Array) -> Network:
        X += settings.noise * _noise_like(key, X)
        return jax.grad(lambda network: loss(network.forward(X), targets).mean())(network)

    def step(index: Array, carry: Any) -> Any:
        network, moments, cursors = carry
        key = jax.random.fold_in(noise_key, index)
        (X, targets), *others = map(next_batch, batches, cursors)
        gradient = gradient_on(key, network, X, targets)
        if others:
            ((X, _),) = others
            guesses = jax.nn.softmax(_SHARPENING * network.forward(X))
            # The first guesses are poor.
            trust = settings.consistency * jnp.minimum(2 * index / settings.num_steps, 1)
            extra = gradient_on(jax.random.fold_in(key, 1), network, X, guesses)
            gradient = optax.tree.add_scale(gradient, trust, extra)
        steps, moments = optimizer.update(gradient, moments)
        cursors = [*map(Minibatches.after_batch, batches, cursors)]
        return optax.apply_updates(network, steps), moments, cursors

    return lax.fori_loop(start, stop, step, carry)


def _noise_like(key: Array, X: Array) -> Array:
    """Noise with the covariance of these rows, which drowns no direction that varies little."""
    return normal(key, (len(X), len(X)), X.dtype) @ (X - X.mean(axis=0)) / math.sqrt(len(X))
