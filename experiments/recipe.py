"""What the MNIST recipes share: their options, their trainers, and stages that resume."""

import argparse
import json
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import optax

import rbmjax as rj


class Run:
    """A recipe's output folder. Started again, it goes on from where it stopped."""

    def __init__(self, name: str, description: str | None) -> None:
        parser = argparse.ArgumentParser(description=description)
        parser.add_argument("--out", type=Path, default=Path("runs") / name, help="output folder")
        parser.add_argument("--split", choices=["valid", "test"], default="test", help="to score")
        parser.add_argument("--seed", type=int, default=0)
        options = parser.parse_args()
        self.folder: Path = options.out
        self.split: str = options.split
        self._key = jax.random.key(options.seed)
        self.folder.mkdir(parents=True, exist_ok=True)
        warnings.filterwarnings("error", "fit was interrupted")  # or the next stage would start

    def key(self) -> jax.Array:
        self._key, key = jax.random.split(self._key)
        return key

    def fit(self, name: str, model: Any, rows: Any, **options: Any) -> Any:
        """`rj.fit`, with a checkpoint."""
        key, folder = self.key(), self.folder / name
        return self.stage(name, lambda: rj.fit(key, model, rows, checkpoint=folder, **options)[0])

    def stage(self, name: str, train: Callable[[], Any]) -> Any:
        """The model that `train` returns, which is saved so that it runs to its end only once."""
        path = self.folder / f"{name}.safetensors"
        if not path.exists():
            started = time.perf_counter()
            try:
                rj.save(path, train())
            finally:
                self.add_seconds(name, time.perf_counter() - started)
        print(f"{name}: trained in {self.add_seconds(name, 0):.0f} s", flush=True)
        return rj.load(path)

    def add_seconds(self, name: str, seconds: float) -> float:
        path = self.folder / "seconds.json"
        totals = json.loads(path.read_text()) if path.exists() else {}
        totals[name] = totals.get(name, 0) + seconds
        path.write_text(json.dumps(totals))
        return totals[name]


def annealed(
    make_trainer: Callable[..., rj.Trainer],
    num_steps: int,
    *,
    rate: float,
    decay: float,
    num_sweeps: int,
    **options: Any,
) -> rj.Trainer:
    """A trainer with Adam on a cosine schedule, Gibbs chains and weight decay."""
    return make_trainer(
        optax.adam(optax.cosine_decay_schedule(rate, num_steps)),
        sampler=rj.gibbs(num_sweeps=num_sweeps),
        penalty=lambda rbm: decay * rj.penalties.l2(rbm),
        **options,
    )
