"""Fine-tuning of a Flax network as a stage of a recipe, which resumes at its last epoch."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import optax

from experiments.recipe import Run
from rbmjax.nn import nnx

DROPPED_PIXELS, DROPPED_UNITS, SMOOTHING = 0.25, 0.2, 0.1


def dropout_loss(key: jax.Array, network: Any, x: jax.Array, labels: jax.Array) -> jax.Array:
    """A classifier's cross-entropy with smoothed labels, under dropout."""
    layers = [*network.encoder, network.head]
    keys = jax.random.split(key, len(layers))
    for index, (layer, key) in enumerate(zip(layers, keys, strict=True)):
        kept = 1 - (DROPPED_UNITS if index else DROPPED_PIXELS)
        x = layer(x * jax.random.bernoulli(key, kept, x.shape) / kept)
    targets = optax.smooth_labels(jax.nn.one_hot(labels, 10), SMOOTHING)
    return optax.softmax_cross_entropy(x, targets)


def fine_tune(
    run: Run,
    name: str,
    network: nnx.Module,
    loss: Callable[..., jax.Array],
    tables: tuple[np.ndarray, ...],
    *,
    rate: float,
    decay: float,
    epochs: int,
    batch_size: int,
) -> Any:
    """The network after AdamW on the mean of `loss(key, network, *a batch of each table)`."""
    graph, parameters, *constants = nnx.split(network, nnx.Param, ...)
    per_epoch = len(tables[0]) // batch_size
    schedule = optax.warmup_cosine_decay_schedule(0, rate, per_epoch, epochs * per_epoch)
    only_kernels = jax.tree.map(lambda x: x.ndim == 2, parameters)
    optimizer = optax.adamw(schedule, weight_decay=decay, mask=only_kernels)

    def mean_loss(parameters: Any, key: jax.Array, batch: list[jax.Array]) -> jax.Array:
        return loss(key, nnx.merge(graph, parameters, *constants, copy=True), *batch).mean()

    @jax.jit
    def epoch(key: jax.Array, state: Any, tables: tuple[jax.Array, ...]) -> Any:
        def step(state: Any, draw: tuple[jax.Array, jax.Array]) -> tuple[Any, None]:
            (parameters, moments), (key, rows) = state, draw
            gradient = jax.grad(mean_loss)(parameters, key, [table[rows] for table in tables])
            steps, moments = optimizer.update(gradient, moments, parameters)
            return (optax.apply_updates(parameters, steps), moments), None

        keys = jax.random.split(key, per_epoch + 1)
        batches = jax.random.choice(keys[0], len(tables[0]), (per_epoch, batch_size), replace=False)
        return jax.lax.scan(step, state, (keys[1:], batches))[0]

    state, done = (parameters, optimizer.init(parameters)), 0
    path, draft = run.folder / f"{name}.npz", run.folder / "draft.npz"
    if path.exists():
        with np.load(path) as saved:
            done, *leaves = saved.values()
        state = jax.tree.unflatten(jax.tree.structure(state), jax.device_put(leaves))
    for index, key in [*enumerate(jax.random.split(run.key(), epochs), 1)][done:]:
        with run.timing(name):
            state = epoch(key, state, tables)
            np.savez(draft, index, *jax.tree.leaves(state))
            draft.replace(path)
    return nnx.merge(graph, state[0], *constants)
