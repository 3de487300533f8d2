"""Train an RBM with 500 hidden units on binarized MNIST, and then a DBN on top of it.

Each finished model is saved in the output folder, and a second run goes on from there.
"""

import argparse
import time
from pathlib import Path
from typing import Any, NamedTuple

import jax
import optax
from pictures import draw_overview

import rbmjax as rj


class Recipe(NamedTuple):
    num_hidden: int
    num_steps: int
    learning_rate: float
    weight_decay: float


RBM_RECIPE = Recipe(500, num_steps=46_000, learning_rate=4e-3, weight_decay=1e-4)
TOP_RECIPE = Recipe(2000, num_steps=16_000, learning_rate=1e-3, weight_decay=5e-5)


def train_top(key: jax.Array, dbn: rj.DBN, rows: Any, recipe: Recipe, precision: str) -> rj.DBN:
    trainer = rj.pcd(
        optax.adam(optax.cosine_decay_schedule(recipe.learning_rate, recipe.num_steps)),
        sampler=rj.gibbs(num_sweeps=10, compute_dtype=precision),
        num_chains=64,
        penalty=lambda rbm: recipe.weight_decay * rj.penalties.l2(rbm),
    )
    top = len(dbn.layers) - 1
    started = time.perf_counter()
    dbn, history = rj.fit(
        key, dbn, rows, trainer=trainer, num_steps=recipe.num_steps, first_layer=top
    )
    if history.settings[top].get("best_step") != recipe.num_steps:
        raise SystemExit("Stopped early. Run again to go on from the last finished model.")
    print(f"trained in {time.perf_counter() - started:.0f} s", flush=True)
    return dbn


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/mnist"), help="the output folder")
    parser.add_argument("--split", choices=["valid", "test"], default="test", help="rows to score")
    parser.add_argument("--precision", choices=["float32", "bfloat16"], default="float32")
    parser.add_argument("--ais-steps", type=int, default=20_000)
    options = parser.parse_args()

    data = rj.datasets.binarized_mnist()
    *stage_keys, picture_key = jax.random.split(jax.random.key(0), 3)
    dbn = None
    for key, name, recipe in zip(stage_keys, ["rbm", "dbn"], [RBM_RECIPE, TOP_RECIPE], strict=True):
        init_key, fit_key, score_key = jax.random.split(key, 3)
        path = options.out / f"{name}.safetensors"
        print(f"\n{name.upper()}: {recipe}", flush=True)
        if not path.exists():
            if dbn is None:
                dbn = rj.init_dbn(init_key, (784, recipe.num_hidden), data=data.train)
            else:
                dbn = rj.dbn.add_layer(init_key, dbn, recipe.num_hidden)
            rj.save(path, train_top(fit_key, dbn, data.train, recipe, options.precision))
        dbn = rj.load(path)
        rows = getattr(data, options.split)
        report = rj.evaluate(score_key, dbn, rows, train=data.train, num_steps=options.ais_steps)
        print(report, flush=True)

    assert dbn is not None
    draw_overview(picture_key, dbn, data.train, options.out / "overview.png")
    print(f"\nWrote {options.out / 'overview.png'}")


if __name__ == "__main__":
    main()
