"""Backpropagation through a network from `rj.nn`, with noise on its inputs."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jax import Array, lax
from tqdm import tqdm

from rbmjax._data import all_finite
from rbmjax._random import normal
from rbmjax.nn import Classifier
from rbmjax.sklearn.arrays import in_blocks, padded
from rbmjax.sklearn.pretraining import check_converged, cosine_adam
from rbmjax.training.batches import Cursor, Feed, make_feed, make_salt

Loss = Callable[[Any, Any], Array]  # from outputs and targets to a loss for each row

_LOOKS = 50


class Examples(NamedTuple):
    X: np.ndarray
    targets: np.ndarray  # (rows, outputs)
    weight: np.ndarray

    def at(self, rows: np.ndarray) -> "Examples":
        return Examples(self.X[rows], self.targets[rows], self.weight[rows])


class Settings(NamedTuple):
    rate: float
    num_steps: int
    noise: float  # as a share of the inputs' spread


def fine_tune(
    key: Array,
    network: Classifier,
    loss: Loss,
    train: Examples,
    valid: Examples,
    settings: Settings,
    batch_size: int,
    verbose: bool,
) -> Classifier:
    """The network at the end or, if `valid` has rows, where it did best on them."""
    graph, parameters, rest = nnx.split(network, nnx.Param, ...)
    rows, weight = padded(np.hstack([train.X, train.targets]), train.weight)
    feed = make_feed(jnp.asarray(rows), batch_size, weight)
    carry = parameters, optax.adam(lambda _: 0).init(parameters), Cursor(jnp.int32(0), jnp.int32(0))
    least, every = math.inf, settings.num_steps // _LOOKS + 1
    for start in tqdm(range(0, settings.num_steps, every), "fine-tune", disable=not verbose):
        stop = min(start + every, settings.num_steps)
        carry = _advance(graph, loss, key, carry, rest, feed, settings, start, stop)
        check_converged(all_finite(carry[0]))
        latest, score = nnx.merge(graph, carry[0], rest), 0.0
        if valid.weight.any():
            score = np.average(loss(outputs(latest, valid.X), valid.targets), weights=valid.weight)
        if score <= least:
            least, network = score, latest
    return network


def outputs(network: Classifier, X: Any) -> np.ndarray:
    return in_blocks(functools.partial(_forward, *nnx.split(network)), X)


@jax.jit(static_argnums=0)
def _forward(graph: Any, state: Any, X: Array) -> Array:
    return nnx.merge(graph, state)(X)


@jax.jit(static_argnums=(0, 1))
def _advance(
    graph: Any,
    loss: Loss,
    key: Array,
    carry: Any,
    rest: Any,
    feed: Feed,
    settings: Settings,
    start: int,
    stop: int,
) -> Any:
    order_key, noise_key = jax.random.split(key)
    optimizer, salt = cosine_adam(settings.rate, settings.num_steps), make_salt(order_key)
    width = nnx.merge(graph, carry[0], rest).encoder[0].kernel.shape[0]

    def step(index: Array, carry: Any) -> Any:
        parameters, moments, cursor = carry
        rows, cursor = feed.next_rows(salt, cursor)
        X, targets = jnp.split(feed.data[rows], [width], axis=1)
        X += settings.noise * _noise_like(jax.random.fold_in(noise_key, index), X)
        gradient = jax.grad(lambda p: loss(nnx.merge(graph, p, rest)(X), targets).mean())(
            parameters
        )
        steps, moments = optimizer.update(gradient, moments)
        return optax.apply_updates(parameters, steps), moments, cursor

    return lax.fori_loop(start, stop, step, carry)


def _noise_like(key: Array, X: Array) -> Array:
    """Noise with the covariance of these rows, which drowns no direction that varies little."""
    return normal(key, (len(X), len(X)), X.dtype) @ (X - X.mean(axis=0)) / math.sqrt(len(X))
