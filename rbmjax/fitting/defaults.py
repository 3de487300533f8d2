"""What `fit` does where the user does not say. The reasons are in docs/defaults.md."""

import functools
import math
import re
from collections.abc import Callable
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from rbmjax._checks import check_count, check_steps
from rbmjax._families import Deep
from rbmjax.dbm.model import DBM, as_rbm
from rbmjax.dbm.training import Joint
from rbmjax.dbn.model import DBN
from rbmjax.dbn.wake_sleep import UpDown
from rbmjax.fitting.decay import with_decay
from rbmjax.fitting.survey import Survey
from rbmjax.penalties import l2
from rbmjax.rbm import RBM
from rbmjax.sampling.gibbs import gibbs, sweep_dtype
from rbmjax.sampling.trajectory import builds_a_ladder, trajectory_tempering
from rbmjax.training.contrastive import cd, chosen_trainer, pcd
from rbmjax.training.protocol import Trainer, check_trainer
from rbmjax.training.standard import in_binary_coding
from rbmjax.training.supervised import is_supervised

_BATCH_SIZE = 128
_EPOCHS, _FEWEST_STEPS = 400, 3_000
_MOST_STEPS_TIMES_WEIGHTS, _RANGE_OF_MOST_STEPS = 2 * 10**9, (20_000, 100_000)
_RATE_TIMES_ROOT_HIDDEN, _SHORT_RUN = 0.16, 5_000
_PRIOR_PRECISION, _MOST_DECAY, _DECAY_FOR_PATTERNS = 3.0, 3e-3, 1e-4
_UPPER_LAYER_DECAY, _FINE_TUNING_RATE = 0.1, 0.3
_FEWEST_WEIGHTS_FOR_BFLOAT16 = 50_000
_GIBBS: dict[str, Any] = {"sampler": "gibbs", "num_chains": 128, "num_sweeps": 5}
_TEMPERING = {
    "sampler": "trajectory_tempering",
    "num_replicas": 16,
    "num_chains": 32,
    "num_sweeps": 1,
}


class Options(NamedTuple):
    """What the user asks of one stage. None leaves the choice to `fit`."""

    trainer: Any = None
    num_steps: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    weight_decay: float | None = None

    @property
    def given(self) -> dict[str, Any]:
        pairs = self._asdict().items()
        return {name: value for name, value in pairs if name != "trainer" and value is not None}


class Plan(NamedTuple):
    """How one stage is trained."""

    options: Options
    settings: dict[str, Any]  # plain values, for the history and for checkpoints
    deep_trainer: type[UpDown | Joint] | None  # for a whole model, what is built on the trainer

    @property
    def trainer(self) -> Trainer:
        if not self.is_default:
            return self.options.trainer
        return _default_trainer(self.deep_trainer is UpDown, **self.settings)

    @property
    def rule(self) -> Any:
        deep = self.deep_trainer
        return self.trainer if deep is None else deep(chosen_trainer(self.trainer))

    @property
    def num_steps(self) -> int:
        return self.settings["num_steps"]

    @property
    def defaults(self) -> dict[str, Any]:
        """The settings that `fit` chose."""
        return {name: x for name, x in self.settings.items() if name not in self.options.given}

    @property
    def is_default(self) -> bool:
        return self.options.trainer is None

    @property
    def may_stop_early(self) -> bool:
        return self.options.num_steps is None

    @property
    def is_tempered(self) -> bool:
        return builds_a_ladder(getattr(self.trainer, "sampler", None))

    @property
    def adapts_decay(self) -> bool:
        return self.is_default and self.options.weight_decay is None and not self.deep_trainer

    @property
    def is_supervised(self) -> bool:
        return is_supervised(self.options.trainer)

    def with_rate_over(self, divisor: float) -> "Plan":
        rate = self.settings["learning_rate"] / divisor
        return self._replace(settings=self.settings | {"learning_rate": rate})


