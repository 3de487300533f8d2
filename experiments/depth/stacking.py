"""Measure what depth buys on the digits, by exact sums, with five seeds in one vmap."""

import itertools
from collections import OrderedDict
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from matplotlib.figure import Figure

import rbmjax as rj
from experiments.recipe import Run, annealed

NUM_SEEDS, NUM_STEPS = 5, 4000
NARROW, WIDE = 12, 64  # a tied layer is at least as wide as the layer two below it
STEPS: dict[str, Any] = {"num_steps": NUM_STEPS, "batch_size": 100}
PROPAGATE: dict[str, Any] = {"draws": "sample", "means": "mean"}
FIRST = annealed(rj.pcd, NUM_STEPS, rate=0.03, decay=1e-3, num_sweeps=5)
UPPER = annealed(rj.pcd, NUM_STEPS, rate=0.02, decay=2e-4, num_sweeps=5)
UP_DOWN = annealed(rj.cd, NUM_STEPS, rate=0.01, decay=2e-4, num_sweeps=5)


def train_all(key: jax.Array, rows: jax.Array) -> dict[str, Any]:
    keys = (jax.random.fold_in(key, index) for index in itertools.count())

    def shallow(width: int) -> rj.DBN:
        start = rj.init_dbn(next(keys), (64, width), data=rows)
        return rj.greedy_stack(next(keys), start, rows, trainer=FIRST, **STEPS)[0]

    def grown(dbn: rj.DBN, width: int, start: str, passed: str) -> rj.DBN:
        deeper = rj.dbn.add_layer(next(keys), dbn, width, tied=start == "tied")
        options: Any = STEPS | {"first_layer": len(dbn.layers), "propagate": PROPAGATE[passed]}
        return rj.greedy_stack(next(keys), deeper, rows, trainer=UPPER, **options)[0]

    rbm = shallow(NARROW)
    models: dict[str, Any] = {f"RBM {NARROW}": rbm, f"RBM {2 * NARROW}": shallow(2 * NARROW)}
    # A tied middle layer would be too wide to sum over, so only the top is ever tied.
    middle = {passed: grown(rbm, NARROW, "random", passed) for passed in PROPAGATE}
    for name, below in [("2 layers", dict.fromkeys(PROPAGATE, rbm)), ("3 layers", middle)]:
        for passed, start in itertools.product(PROPAGATE, ["tied", "random"]):
            models[f"{name}, {start}, {passed}"] = grown(below[passed], WIDE, start, passed)
        greedy = models[f"{name}, tied, draws"]
        models[f"{name}, up-down"], _ = rj.dbn.up_down(
            next(keys), greedy, rows, trainer=UP_DOWN, **STEPS
        )
    dbm = rj.init_dbm(next(keys), (64, NARROW, WIDE), data=rows)
    dbm, _ = rj.dbm.pretrain(next(keys), dbm, rows, trainer=FIRST, **STEPS)
    models["DBM"], _ = rj.dbm.train(next(keys), dbm, rows, trainer=UPPER, **STEPS)
    return models


def score(key: jax.Array, model: rj.DBN | rj.DBM, rows: jax.Array) -> jax.Array:
    """The mean log p and ELBO."""
    if isinstance(model, rj.DBN):
        values = rj.dbn.exact_log_prob(model, rows), rj.dbn.exact_elbo(model, rows)
    else:
        bound = rj.dbm.elbo(key, model, rows, log_z=rj.dbm.exact_log_partition(model))
        values = rj.dbm.exact_log_prob(model, rows), bound
    return jnp.stack(values).mean(axis=1)


def draw(scores: dict[str, np.ndarray]) -> Figure:
    figure = Figure(figsize=(7, 5), layout="constrained")
    ax = figure.subplots()
    places = np.arange(len(scores))[:, None] + np.linspace(-0.25, 0.25, NUM_SEEDS)
    log_p, elbo = np.moveaxis(np.array([*scores.values()]), -1, 0)
    ax.hlines(places, elbo, log_p, color="C1", linewidth=1.5, label="KL, from the ELBO up")
    ax.scatter(log_p, places, s=10, zorder=2, label="exact log p")
    ax.set_yticks(range(len(scores)), scores)
    ax.invert_yaxis()
    ax.set_xlabel("nats an image, one line a seed")
    ax.grid(axis="x", color="0.9")
    figure.legend(loc="outside upper right", ncols=2, frameon=False)
    return figure


def main() -> None:
    run, data = Run(__doc__), rj.datasets.digits()

    def one_seed(key: jax.Array, train: jax.Array, rows: jax.Array) -> OrderedDict:
        train_key, score_key = jax.random.split(key)
        models = train_all(train_key, train)
        return OrderedDict((name, score(score_key, model, rows)) for name, model in models.items())

    all_seeds = jax.jit(jax.vmap(one_seed, (0, None, None)))
    keys = jax.random.split(run.key(), NUM_SEEDS)
    scores = jax.device_get(all_seeds(keys, data.train, getattr(data, run.split)))
    print(f"{'model':26}{'log p':>8}{'spread':>8}{'ELBO':>8}{'KL':>7}")
    for name, values in scores.items():
        (log_p, elbo), spread = values.mean(axis=0), values[:, 0].std(ddof=1)
        print(f"{name:26}{log_p:8.2f}{spread:8.2f}{elbo:8.2f}{max(log_p - elbo, 0):7.2f}")
    for name in ("2 layers", "3 layers"):
        gains = scores[f"{name}, up-down"][:, 0] - scores[f"{name}, tied, draws"][:, 0]
        print(f"up-down's gain in log p by seed, {name}: {gains.round(2)}")
    draw(scores).savefig(run.folder / "depth.png", dpi=110)
    print(f"Wrote {run.folder / 'depth.png'}")


if __name__ == "__main__":
    main()
