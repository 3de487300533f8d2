"""What `fit` does where the user does not say. docs/explanation/defaults.md has the reasons."""

import math
import re
import sys
from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from rbmjax._core.checks import check_count, check_steps
from rbmjax.couplings.convolution import Convolution
from rbmjax.data.survey import Survey
from rbmjax.fitting.trainer import DefaultTrainer, default_rate
from rbmjax.rbm.family import Method, Part
from rbmjax.rbm.model import RBM
from rbmjax.rbm.sweep import sweep_dtype
from rbmjax.sampling.trajectory import builds_a_ladder
from rbmjax.training.contrastive import chosen_trainer
from rbmjax.training.protocol import check_trainer
from rbmjax.training.supervised import is_supervised
from rbmjax.units.scaling import is_real

_BATCH_SIZE = 128
_EPOCHS, _FEWEST_STEPS = 800, 3_000
_MOST_STEPS_TIMES_WEIGHTS, _RANGE_OF_MOST_STEPS = 4 * 10**9, (20_000, 100_000)
_WAKE_SLEEP_COST = 5  # its draws pass through every layer, where PCD's chains stay in one
_SHORT_RUN, _RATE_TIMES_COLUMNS = 5_000, 0.6
_PRIOR_PRECISION, _MOST_DECAY = 3.0, 3e-3
_GENERATIVE_WEIGHT = 1.0
_VAST_RATE = 30  # times the default
_FEWEST_WEIGHTS_FOR_BFLOAT16 = 50_000
_FEWEST_WEIGHTS_TO_SEARCH = 20_000
_NUM_CHAINS, _NUM_SWEEPS = 128, 5
_TEMPERING = {
    "sampler": "trajectory_tempering",
    "num_replicas": 16,
    "num_chains": 32,
    "num_sweeps": 1,
}
_RANGE_OF_TEMPERED_STEPS = 6_000, 20_000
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


class _Departures(NamedTuple):
    """How a method's defaults differ from those of an RBM that learns from the data."""

    rate_factor: float = 1
    decay_factor: float = 1
    adapts_decay: bool = True
    has_decay_in_state: bool = True  # of the optimiser, and not as a penalty
    has_persistent_chains: bool = True
    most_steps: int = sys.maxsize
    settings: Mapping[str, Any] = {}  # whatever the data