def make_plan(
    model: RBM | Deep,
    depth: int,
    take_survey: Callable[[], Survey],
    options: Options,
    saved: dict[str, Any] | None = None,
) -> Plan:
    """The plan for a whole deep model, or for an RBM with `depth` others below it.

    The defaults that a checkpoint has `saved` come before today's, but for the machine's precision.
    """
    options = _checked(options)
    known = (saved or {}) | options.given
    is_fine_tuning = isinstance(model, DBN)
    rbm = as_rbm(model) if isinstance(model, DBM) else model
    rbm = rbm.layers[-1] if isinstance(rbm, DBN) else rbm
    is_tempered = options.trainer is None and (
        known["sampler"] != "gibbs" if "sampler" in known else take_survey().is_clustered
    )
    batch_size = known.get("batch_size", _BATCH_SIZE)
    num_steps = known.get("num_steps") or _length(
        rbm, take_survey().num_rows / batch_size, is_tempered
    )
    settings = {"num_steps": num_steps, "batch_size": batch_size}
    if options.trainer is None:
        survey = take_survey()
        rate = _RATE_TIMES_ROOT_HIDDEN / math.sqrt(max(rbm.hidden.size, 16))
        slowing = survey.cluster_distance if is_tempered else (num_steps / _SHORT_RUN) ** 0.3
        settings |= _TEMPERING if is_tempered else _GIBBS
        settings |= {
            "learning_rate": rate / max(slowing, 1) * (_FINE_TUNING_RATE if is_fine_tuning else 1),
            "weight_decay": _first_decay(survey, is_upper=bool(depth) or is_fine_tuning),
            "precision": str(rbm.weights.dtype) if is_tempered else _fastest_precision(rbm),
        }
        if is_fine_tuning and not is_tempered:
            settings["num_chains"] = None
        settings |= {name: known[name] for name in settings.keys() & known.keys() - {"precision"}}
    else:
        compute_dtype = getattr(getattr(options.trainer, "sampler", None), "compute_dtype", None)
        settings["precision"] = str(sweep_dtype(rbm, compute_dtype))
    deep_trainer = None if isinstance(model, RBM) else UpDown if is_fine_tuning else Joint
    return Plan(options, settings, deep_trainer)


def _checked(options: Options) -> Options:
    if options.batch_size is not None:
        check_count("batch_size", options.batch_size)
    if options.num_steps is not None:
        check_steps("num_steps", options.num_steps)
    if options.trainer is not None:
        check_trainer(options.trainer)
    rate, decay = _as_float(options.learning_rate), _as_float(options.weight_decay)
    if options.trainer is not None and (rate, decay) != (None, None):
        raise ValueError(
            "learning_rate and weight_decay set up fit's own trainer. Leave trainer out, or put "
            "them in it: rj.pcd(optax.adam(rate), penalty=lambda x: decay * rj.penalties.l2(x))."
        )
    if rate is not None and not (isinstance(rate, float) and 0 < rate < math.inf):
        raise ValueError(
            f"learning_rate is {rate!r}, but must be a number above 0, such as 0.01. For a "
            "schedule of your own, pass trainer=rj.pcd(optax.adam(schedule))."
        )
    if decay is not None and not (isinstance(decay, float) and 0 <= decay < math.inf):
        raise ValueError(f"weight_decay is {decay!r}, but must be 0 or more, such as 1e-4.")
    return options._replace(learning_rate=rate, weight_decay=decay)


def _as_float(x: Any) -> Any:
    return float(x) if isinstance(x, Real) or getattr(x, "shape", None) == () else x


