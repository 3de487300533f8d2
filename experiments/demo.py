"""Train a DBN on handwritten digits, score it beside simpler models, and draw its samples."""

import argparse
from pathlib import Path

import jax
import numpy as np
from matplotlib.figure import Figure

import rbmjax as rj

# The data, the widths of the two hidden layers, and whether fine-tuning is quick enough.
TASKS = {
    "digits": (rj.datasets.digits, 16, 64, True),
    "mnist": (rj.datasets.binarized_mnist, 500, 1000, False),
}
NUM_SHOWN = 64


def draw_overview(key: jax.Array, dbn: rj.DBN, data: np.ndarray, path: Path) -> None:
    """Write rows of square images, the first layer's filters and the DBN's samples side by side."""
    row_key, sample_key = jax.random.split(key)
    rows = data[jax.random.choice(row_key, len(data), (NUM_SHOWN,), replace=False)]
    figure = Figure(figsize=(12, 4.4), layout="constrained")
    left, middle, right = figure.subplots(1, 3)
    samples = rj.dbn.sample(sample_key, dbn, num_samples=NUM_SHOWN, num_steps=5000)
    rj.plot.samples(rows, ax=left).set_title("data")
    rj.plot.filters(dbn, ax=middle).set_title("first-layer filters (red excites, blue inhibits)")
    rj.plot.samples(samples, ax=right).set_title("samples from the DBN")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", choices=TASKS, default="digits")
    parser.add_argument("--out", type=Path, default=Path("runs/demo"), help="the output folder")
    options = parser.parse_args()
    load, first_width, second_width, fine_tunes = TASKS[options.data]
    data = load()
    keys = iter(jax.random.split(jax.random.key(0), 11))

    # The first layer, and then a second that starts as its mirror image.
    start = rj.init_rbm(next(keys), data.train.shape[1], first_width, data=data.train)
    rbm, _ = rj.fit(next(keys), start, data.train, valid=data.valid)
    tied = rj.dbn.add_layer(next(keys), rj.DBN((rbm,)), second_width)
    dbn, _ = rj.fit(next(keys), tied, data.train, valid=data.valid, first_layer=1)

    pixels = rj.RBM(start.visible, rj.Bernoulli.init(1), 0 * start.weights[:, :1])
    name = f"DBN {first_width}-{second_width}"
    models = {"independent pixels": pixels, f"RBM {first_width}": rbm, f"{name}, stacked": dbn}
    if fine_tunes:  # an untied DBN skips the stacking
        dbn, _ = rj.fit(next(keys), rj.dbn.untie(dbn), data.train, valid=data.valid, fine_tune=True)
        models[f"{name}, fine-tuned"] = dbn

    print(f"Test log-likelihood on {options.data}, in nats an image (higher is better)")
    for name, model in models.items():
        report = rj.evaluate(next(keys), model, data.test, train=data.train)
        value, stderr = report.log_likelihood, report.stderr
        print(f"  {name:28}{value:8.2f}   {f'+/- {stderr:.2f}' if stderr else 'exact'}")
    picture = options.out / f"{options.data}.png"
    draw_overview(next(keys), dbn, data.train, picture)
    print(f"Data, filters and samples: {picture}")


if __name__ == "__main__":
    main()
