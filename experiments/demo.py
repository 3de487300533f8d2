"""Train a DBN on handwritten digits, score it beside simpler models, and draw its samples."""

import argparse
from pathlib import Path

import jax
from pictures import draw_overview

import rbmjax as rj

# The data, the widths of the two hidden layers, and whether fine-tuning is quick enough.
TASKS = {
    "digits": (rj.datasets.digits, 16, 64, True),
    "mnist": (rj.datasets.binarized_mnist, 500, 1000, False),
}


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
