"""Classify MNIST by a linear function of a convolutional DBN's pooled units, beside controls.

Those are a dense DBN's hidden units, and the same filters untrained: as they start, and with each
trained filter's weights shuffled, which keeps its size and its bias.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

import rbmjax as rj
from experiments.recipe import Run

STEPS, BATCH, RATE, DECAYS = 6000, 128, 3e-3, (3e-5, 3e-4)  # of the classifier
HELD_OUT = 10_000  # the last training rows, which choose its decay


@jax.jit
def features(dbn: rj.DBN, v: jax.Array) -> jax.Array:
    """The means of every hidden layer, pooled where they are maps."""
    layers = []
    for rbm in dbn.layers:
        v = rj.hidden_mean(rbm, v)
        layers.append(rj.pooled_maps(rbm, v) if hasattr(rbm.weights, "filters") else v)
    return jnp.hstack([x.reshape(len(v), -1) for x in layers])


@jax.jit
def classifier(key: jax.Array, x: jax.Array, labels: jax.Array, count: int, decay: float) -> Any:
    """The weights and biases of a linear support vector machine on the first `count` rows."""
    mean, spread = x[:2000].mean(axis=0), 5 * jnp.sqrt(x[:2000].var(axis=0).mean())
    optimizer = optax.adam(optax.cosine_decay_schedule(RATE, STEPS))

    def loss(parameters: Any, rows: jax.Array) -> jax.Array:
        (weights, biases), signs = parameters, 2 * jax.nn.one_hot(labels[rows], 10) - 1
        margins = signs * ((x[rows] - mean) @ weights / spread + biases)
        return (jax.nn.relu(1 - margins) ** 2).sum(axis=1).mean() + decay * (weights**2).sum() / 2

    def step(state: Any, rows: jax.Array) -> tuple[Any, None]:
        steps, moments = optimizer.update(jax.grad(loss)(state[0], rows), state[1])
        return (optax.apply_updates(state[0], steps), moments), None

    start = jnp.zeros((x.shape[1], 10)), -jnp.ones(10)
    batches = jax.random.randint(key, (STEPS, BATCH), 0, count)
    ((weights, biases), _), _ = jax.lax.scan(step, (start, optimizer.init(start)), batches)
    return weights / spread, biases - mean @ weights / spread


def errors(key: jax.Array, dbn: rj.DBN, train: Any, labels: Any, rows: Any, truth: Any) -> Any:
    """100 for each row that is classified wrongly."""
    x, scored = (
        jnp.concatenate([features(dbn, part) for part in np.split(table, len(table) // 100)])
        for table in (train, rows)
    )

    def is_wrong(count: int, decay: float, scored: jax.Array, truth: Any) -> jax.Array:
        weights, biases = classifier(key, x, labels, count, decay)
        return (scored @ weights + biases).argmax(axis=1) != truth

    count = len(x) - HELD_OUT
    decay = min(DECAYS, key=lambda decay: is_wrong(count, decay, x[count:], labels[count:]).sum())
    return 100 * is_wrong(len(x), decay, scored, truth)


def shuffled(key: jax.Array, rbm: rj.RBM) -> rj.RBM:
    filters = rbm.weights.filters
    mixed = jax.random.permutation(key, filters.reshape(-1, filters.shape[-1]), independent=True)
    return rbm.replace(weights=rbm.weights.replace(filters=mixed.reshape(filters.shape)))


def main() -> None:
    run, data = Run(__doc__), rj.datasets.mnist()
    train = run.refit_rows(data.train, data.valid)
    labels = run.refit_rows(data.train_labels, data.valid_labels)
    rows, truth = getattr(data, run.split), getattr(data, f"{run.split}_labels")
    layers: dict[str, Any] = {"num_maps": (32, 256), "filter_shape": [(7, 7), (6, 6)], "pool": 2}
    start = rj.init_conv_dbn(run.key(), (28, 28, 1), data=train, **layers)
    trained = run.fit("convolutional DBN", start, train)
    dense = rj.init_dbn(run.key(), (784, 1000, 2000), data=train)
    models = {
        "convolutional DBN": lambda: trained,
        "dense DBN": lambda: run.fit("dense DBN", dense, train, num_steps=5000),
        "untrained filters": lambda: start,
        "shuffled filters": lambda: rj.DBN(tuple(shuffled(run.key(), x) for x in trained.layers)),
    }
    for name, model in models.items():
        run.score_errors(name, errors(run.key(), model(), train, labels, rows, truth))


if __name__ == "__main__":
    main()
