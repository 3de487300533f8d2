"""Find what holds a DBN back: q, the optimiser or the model. Every figure is an exact sum.

One greedy DBN is trained further with ever better draws from its posterior, and then on the exact
gradient, which needs neither q nor chains. The control is an RBM with as many weights.
"""

from collections import OrderedDict
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

import rbmjax as rj
from experiments.recipe import Run, annealed

NUM_SEEDS, NUM_STEPS, BATCH_SIZE = 3, 4000, 100
DEEP, WIDE = (64, 10, 64), (64, 20)
RATE, DECAY = 0.03, 3e-4
OPTIONS: dict[str, Any] = {
    "trainer": annealed(rj.pcd, NUM_STEPS, rate=RATE, decay=DECAY, num_sweeps=5),
    "num_steps": NUM_STEPS,
    "batch_size": BATCH_SIZE,
}


def exactly_trained(key: jax.Array, dbn: rj.DBN, rows: jax.Array) -> rj.DBN:
    optimizer = optax.adam(optax.cosine_decay_schedule(RATE, NUM_STEPS))

    def loss(dbn: rj.DBN, batch: jax.Array) -> jax.Array:
        penalty = DECAY * sum(map(rj.penalties.l2, dbn.layers))
        return penalty - rj.dbn.exact_log_prob(dbn, batch).mean()

    def step(state: Any, key: jax.Array) -> tuple[Any, None]:
        (dbn, moments), batch = state, jax.random.choice(key, rows, (BATCH_SIZE,))
        steps, moments = optimizer.update(jax.grad(loss)(dbn, batch), moments)
        return (optax.apply_updates(dbn, steps), moments), None

    return jax.lax.scan(step, (dbn, optimizer.init(dbn)), jax.random.split(key, NUM_STEPS))[0][0]


@jax.jit
def scores_of_seed(key: jax.Array, train: jax.Array, rows: jax.Array) -> OrderedDict:
    keys = iter(jax.random.split(key, 7))

    def stacked(sizes: tuple[int, ...]) -> rj.DBN:
        start = rj.init_dbn(next(keys), sizes, data=train)
        return rj.greedy_stack(next(keys), start, train, **OPTIONS)[0]

    models = OrderedDict(greedy=(greedy := stacked(DEEP)))
    for count in (1, 10):
        tuned, _ = rj.dbn.wake_sleep(next(keys), greedy, train, num_samples=count, **OPTIONS)
        models[f"wake-sleep, {count} draws"] = tuned
    models["exact gradient"] = exactly_trained(next(keys), greedy, train)
    models["RBM"] = stacked(WIDE)
    return OrderedDict(
        (name, jnp.stack([rj.dbn.exact_log_prob(model, x).mean() for x in (train, rows)]))
        for name, model in models.items()
    )


def main() -> None:
    run, data = Run(__doc__), rj.datasets.digits()
    rows = getattr(data, run.split)
    by_seed = [scores_of_seed(run.key(), data.train, rows) for _ in range(NUM_SEEDS)]
    print(f"{'':22}{'train':>8}{run.split:>8}")
    for name in by_seed[0]:
        values = np.array([scores[name] for scores in by_seed])
        (train, scored), stderr = values.mean(axis=0), values[:, 1].std(ddof=1) / NUM_SEEDS**0.5
        print(f"{name:22}{train:8.2f}{scored:8.2f} +/- {stderr:.2f}")


if __name__ == "__main__":
    main()