def _length(rbm: RBM, steps_per_epoch: float, is_tempered: bool) -> int:
    wanted = max(int(_EPOCHS * steps_per_epoch), _FEWEST_STEPS)
    low, high = _RANGE_OF_MOST_STEPS
    if is_tempered:
        return min(2 * wanted, low)  # the second half settles the clusters' weights
    return min(wanted, max(_MOST_STEPS_TIMES_WEIGHTS // rbm.weights.size, low), high)


@functools.lru_cache(maxsize=64)  # the same object again, so that nothing compiles twice
def _default_trainer(
    is_fine_tuning: bool,
    *,
    num_steps: int,
    batch_size: int,
    sampler: str,
    num_chains: int | None,
    num_sweeps: int,
    learning_rate: float,
    weight_decay: float,
    precision: str,
    num_replicas: int | None = None,
) -> Trainer:
    def penalty(rbm: RBM) -> Array:
        return weight_decay * l2(in_binary_coding(rbm, 1))

    if sampler == "gibbs":
        optimizer = optax.adam(optax.cosine_decay_schedule(learning_rate, num_steps))
        chains = gibbs(num_sweeps=num_sweeps, compute_dtype=precision)
    else:
        optimizer = _optimizer_for_clusters(learning_rate, num_steps)
        chains = trajectory_tempering(num_replicas=num_replicas, num_sweeps=num_sweeps)
    if num_chains is None:
        return cd(optimizer, sampler=chains, penalty=penalty)
    if is_fine_tuning:  # q has the same optimiser, so only a penalty leaves its weights alone
        return pcd(optimizer, sampler=chains, num_chains=num_chains, penalty=penalty)
    return pcd(with_decay(optimizer, weight_decay), sampler=chains, num_chains=num_chains)


def _optimizer_for_clusters(rate: float, num_steps: int) -> optax.GradientTransformation:
    """Adam that learns the clusters' shapes, and then slows until their weights hold still."""
    shaping = 1 + num_steps * 3 // 5
    # The odds of clusters move by about the rate times hidden units times their distance squared.
    slow = min(0.2 * (rate / _RATE_TIMES_ROOT_HIDDEN) ** 2, rate)
    warm_cosine = optax.warmup_cosine_decay_schedule(0, rate, shaping // 30, shaping, slow)
    settling = optax.exponential_decay(slow, max(num_steps - shaping, 1), 1 / 300)

    def hasten_hidden_units(steps: RBM, _: RBM) -> RBM:
        """Their biases can change a cluster's odds and leave its shape, but they are few."""
        gain = math.sqrt(steps.visible.size)
        return steps.replace(hidden=optax.tree.scale(gain, steps.hidden))

    schedule = optax.join_schedules([warm_cosine, settling], [shaping])
    return optax.chain(optax.adam(schedule), optax.stateless(hasten_hidden_units))


def _first_decay(survey: Survey, *, is_upper: bool) -> float:
    most = _DECAY_FOR_PATTERNS if survey.has_few_patterns else _MOST_DECAY
    return min(_PRIOR_PRECISION / survey.num_rows, most) * (_UPPER_LAYER_DECAY if is_upper else 1)


def _fastest_precision(rbm: RBM) -> str:
    """The type for the sampler's products. It is never chosen by timing, so runs repeat."""
    is_large = rbm.weights.size >= _FEWEST_WEIGHTS_FOR_BFLOAT16
    if rbm.weights.dtype == jnp.float32 and is_large and _has_fast_bfloat16():
        return str(sweep_dtype(rbm, jnp.dtype(jnp.bfloat16)))
    return str(rbm.weights.dtype)


def _has_fast_bfloat16() -> bool:
    if jax.default_backend() != "cpu":
        # NVIDIA's have it from Ampere on, so not a V100 (7.0) or a T4 (7.5).
        capability = str(getattr(jax.local_devices()[0], "compute_capability", ""))
        return not re.fullmatch(r"[1-7]\.\d", capability)
    processor = Path("/proc/cpuinfo")
    facts = processor.read_bytes() if processor.exists() else b""
    return b"avx512_bf16" in facts and b"AuthenticAMD" in facts  # a Xeon's is slower than float32
