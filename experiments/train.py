"""Train a model on a data set or a file, and write everything about the run to one folder.

A tenth of a file's rows validate and a tenth test, unless it is a .npz with train, valid and test.
Run again with the same options, it resumes.
"""

import argparse
import importlib.metadata
import json
import platform
import warnings
from pathlib import Path
from typing import Any

import jax
import numpy as np
import user_data
from matplotlib.figure import Figure
from recipe import annealed

import rbmjax as rj
from rbmjax._core.checks import local_path

PACKAGES = ("rbmjax", "jax", "jaxlib", "flax", "optax", "numpy", "orbax-checkpoint")
NUM_SAMPLES = 256


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", default="runs/train", help="the output folder")
    parser.add_argument("--model", choices=["rbm", "dbn", "dbm"], default="rbm")
    parser.add_argument("--hidden", type=int, nargs="+", default=[64], help="each layer's width")
    parser.add_argument("--steps", type=int, help="updates a layer; by default fit chooses")
    parser.add_argument("--batch-size", type=int)
    parser.add_argument("--learning-rate", type=float, help="for plain PCD-5; needs --steps")
    parser.add_argument("--seed", type=int, default=0)
    user_data.add_options(parser)
    options = parser.parse_args()
    if (options.model == "rbm") != (len(options.hidden) == 1):
        parser.error("--hidden takes one width for an rbm, and two or more for a dbn or a dbm")
    if options.learning_rate is not None and not (options.steps and options.learning_rate > 0):
        parser.error("--learning-rate must be above 0, and needs --steps for its schedule")
    return options


def run(options: argparse.Namespace) -> None:
    data, folder = user_data.read(options), local_path("--out", options.out)
    init_key, fit_key, score_key, sample_key = jax.random.split(jax.random.key(options.seed), 4)
    if options.model == "rbm":
        start: Any = rj.init_rbm(init_key, data.units, options.hidden[0], data=data.train)
    else:
        init = rj.init_dbn if options.model == "dbn" else rj.init_dbm
        start = init(init_key, (data.units, *options.hidden), data=data.train)
    trainer = options.learning_rate and annealed(
        rj.pcd, options.steps, rate=options.learning_rate, decay=1e-4, num_sweeps=5
    )
    if not any(folder.glob("checkpoint/checkpoint-*")):  # or else fit must accept them first
        write_settings(folder, options, None)
    print(f"{start} on {len(data.train)} rows", flush=True)
    model, history = rj.fit(
        fit_key,
        start,
        data.train,
        valid=data.valid,
        trainer=trainer,
        num_steps=options.steps,
        batch_size=options.batch_size,
        checkpoint=folder / "checkpoint",
    )
    write_settings(folder, options, history.settings)
    write_json(folder / "metrics.json", history.metrics)
    rj.save(folder / "model.safetensors", model)
    ladder = history.ladder[-1] if options.model == "dbn" else history.ladder
    if ladder is not None:
        rj.save(folder / "ladder.safetensors", ladder)
    report = score(score_key, model, data)
    (folder / "report.txt").write_text(f"{model}\n{report}\n", encoding="utf-8")
    print(report, flush=True)
    draw(folder, model, history, data, rj.generate(sample_key, model, num_samples=NUM_SAMPLES))
    print(f"Wrote {folder}")


def score(key: jax.Array, model: Any, data: user_data.Data) -> str:
    rows, notes, is_missing = data.test, "", np.isnan(data.test)
    if count := is_missing.any(axis=1).sum():
        notes += f"\n{count} test rows have missing cells, and are scored on their others."
    draw_key, key = jax.random.split(key)
    if not np.all(data.units.supports(rows) | is_missing):
        rows = np.where(is_missing, np.nan, jax.random.bernoulli(draw_key, rows))
        notes += "\nGrey levels are scored on one binary draw."
    return f"{rj.evaluate(key, model, rows, train=data.train)}{notes}"


def draw(folder: Path, model: Any, history: rj.History, data: user_data.Data, samples: Any) -> None:
    rows, shape = data.train[:2000], data.image_shape
    if data.units.sites is None:  # columns of unlike scales
        centre, spread = np.nanmean(rows, axis=0), np.nanstd(rows, axis=0)
        rows, samples = ((x - centre) / np.where(spread > 0, spread, 1) for x in (rows, samples))
    pictures = {
        "history": lambda ax: rj.plot.history(history, ax=ax),
        "filters": lambda ax: rj.plot.filters(model, shape=shape, ax=ax),
        "samples": lambda ax: rj.plot.samples(samples[:64], shape=shape, ax=ax),
        "activity": lambda ax: rj.plot.hidden_activity(model, data.train[:200], ax=ax),
    }
    if data.units.size > 1:
        pictures["projection"] = lambda ax: rj.plot.projection(rows, samples, ax=ax)
    for name, picture in pictures.items():
        figure = Figure(layout="constrained")
        picture(figure.subplots())
        figure.savefig(folder / f"{name}.png", dpi=110)


def write_settings(folder: Path, options: argparse.Namespace, chosen: Any) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    versions = {name: importlib.metadata.version(name) for name in PACKAGES}
    versions |= {"python": platform.python_version(), "device": jax.devices()[0].device_kind}
    write_json(folder / "settings.json", {**vars(options), "chosen": chosen, "versions": versions})


def write_json(path: Path, content: Any) -> None:
    path.write_text(json.dumps(content, indent=1, default=np.ndarray.tolist), encoding="utf-8")


def main() -> None:
    options = parse()
    warnings.filterwarnings("error", "fit was interrupted")
    try:
        run(options)
    except UserWarning:
        raise SystemExit("Interrupted. Run the same command again to go on.") from None
    except (ValueError, TypeError, OSError, RuntimeError, rj.DivergenceError) as error:
        raise SystemExit(f"error: {error}") from None


if __name__ == "__main__":
    main()
