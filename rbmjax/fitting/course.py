"""The stages of a fit: a DBN's layers in turn, or one for a model that trains all at once."""

import functools
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from rbmjax._families import Deep, depth, map_first_rbm
from rbmjax._mesh import spread
from rbmjax.dbn.model import DBN, check_first_layer, per_layer, upward, with_layers
from rbmjax.dbn.stacking import lift_through
from rbmjax.fitting.defaults import Options, make_plan
from rbmjax.fitting.judge import Judge
from rbmjax.fitting.rows import Rows
from rbmjax.fitting.stage import Stage
from rbmjax.fitting.supply import Supply
from rbmjax.fitting.survey import has_means, survey_rows
from rbmjax.rbm import RBM, rescale
from rbmjax.training.batches import make_feed
from rbmjax.training.history import History, by_layer
from rbmjax.training.supervised import check_unsupervised
from rbmjax.units.matching import match_table
from rbmjax.units.parts import each_part
from rbmjax.units.scaling import Scaling, is_real


class Course:
    """The plans for a model, by layer, and those of their stages that have begun."""

    def __init__(
        self,
        key: Array,
        model: Deep,
        rows: Rows,
        first_layer: int,
        options: Options,
        draw_states: bool,
    ) -> None:
        self.start, self.rows = jax.tree.map(jnp.asarray, spread(model)), rows
        self.stages: dict[int, Stage] = {}
        self.is_layered = isinstance(model, DBN) and (model.recognition is None or first_layer != 0)
        judge_key, *self._keys, survey_key = jax.random.split(key, depth(model) + 2)
        survey = functools.cache(
            lambda: survey_rows(survey_key, model.visible, rows.data, rows.sample_weight)
        )
        self.draws_states = draw_states and has_means(model.visible, rows.data)
        if isinstance(model, DBN) and self.is_layered:
            check_first_layer(model, first_layer)
            each = _options_by_layer(model, options)
            check_unsupervised(own.trainer for own in each[first_layer:-1])
            self._planners = {
                i: functools.partial(make_plan, model.layers[i], i, survey, each[i])
                for i in range(first_layer, len(model.layers))
            }
        elif first_layer != 0 or set(map(type, options)) & {tuple, list}:
            raise ValueError(
                "A DBM, or a DBN that is untied, trains all its layers at once. Give it one "
                "trainer and one num_steps, learning_rate or weight_decay, and no first_layer."
            )
        else:
            self._planners = {0: functools.partial(make_plan, model, 0, survey, options)}
        self.plans = {index: plan() for index, plan in self._planners.items()}
        is_supervised = any(plan.is_supervised for plan in self.plans.values())
        if is_supervised and rows.valid is not None and rows.valid_labels is None:
            raise ValueError("This trainer is judged by its labels, so pass valid_labels too.")
        if first_layer == 0 and is_real(model.visible):
            self.start = spread(map_first_rbm(self._in_the_units_of_the_data, self.start))
        self.judge = Judge(judge_key, model.visible, rows)

    def adopt(self, index: int, defaults: dict[str, Any], num_steps: int) -> None:
        """Plan a stage anew, with the defaults that a checkpoint saved for a run of this length."""
        plan = self._planners[index](defaults)
        if plan.num_steps > num_steps and not plan.is_tempered:  # a longer run wants a lower rate
            plan = self._planners[index]({x: defaults[x] for x in defaults if x != "learning_rate"})
        self.plans[index] = plan

    def each_stage(self) -> Iterator[tuple[int, Stage]]:
        """The stages in order, each built on what the caller has made of those before."""
        for index in self.plans:
            if index not in self.stages:
                self.stages[index] = self._begin(index, self.model)
            yield index, self.stages[index]

    @property
    def model(self) -> Deep:
        return self.assembled({index: stage.model for index, stage in self.stages.items()})

    @property
    def has_diverged(self) -> bool:
        return any(stage.has_diverged for stage in self.stages.values())

    @property
    def history(self) -> History:
        histories = [
            self.stages[index].history if index in self.stages else History({}, settings={})
            for index in range(depth(self.start))
        ]
        return by_layer(histories) if self.is_layered else histories[0]

    def assembled(self, results: dict[int, Any]) -> Deep:
        """The model with these stages' results in place."""
        if isinstance(self.start, DBN) and self.is_layered:
            return with_layers(self.start, min(self.plans), list(results.values()))
        return results.get(0, self.start)

    def _begin(self, index: int, model: Deep) -> Stage:
        plan, labels, lift = self.plans[index], self.rows.labels, None
        start: Any = model
        if isinstance(model, DBN) and self.is_layered:
            start, lift = model.layers[index], lift_through(upward(model)[:index])
            labels = labels if index == len(model.layers) - 1 else None

        def in_context(result: Any) -> Deep:
            if not isinstance(model, DBN) or not self.is_layered:
                return result
            recognition = model.recognition and model.recognition[:index]
            return DBN((*model.layers[:index], result), recognition, labels.count if labels else 0)

        key, data = self._keys[index], self.rows.data
        feed = make_feed(
            data, plan.settings["batch_size"], self.rows.sample_weight, None, lift, labels
        )
        feed = feed.replace(drawn_as=model.visible if self.draws_states else None)
        return Stage(key, start, in_context, Supply(key, feed, data), plan, self.judge)

    def _in_the_units_of_the_data(self, rbm: RBM) -> RBM:
        """Real units that were made without data stand for standardized columns."""
        real_parts = [part for (part,) in each_part(rbm.visible) if is_real(part)]
        if any(parameter.any() for parameter in jax.tree.leaves(real_parts)):
            return rbm
        matched = match_table(rbm.visible, self.rows.data, self.rows.sample_weight)
        return rescale(rbm, Scaling.of(matched), Scaling.of(rbm.hidden))


def _options_by_layer(dbn: DBN, options: Options) -> list[Options]:
    """One rate or one decay for all layers serves those that have no trainer of their own."""
    each = [*map(Options, *(per_layer(dbn, *pair) for pair in options._asdict().items()))]
    if all(own.trainer is not None for own in each):
        return each
    names = ("learning_rate", "weight_decay")
    shared = dict.fromkeys(x for x in names if type(getattr(options, x)) not in (tuple, list))
    return [own if own.trainer is None else own._replace(**shared) for own in each]
