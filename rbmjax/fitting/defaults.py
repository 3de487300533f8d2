"""What `fit` does where the user does not say. docs/explanation/defaults.md has the reasons."""

import math
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from rbmjax.couplings.convolution import Convolution
from rbmjax.data.survey import Survey
from rbmjax.fitting.scoring import Criterion
from rbmjax.rbm.model import RBM
from rbmjax.rbm.sweep import sweep_dtype
from rbmjax.rbm.trainable import Trainable
from rbmjax.training.supervised import is_supervised
from rbmjax.units.scaling import is_real

Settings = dict[str, Any]  # plain values, for the history and for checkpoints

_BATCH_SIZE, _NUM_CHAINS, _NUM_SWEEPS = 128, 128, 5
_EPOCHS, _FEWEST_STEPS = 800, 3_000
_MOST_STEPS_TIMES_WEIGHTS, _RANGE_OF_MOST_STEPS = 4 * 10**9, (20_000, 100_000)
RATE_TIMES_ROOT_HIDDEN, _RATE_TIMES_COLUMNS, _SHORT_RUN = 0.16, 0.6, 5_000
_PRIOR_PRECISION, _MOST_DECAY = 3.0, 3e-3
_GENERATIVE_WEIGHT = 1.0
_FEWEST_WEIGHTS_FOR_BFLOAT16 = 50_000
_TEMPERING = {"num_replicas": 16, "num_chains": 32, "num_sweeps": 1}
_RANGE_OF_TEMPERED_STEPS = 6_000, 20_000  # a step costs more, and the slow end needs many
# An image is an example at each of its positions, so few are enough for a step.
_CONVOLUTION = {
    "num_steps": 2000,
    "batch_size": 16,
    "sampler": "gibbs",
    "num_chains": None,
    "num_sweeps": 1,
    "learning_rate": 0.02,
    "weight_decay": 0.01,
    "sparsity": 10.0,
}


class Options(NamedTuple):
    """What the user asks of one stage. None leaves the choice to `fit`."""

    trainer: Any = None
    num_steps: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    weight_decay: float | None = None

    @property
    def given(self) -> Settings:
        pairs = self._asdict().items()
        return {name: value for name, value in pairs if name != "trainer" and value is not None}


def choose_settings(
    trainable: Trainable,
    options: Options,
    take_survey: Callable[[], Survey],
    saved: Settings | None = None,
) -> Settings:
    """Those that a checkpoint has `saved` come before today's, but for the machine's precision."""
    rbm, family = trainable.rbm, trainable.defaults
    fixed = _CONVOLUTION if is_convolutional(rbm) else family.settings
    known = {**fixed, **(saved or {}), **options.given}
    batch_size = known.get("batch_size", _BATCH_SIZE)
    num_steps = known.get("num_steps") or _length(trainable, take_survey().num_rows / batch_size)
    settings = {"num_steps": num_steps, "batch_size": batch_size}
    if options.trainer is not None:
        compute_dtype = getattr(getattr(options.trainer, "sampler", None), "compute_dtype", None)
        return settings | {"precision": str(sweep_dtype(rbm, compute_dtype))}

    survey, slowing = take_survey(), max(num_steps / _SHORT_RUN, 1) ** 0.3
    sampler = known.get("sampler") or _sampler(trainable, survey)
    settings |= {
        "sampler": sampler,
        "num_chains": _NUM_CHAINS if sampler != "gibbs" or family.has_persistent_chains else None,
        "num_sweeps": _NUM_SWEEPS,
        "learning_rate": first_rate(trainable) / slowing * family.rate_factor,
        "weight_decay": first_decay(survey.num_rows) * family.decay_factor,
        "precision": _fastest_precision(rbm),
    }
    if sampler == "trajectory_tempering":
        low, high = _RANGE_OF_TEMPERED_STEPS
        # Far clusters change their odds faster than chains can follow.
        factor = family.rate_factor / max(survey.cluster_distance, 1)
        settings |= _TEMPERING | {
            "num_steps": min(max(num_steps, low), high),
            "learning_rate": default_rate(rbm.hidden.size) * factor,
            "precision": str(rbm.dtype),
        }
    # A checkpoint without this setting is of a run on log p(x, y) alone.
    if trainable.has_labels and (saved is None or "generative_weight" in saved):
        settings["generative_weight"] = _GENERATIVE_WEIGHT
    names = settings.keys() - {"precision"} | {"sparsity"}
    return settings | {name: known[name] for name in known if name in names}


def criterion_for(trainable: Trainable, options: Options) -> Criterion:
    """No anneal that a fit can afford finds the log Z of a convolution."""
    if is_convolutional(trainable.rbm):
        return "reconstruction"
    return "labels" if is_supervised(options.trainer) else "likelihood"


def is_convolutional(rbm: RBM) -> bool:
    return isinstance(rbm.weights, Convolution)


def default_rate(num_hidden: int) -> float:
    """More hidden units move a field further in a step."""
    return RATE_TIMES_ROOT_HIDDEN / math.sqrt(max(num_hidden, 16))


def first_decay(num_rows: int) -> float:
    return min(_PRIOR_PRECISION / num_rows, _MOST_DECAY)


def _sampler(trainable: Trainable, survey: Survey) -> str:
    """Biases set the odds of about as many strata as there are hidden units, but would also change
    a classifier."""
    if not survey.is_clustered:
        return "gibbs"
    can_set_odds = survey.num_far_patterns <= trainable.rbm.hidden.size and not trainable.has_labels
    return "stratified" if can_set_odds else "trajectory_tempering"


def _length(trainable: Trainable, steps_per_epoch: float) -> int:
    family, (low, high) = trainable.defaults, _RANGE_OF_MOST_STEPS
    num_weights = family.num_weights or math.prod(trainable.rbm.weights.shape)
    wanted = max(int(_EPOCHS * steps_per_epoch), _FEWEST_STEPS)
    return min(wanted, max(_MOST_STEPS_TIMES_WEIGHTS // num_weights, low), high, family.most_steps)


def first_rate(trainable: Trainable) -> float:
    """Chains on a few columns mix fast, so they keep up however many hidden units there are."""
    rbm, rate = trainable.rbm, default_rate(trainable.rbm.hidden.size)
    if not trainable.is_first_rbm or is_real(rbm.visible):
        return rate
    return max(rate, _RATE_TIMES_COLUMNS / max(rbm.visible.size, 16))


def _fastest_precision(rbm: RBM) -> str:
    """The type for the sampler's products. It is never chosen by timing, so runs repeat."""
    is_large = math.prod(rbm.weights.shape) >= _FEWEST_WEIGHTS_FOR_BFLOAT16
    if rbm.dtype == jnp.float32 and is_large and _has_fast_bfloat16():
        return str(sweep_dtype(rbm, jnp.dtype(jnp.bfloat16)))
    return str(rbm.dtype)


def _has_fast_bfloat16() -> bool:
    """A CPU's kernels gain nothing by it. NVIDIA's GPUs have it from Ampere (8.0) on."""
    capability = str(getattr(jax.local_devices()[0], "compute_capability", ""))
    return jax.default_backend() != "cpu" and not re.fullmatch(r"[1-7]\.\d", capability)
