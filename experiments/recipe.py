"""What the recipes share: their options, their trainers, stages that resume, and result files."""

import argparse
import contextlib
import json
import platform
import shlex
import sys
import time
import warnings
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import optax
import psutil

import rbmjax as rj
from rbmjax._core.checks import local_path

DTYPES = "float32", "bfloat16"  # of the products


class Run:
    """A recipe's output folder. Started again, it goes on from where it stopped.

    Each of `choices` is an option of the recipe's own, with the values that it may take.
    """

    def __init__(
        self, description: str | None, files: str | None = None, **choices: Sequence[str]
    ) -> None:
        name = Path(sys.argv[0]).stem
        parser = argparse.ArgumentParser(description=description)
        if files:
            parser.add_argument("files", type=Path, nargs="+", help=files)
        parser.add_argument("--out", type=Path, help=f"by default runs/{name}/SPLIT-SEED")
        parser.add_argument("--split", choices=["valid", "test"], default="test", help="to score")
        parser.add_argument("--seed", type=int, default=0)
        for option, values in choices.items():
            parser.add_argument(f"--{option}", choices=values)
        self.options = options = parser.parse_args()
        default = Path("runs", name, f"{options.split}-{options.seed}")
        self.folder = local_path("--out", options.out or default)
        self.split: str = options.split
        self._chosen = [f"--{x}={getattr(options, x)}" for x in choices if getattr(options, x)]
        self._key = jax.random.key(options.seed)
        self._results: list[dict[str, Any]] = []
        self._claim_folder()
        warnings.filterwarnings("error", "fit was interrupted")  # or the next stage would start

    def key(self) -> jax.Array:
        self._key, key = jax.random.split(self._key)
        return key

    def refit_rows(self, train: Any, valid: Any) -> np.ndarray:
        """The rows to train on, which take in the validation rows once those are not scored."""
        return train if self.split == "valid" else np.concatenate([train, valid])

    def fit(self, name: str, model: Any, rows: Any, **options: Any) -> Any:
        """`rj.fit`, with a checkpoint."""
        key, folder = self.key(), self.folder / name
        return self.stage(name, lambda: rj.fit(key, model, rows, checkpoint=folder, **options)[0])

    def stage(self, name: str, train: Callable[[], Any]) -> Any:
        """The model that `train` returns, which is saved so that it runs to its end only once."""
        path = self.folder / f"{name}.safetensors"
        if not path.exists():
            with self.timing(name):
                rj.save(path, train())
        print(f"{name}: trained in {self._add_seconds(name, 0):.0f} s", flush=True)
        return rj.load(path)

    @contextlib.contextmanager
    def timing(self, name: str) -> Iterator[None]:
        """Count the time spent inside towards the stage `name`, unless the process is killed."""
        # A process on one core may share it, so there only its own time counts.
        clock = time.process_time if _machine()["cores"] == 1 else time.perf_counter
        started = clock()
        try:
            yield
        finally:
            self._add_seconds(name, clock() - started)

    def draw_of_mnist(self) -> np.ndarray:
        """The binary rows on which to score a model of `rj.datasets.mnist()`."""
        if self.split == "test":
            return rj.datasets.binarized_mnist().test
        # Binarized MNIST splits the images another way, so its validation rows are no use here.
        grey = rj.datasets.mnist().valid
        return np.random.default_rng(0).random(grey.shape) < grey

    def score(
        self,
        name: str,
        model: Any,
        rows: Any,
        train: Any,
        steps: int,
        after: Sequence[str] = (),
        *,
        context: Any = None,
        **facts: Any,
    ) -> rj.Report:
        """Record the likelihood of the stage `name`, annealed from both sides.

        A deep model's bound is kept beside it.
        """
        effort: dict[str, Any] = {"num_steps": steps, "max_steps": steps}
        with warnings.catch_warnings(action="ignore"):  # the report prints them
            report: Any = rj.evaluate(
                self.key(), model, rows, train=train, context=context, **effort
            )
        print(report, flush=True)
        facts |= {"ais_steps": steps, "warnings": report.warnings}
        if report.bound is not None:
            facts["bound"] = report.bound + report.cautious - report.log_likelihood
        facts |= {"optimistic": report.optimistic, "stderr": cautious_stderr(report)}
        self.record(name, report.cautious, after, **facts)
        return report

    def score_errors(self, name: str, errors: Any, after: Sequence[str] = ()) -> None:
        """Record the mean of the stage's error on each row."""
        errors = np.asarray(errors, np.float64)
        mean, stderr = errors.mean(), errors.std(ddof=1) / np.sqrt(len(errors))
        print(f"{name}: a {self.split} error of {mean:.2f} +/- {stderr:.2f}", flush=True)
        self.record(name, mean, after, stderr=stderr)

    def record(self, name: str, value: Any, after: Sequence[str] = (), **facts: Any) -> None:
        """Add a figure to results.json, with the time of its stage and of those it came `after`."""
        seconds = round(sum(self._add_seconds(stage, 0) for stage in (*after, name)))
        self._results.append({"name": name, "value": float(value), "seconds": seconds} | facts)
        summary = self._call() | {"machine": _machine(), "results": self._results}
        (self.folder / "results.json").write_text(json.dumps(summary, indent=1) + "\n")

    def _call(self) -> dict[str, Any]:
        files = [file.name for file in getattr(self.options, "files", [])]
        command = shlex.join([Path(sys.argv[0]).name, *files, *self._chosen])
        return {"command": command, "split": self.split, "seed": self.options.seed}

    def _claim_folder(self) -> None:
        """Finished stages are reused, so they must be from this script with these options."""
        call = self._call() | {"script": zlib.crc32(Path(sys.argv[0]).read_bytes())}
        path = self.folder / "call.json"
        earlier = json.loads(path.read_text()) if path.exists() else call
        if changes := [name for name in call if call[name] != earlier[name]]:
            raise SystemExit(
                f"{self.folder} holds a run with another {' and '.join(changes)}. Delete it, or "
                "name a new folder with --out."
            )
        self.folder.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(call))

    def _add_seconds(self, name: str, seconds: float) -> float:
        path = self.folder / "seconds.json"
        totals = json.loads(path.read_text()) if path.exists() else {}
        totals[name] = totals.get(name, 0) + seconds
        path.write_text(json.dumps(totals))
        return totals[name]


