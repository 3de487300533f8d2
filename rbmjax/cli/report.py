"""`fit --report`: all about a run, in one folder."""

import argparse
import importlib.metadata
import json
import platform
from pathlib import Path
from typing import Any

import jax
import numpy as np

import rbmjax as rj
from rbmjax._core.checks import local_path
from rbmjax.cli.reading import Data, Splits

_PACKAGES = ("rbmjax", "jax", "jaxlib", "flax", "optax", "numpy")
_NUM_SAMPLES, _ROWS_TO_PROJECT = 256, 2000


def prepare(folder: str) -> None:
    """Fail now, and not after the training."""
    importlib.import_module("rbmjax.plot")
    local_path("--report", folder).mkdir(parents=True, exist_ok=True)


def write(
    key: Any, options: argparse.Namespace, data: Data, rows: Splits, model: Any, history: rj.History
) -> None:
    folder = local_path("--report", options.report)
    draw_key, score_key, sample_key = jax.random.split(key, 3)
    versions = {name: importlib.metadata.version(name) for name in _PACKAGES}
    versions |= {"python": platform.python_version(), "device": jax.devices()[0].device_kind}
    flags = {name: x for name, x in vars(options).items() if name != "run"}
    settings = flags | {"chosen": history.settings, "versions": versions}
    for name, content in {"settings": settings, "metrics": history.metrics}.items():
        text = json.dumps(content, indent=1, default=lambda x: x.tolist())
        (folder / f"{name}.json").write_text(text, encoding="utf-8")
    ladder = history.ladder[-1] if type(history.ladder) is tuple else history.ladder
    if ladder is not None:
        rj.save(folder / "ladder.safetensors", ladder)

    test, note = rows.test, ""
    if not np.all(data.units.supports(test) | np.isnan(test)):
        test = np.where(np.isnan(test), np.nan, jax.random.bernoulli(draw_key, test))
        note = "\nGrey levels are scored on one binary draw."
    print(report := f"{model}\n{rj.evaluate(score_key, model, test, train=rows.train)}{note}")
    (folder / "report.txt").write_text(f"{report}\n", encoding="utf-8")
    samples = rj.generate(sample_key, model, num_samples=_NUM_SAMPLES)
    _draw(folder, data, rows.train[:_ROWS_TO_PROJECT], samples, model, history)


def _draw(folder: Path, data: Data, train: Any, samples: Any, model: Any, history: Any) -> None:
    from matplotlib.figure import Figure

    rows, shape = train, data.image_shape
    if data.units.sites is None:  # columns of unlike scales
        centre, spread = np.nanmean(rows, axis=0), np.nanstd(rows, axis=0)
        rows, samples = ((x - centre) / np.where(spread > 0, spread, 1) for x in (rows, samples))
    pictures = {
        "history": lambda ax: rj.plot.history(history, ax=ax),
        "filters": lambda ax: rj.plot.filters(model, shape=shape, ax=ax),
        "samples": lambda ax: rj.plot.samples(samples[:64], shape=shape, ax=ax),
        "activity": lambda ax: rj.plot.hidden_activity(model, train[:200], ax=ax),
    }
    if data.units.size > 1:
        pictures["projection"] = lambda ax: rj.plot.projection(rows, samples, ax=ax)
    for name, picture in pictures.items():
        figure = Figure(layout="constrained")
        picture(figure.subplots())
        figure.savefig(folder / f"{name}.png", dpi=110)
