"""What `fit` does where the user does not say. The numbers were chosen on validation rows."""

import math
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from rbmjax.couplings import runs_as_a_matrix
from rbmjax.couplings.convolution import Convolution
from rbmjax.fitting.scoring import Criterion
from rbmjax.rbm.model import RBM
from rbmjax.rbm.rowwise import RowwiseRBM
from rbmjax.rbm.sweep import sweep_dtype
from rbmjax.rbm.trainable import Trainable
from rbmjax.training.supervised import is_supervised

Settings = dict[str, Any]  # plain values, for the history and for checkpoints

# More updates gain more than more sweeps in each.
BATCH_SIZE, _NUM_CHAINS, _NUM_SWEEPS = 128, 128, 5
_MOST_STEPS = 30_000
_RATE_TIMES_ROOT_HIDDEN, MOMENTUM = 0.16, 0.9
_PRIOR_PRECISION, _MOST_DECAY, FIRST_KNEE = 3.0, 3e-3, 1.5
_GENERATIVE_WEIGHT = 1.0
_FEWEST_WEIGHTS_FOR_BFLOAT16 = 50_000
# An image is an example at each of its positions, so few are enough for a step.
_CONVOLUTION = {
    "num_steps": 2000,
    "batch_size": 16,
    "num_chains": None,
    "num_sweeps": 1,
    "learning_rate": 0.02,
    "weight_decay": 0.01,
    "sparsity": 10.0,
}
_MOST_UNITS_TO_ANNEAL = 2**16
# For more, as on a large lattice, where a row is megabytes and no anneal that we can afford ends.
_VAST = {"num_steps": 2000, "batch_size": 16, "num_chains": None, "learning_rate": 0.02}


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
    trainable: Trainable, options: Options, num_rows: int, saved: Settings | None = None
) -> Settings:
    """Those that a checkpoint has `saved` come before today's, but for the machine's precision."""
    rbm, family = trainable.rbm, trainable.defaults
    known = {**_fixed_settings(trainable), **(saved or {}), **options.given}
    settings: Settings = {
        "num_steps": min(_MOST_STEPS, family.most_steps),
        "batch_size": BATCH_SIZE,
    }
    if options.trainer is not None:
        compute_dtype = getattr(getattr(options.trainer, "sampler", None), "compute_dtype", None)
        settings = {name: known.get(name, value) for name, value in settings.items()}
        return settings | {"precision": str(sweep_dtype(rbm, compute_dtype))}

    has_chains = known.get("num_chains", _NUM_CHAINS) is not None
    decay = first_decay(num_rows) * family.decay_factor
    is_plain = "weight_decay" in known or family.decay_is_a_penalty
    settings |= {
        "sampler": "gibbs",
        "num_chains": _NUM_CHAINS,
        "num_sweeps": _NUM_SWEEPS,
        "learning_rate": default_rate(rbm.hidden.size) * family.rate_factor,
        # It would add to the delay with which persistent chains answer a step.
        "momentum": 0.0 if has_chains else MOMENTUM,
        "weight_decay": decay,
        "least_pull": None if is_plain else FIRST_KNEE * decay,
        "precision": _fastest_precision(rbm),
    }
    # A checkpoint without this setting is of a run on log p(x, y) alone.
    if trainable.has_labels and (saved is None or "generative_weight" in saved):
        settings["generative_weight"] = _GENERATIVE_WEIGHT
    names = settings.keys() - {"precision"} | {"sparsity", "num_replicas"}
    return settings | {name: known[name] for name in known if name in names}


def may_end_early(trainable: Trainable, options: Options) -> bool:
    return options.num_steps is None and "num_steps" not in _fixed_settings(trainable)


def criterion_for(trainable: Trainable, options: Options) -> Criterion:
    if not can_be_annealed(trainable.rbm):
        return "reconstruction"
    if isinstance(trainable.rbm, RowwiseRBM):
        return "pseudo_log_likelihood"
    return "labels" if is_supervised(options.trainer) else "likelihood"


def can_be_annealed(rbm: RBM) -> bool:
    """Whether an anneal that a fit can afford finds its log Z."""
    return not (_is_convolutional(rbm) or _is_vast(rbm))


def _is_vast(rbm: RBM) -> bool:
    return not runs_as_a_matrix(rbm.weights) and sum(rbm.weights.shape) > _MOST_UNITS_TO_ANNEAL


def _is_convolutional(rbm: RBM) -> bool:
    return isinstance(rbm.weights, Convolution)


def default_rate(num_hidden: int) -> float:
    """More hidden units move a field further in a step."""
    return _RATE_TIMES_ROOT_HIDDEN / math.sqrt(max(num_hidden, 16))


def first_decay(num_rows: int) -> float:
    return min(_PRIOR_PRECISION / num_rows, _MOST_DECAY)


def _fixed_settings(trainable: Trainable) -> Mapping[str, Any]:
    if can_be_annealed(trainable.rbm):
        return trainable.defaults.settings
    return _CONVOLUTION if _is_convolutional(trainable.rbm) else _VAST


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
