"""The stages of a fit: a DBN's layers in turn, one that trains all of a model, or both."""

import functools
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from rbmjax._core.mesh import shard
from rbmjax._core.random import fold_in, split_keys
from rbmjax.data.batch import Batch
from rbmjax.data.minibatches import make_minibatches
from rbmjax.data.moments import match_table
from rbmjax.data.survey import has_means, survey_rows
from rbmjax.fitting.conditional import ConditionalValidator
from rbmjax.fitting.defaults import Options, make_plan
from rbmjax.fitting.stage import Stage
from rbmjax.fitting.trial import decay_by_trial
from rbmjax.fitting.validation import Validator
from rbmjax.fitting.watcher import Watcher
from rbmjax.rbm.family import Model, per_layer, visible_of
from rbmjax.rbm.model import RBM
from rbmjax.rbm.rescaling import rescale
from rbmjax.training.history import History, by_layer
from rbmjax.training.supervised import check_unsupervised
from rbmjax.units.parts import each_part
from rbmjax.units.scaling import Scaling, is_real


class Run:
    """The plans for a model's parts, by their place, and those of their stages that have begun."""

    def __init__(
        self,
        key: Array,
        model: Model,
        data: Batch,
        valid: Batch | None,
        options: Options,
        first_layer: int,
        draw_states: bool,
        watcher: Watcher | None = None,
    ) -> None:
        self.watcher = watcher or Watcher()
        self.start = model.with_parameters(jax.tree.map(jnp.asarray, shard(model.parameters)))
        self.data, self.valid, self.first_layer = data, valid, first_layer
        self.stages: dict[int, Stage] = {}
        visible, parts = visible_of(model), model.parts(first_layer)
        validator_key, *self._keys = split_keys(key, len(model.rbms) + 3)
        survey_key = self._keys.pop(-2)  # the last is for fine-tuning
        self._trial_key = fold_in(survey_key, 1)
        self._adopted: set[int] = set()
        self.is_layerwise = parts[min(parts)].joint_trainer is None
        self.draws_states = draw_states and has_means(visible, data.values)
        validator = ConditionalValidator if model.context_size else Validator
        self.validator = validator(validator_key, visible, data, valid)
        survey = functools.cache(lambda: survey_rows(survey_key, visible, data))
        each = self._options_by_stage(options, max(parts) + 1)
        check_unsupervised(each[i].trainer for i, part in parts.items() if not part.takes_labels)
        self._planners = {i: functools.partial(make_plan, parts[i], survey, each[i]) for i in parts}
        self.plans = {index: plan() for index, plan in self._planners.items()}
        is_supervised = any(plan.is_supervised for plan in self.plans.values())
        if is_supervised and valid is not None and valid.labels is None:
            raise ValueError("This trainer is validated on its labels, so pass valid_labels too.")
        if first_layer == 0 and is_real(visible):
            rescaled = self.start.map_first_rbm(self._in_the_units_of_the_data)
            self.start = model.with_parameters(shard(rescaled.parameters))

    def adopt(self, index: int, defaults: dict[str, Any], num_steps: int) -> None:
        """Plan a stage anew, with the defaults that a checkpoint saved for a run of this length."""
        plan = self._planners[index](defaults)
        if plan.num_steps > num_steps and not plan.is_tempered:  # a longer run wants a lower rate
            plan = self._planners[index]({x: defaults[x] for x in defaults if x != "learning_rate"})
        self.plans[index] = plan
        self._adopted.add(index)

    def each_stage(self) -> Iterator[tuple[int, Stage]]:
        """The stages in order, each built on what the caller has made of those before."""
        for index, plan in self.plans.items():
            if index not in self.stages:
                if self.valid is None and plan.wants_a_trial and index not in self._adopted:
                    plan = self.plans[index] = plan.after_trial(self._decay_by_trial)
                part = self.model.parts(self.first_layer)[index]
                batches = make_minibatches(
                    self.data if part.takes_labels else self.data.replace(labels=None),
                    plan.settings["batch_size"],
                    drawn_as=visible_of(self.model) if self.draws_states else None,
                    upward_pass=part.upward_pass,
                )
                self.stages[index] = Stage(
                    self._keys[index], index, part, batches, plan, self.validator, self.watcher
                )
            yield index, self.stages[index]

    @functools.cached_property
    def _decay_by_trial(self) -> float:
        return decay_by_trial(self._trial_key, self.start.rbms[0], self.data)

    @property
    def model(self) -> Model:
        results = [stage.model for stage in self.stages.values()]
        return self.start.with_trained(self.first_layer, results)

    @property
    def is_a_stack(self) -> bool:
        return self.is_layerwise and len(self.start.rbms) > 1

    @property
    def has_diverged(self) -> bool:
        return any(stage.has_diverged for stage in self.stages.values())

    @property
    def history(self) -> History:
        """With an entry for each layer and for any fine-tuning, unless there is just one part."""
        histories = [
            self.stages[index].history if index in self.stages else History({}, settings={})
            for index in range(max(self.plans) + 1)
        ]
        return by_layer(histories) if self.plans[self.first_layer].part.is_a_layer else histories[0]

    def name_of(self, index: int) -> str:
        return "fine-tuning" if self.plans[index].part.joint_trainer else f"layers[{index}]"

    def _options_by_stage(self, options: Options, num_stages: int) -> list[Options]:
        """One rate or one decay for all layers serves those that have no trainer of their own."""
        if not self.is_layerwise:
            if self.first_layer != 0 or set(map(type, options)) & {tuple, list}:
                raise ValueError(
                    "A DBM, a CRBM or an untied DBN trains all its layers at once. Give it one "
                    "trainer and one num_steps, learning_rate or weight_decay, and no first_layer."
                )
            return [options]

        def per_stage(name: str, option: Any) -> tuple[Any, ...]:
            if type(option) in (tuple, list) and len(option) == num_stages:
                return tuple(option)
            by_layer = per_layer(len(self.start.rbms), name, option)
            return (*by_layer, by_layer[-1])[:num_stages]

        each = [*map(Options, *(per_stage(*pair) for pair in options._asdict().items()))]
        if all(own.trainer is not None for own in each):
            return each
        names = ("learning_rate", "weight_decay")
        shared = dict.fromkeys(x for x in names if type(getattr(options, x)) not in (tuple, list))
        return [own if own.trainer is None else own._replace(**shared) for own in each]

    def _in_the_units_of_the_data(self, rbm: RBM) -> RBM:
        """Real units that were made without data stand for standardized columns."""
        real_parts = [part for (part,) in each_part(rbm.visible) if is_real(part)]
        if any(parameter.any() for parameter in jax.tree.leaves(real_parts)):
            return rbm
        return rescale(rbm, Scaling.of(match_table(rbm.visible, self.data)), Scaling.of(rbm.hidden))