def cautious_stderr(report: rj.Report) -> float | None:
    is_reverse = report.reverse is not None and report.reverse < report.log_likelihood
    return report.reverse_stderr if is_reverse else report.stderr


def annealed(
    make_trainer: Callable[..., rj.Trainer],
    num_steps: int,
    *,
    rate: float,
    decay: float,
    num_sweeps: int,
    momentum: float = 0.9,
    sparsity: float = 0,
    dtype: str | None = None,
    **options: Any,
) -> rj.Trainer:
    """A trainer with Adam on a cosine schedule, Gibbs chains and weight decay.

    `sparsity` is the factor of a penalty that pulls each hidden unit's mean towards 0.03.
    """

    def penalty(rbm: rj.RBM, batch: jax.Array) -> jax.Array:
        activity = rj.penalties.activity(rbm, batch, target=0.03) if sparsity else 0
        return decay * rj.penalties.l2(rbm) + sparsity * activity

    return make_trainer(
        optax.adam(optax.cosine_decay_schedule(rate, num_steps), b1=momentum),
        sampler=rj.gibbs(num_sweeps=num_sweeps, compute_dtype=dtype),
        penalty=penalty,
        **options,
    )


def plain_pcd(start: Any, rows: Any) -> dict[str, Any]:
    """Options for `fit` that keep its first settings, but with Gibbs chains come what may."""
    key, stop = jax.random.key(0), lambda model, record: True
    chosen = rj.fit(key, start, rows, callback=stop, progress=False)[1].settings
    trainer = annealed(
        rj.pcd,
        chosen["num_steps"],
        rate=chosen["learning_rate"],
        decay=chosen["weight_decay"],
        num_sweeps=chosen["num_sweeps"],
        num_chains=chosen["num_chains"],
    )
    return {"trainer": trainer, "num_steps": chosen["num_steps"]}


def _machine() -> dict[str, Any]:
    process = psutil.Process()
    cores = len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else psutil.cpu_count()
    device = jax.devices()[0].device_kind
    return {"device": device, "type": platform.machine(), "cores": cores, "jax": jax.__version__}