_CONDITIONAL = _Departures(
    rate_factor=2,
    has_persistent_chains=False,
    most_steps=10_000,
    settings={"sampler": "gibbs", "num_sweeps": 16},
)
_DEPARTURES: dict[Method, _Departures] = {
    "rbm": _Departures(),
    "upper rbm": _Departures(decay_factor=0.1),
    # q has the same optimiser, so only a penalty leaves its weights alone.
    "up-down": _Departures(
        0.3, 0.1, adapts_decay=False, has_decay_in_state=False, has_persistent_chains=False
    ),
    "wake-sleep": _Departures(rate_factor=2, decay_factor=0.3),
    "mean field": _Departures(adapts_decay=False),
    "clamped chains": _Departures(adapts_decay=False),
    "conditional": _CONDITIONAL,
    # A network takes a lower rate than a linear map does, whatever the RBM's size, and for longer.
    "encoder": _CONDITIONAL._replace(
        most_steps=30_000, settings={**_CONDITIONAL.settings, "learning_rate": 0.01}
    ),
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
    part: Part

    @property
    def trainer(self) -> Any:
        """What trains the part."""
        joint, own = self.part.joint_trainer, self.options.trainer
        if own is not None:
            return own if joint is None else joint(chosen_trainer(own))
        settings = {name: x for name, x in self.settings.items() if name != "batch_size"}
        in_state = _DEPARTURES[self.part.method].has_decay_in_state
        return DefaultTrainer.of(**settings, has_decay_in_state=in_state, joint_trainer=joint)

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
        own = getattr(self.options.trainer, "sampler", None)
        return self.settings.get("sampler") == "trajectory_tempering" or builds_a_ladder(own)

    @property
    def is_stratified(self) -> bool:
        return self.settings.get("sampler") == "stratified"

    @property
    def adapts_decay(self) -> bool:
        can_adapt = _DEPARTURES[self.part.method].adapts_decay
        is_free = self.is_default and self.options.weight_decay is None
        return is_free and can_adapt and not self.is_convolutional

    @property
    def has_vast_rate(self) -> bool:
        usual = _fixed_settings(self.part).get("learning_rate", _first_rate(self.part))
        return self.settings["learning_rate"] > _VAST_RATE * usual

    @property
    def is_supervised(self) -> bool:
        return is_supervised(self.options.trainer)

    @property
    def is_convolutional(self) -> bool:
        """No anneal that a fit can afford finds such a model's log Z, so none judges the fit."""
        return _is_convolutional(self.part.rbm)

    @property
    def watches_chains(self) -> bool:
        """Not with labels: every class is a mode, and rebalancing would move the classifier."""
        is_persistent = self.is_default and self.settings["num_chains"] is not None
        return (
            is_persistent
            and not self.is_tempered
            and not self.is_convolutional  # shared biases cannot set clusters' odds
            and not self.part.to_model(self.part.start).num_labels
        )

    @property
    def seeks_far_modes(self) -> bool:
        """Stratified runs do so as they go. In a small or short run, it would double the time."""
        rbm = self.part.rbm
        return (
            self.part.method == "rbm"
            and self.is_default
            and not (self.is_stratified or self.is_convolutional)
            and not self.part.to_model(self.part.start).num_labels
            and math.prod(rbm.weights.shape) >= _FEWEST_WEIGHTS_TO_SEARCH
            and self.num_steps >= _FEWEST_STEPS
        )

    @property
    def wants_a_trial(self) -> bool:
        """Whether it trains a model of the rows alone, and the user has left it free."""
        model = self.part.to_model(self.part.start)
        return (
            self.is_default
            and not self.options.given.keys() & {"num_steps", "weight_decay"}
            and self.part.method != "upper rbm"
            and not (model.num_labels or model.context_size or _is_convolutional(model.rbms[0]))
        )

    def after_trial(self, decay: float) -> "Plan":
        """The trial is of one RBM, so in a deeper model it only guards against too little decay."""
        least = 0 if self.part.method == "rbm" else self.settings["weight_decay"]
        return self._with(weight_decay=max(decay, least))

    def stratified(self) -> "Plan":
        return self._with(sampler="stratified")

    def tempered(self) -> "Plan":
        return self._with(**_tempered_settings(self.part.rbm, self.num_steps) | self.options.given)

    def with_rate_over(self, divisor: float) -> "Plan":
        return self._with(learning_rate=self.settings["learning_rate"] / divisor)

    def _with(self, **settings: Any) -> "Plan":
        return self._replace(settings=self.settings | settings)


def make_plan(
    part: Part,
    take_survey: Callable[[], Survey],
    options: Options,
    saved: dict[str, Any] | None = None,
) -> Plan:
    """How to train a part of a model.

    The defaults that a checkpoint has `saved` come before today's, but for the machine's precision.
    """
    options = _checked(options)
    if options.trainer is not None and part.joint_trainer is not None:
        part.joint_trainer(chosen_trainer(options.trainer))  # refused now, not stages later
    rbm, departures = part.rbm, _DEPARTURES[part.method]
    known = {**_fixed_settings(part), **(saved or {}), **options.given}
    batch_size = known.get("batch_size", _BATCH_SIZE)
    num_steps = known.get("num_steps") or min(
        _length(part, take_survey().num_rows / batch_size), departures.most_steps
    )
    settings = {"num_steps": num_steps, "batch_size": batch_size}
    if options.trainer is None:
        survey = take_survey()
        has_labels = part.to_model(part.start).num_labels > 0
        # The biases can set the odds of only about as many clusters as there are hidden units.
        can_rebalance = not has_labels and survey.num_far_patterns <= rbm.hidden.size
        for_clusters = "stratified" if can_rebalance else "trajectory_tempering"
        sampler = known.get("sampler", for_clusters if survey.is_clustered else "gibbs")
        is_persistent = sampler != "gibbs" or departures.has_persistent_chains
        slowing = max(num_steps / _SHORT_RUN, 1) ** 0.3
        settings |= {
            "sampler": sampler,
            "num_chains": _NUM_CHAINS if is_persistent else None,
            "num_sweeps": _NUM_SWEEPS,
            "learning_rate": _first_rate(part) / slowing * departures.rate_factor,
            "weight_decay": first_decay(survey.num_rows) * departures.decay_factor,
            "precision": _fastest_precision(rbm),
        }
        if "sparsity" in known:
            settings["sparsity"] = known["sparsity"]
        if sampler == "trajectory_tempering":
            settings |= _tempered_settings(rbm, num_steps)
            # Far clusters change their odds faster than chains can follow.
            settings["learning_rate"] *= departures.rate_factor / max(survey.cluster_distance, 1)
        # A checkpoint without this setting is of a run on log p(x, y) alone.
        if has_labels and (saved is None or "generative_weight" in saved):
            settings["generative_weight"] = _GENERATIVE_WEIGHT
        settings |= {name: known[name] for name in settings.keys() & known.keys() - {"precision"}}
    else:
        compute_dtype = getattr(getattr(options.trainer, "sampler", None), "compute_dtype", None)
        settings["precision"] = str(sweep_dtype(rbm, compute_dtype))
    return Plan(options, settings, part)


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


def _fixed_settings(part: Part) -> Mapping[str, Any]:
    return _CONVOLUTION if _is_convolutional(part.rbm) else _DEPARTURES[part.method].settings


def _is_convolutional(rbm: RBM) -> bool:
    return isinstance(rbm.weights, Convolution)


def _length(part: Part, steps_per_epoch: float) -> int:
    weights = math.prod(part.rbm.weights.shape)
    if part.method == "wake-sleep":
        layers = part.to_model(part.start).rbms
        weights = _WAKE_SLEEP_COST * sum(math.prod(rbm.weights.shape) for rbm in layers)
    wanted = max(int(_EPOCHS * steps_per_epoch), _FEWEST_STEPS)
    low, high = _RANGE_OF_MOST_STEPS
    return min(wanted, max(_MOST_STEPS_TIMES_WEIGHTS // weights, low), high)


def _tempered_settings(rbm: RBM, num_steps: int) -> dict[str, Any]:
    """A step costs more, and the slow end needs many."""
    low, high = _RANGE_OF_TEMPERED_STEPS
    return _TEMPERING | {
        "num_steps": min(max(num_steps, low), high),
        "learning_rate": default_rate(rbm.hidden.size),
        "precision": str(rbm.dtype),
    }


def _first_rate(part: Part) -> float:
    """Chains on a few columns mix fast, so they keep up however many hidden units there are."""
    rbm, rate = part.rbm, default_rate(part.rbm.hidden.size)
    if part.method != "rbm" or is_real(rbm.visible):
        return rate
    return max(rate, _RATE_TIMES_COLUMNS / max(rbm.visible.size, 16))


def first_decay(num_rows: int) -> float:
    return min(_PRIOR_PRECISION / num_rows, _MOST_DECAY)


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
