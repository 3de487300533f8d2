"""The stages of a fit: a DBN's layers in turn, one that trains all of a model, or both."""

import functools
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp

from rbmjax._core.mesh import shard
from rbmjax.data.batch import Batch
from rbmjax.data.minibatches import make_minibatches
from rbmjax.data.moments import match_table
from rbmjax.fitting import trial
from rbmjax.fitting.defaults import Options, Settings, choose_settings
from rbmjax.fitting.holes import PackScorer
from rbmjax.fitting.loop import TrainingLoop
from rbmjax.fitting.scoring import Scorer
from rbmjax.fitting.watcher import Watcher
from rbmjax.kernels.keys import split_keys
from rbmjax.rbm.family import Model, visible_of
from rbmjax.rbm.model import RBM
from rbmjax.rbm.rescaling import rescale
from rbmjax.rbm.rowwise import RowwiseRBM
from rbmjax.rbm.trainable import Trainable
from rbmjax.storage.checkpoint import Checkpoint
from rbmjax.storage.facts import Call, SavedStage
from rbmjax.training.history import History, by_layer
from rbmjax.units.parts import each_part
from rbmjax.units.scaling import Scaling, is_real


def prepared(model: Model, data: Batch, first_layer: int) -> Model:
    """On the devices. Real units that were made without data stand for standardized columns."""

    def in_the_units_of_the_data(rbm: RBM) -> RBM:
        real_parts = [part for (part,) in each_part(rbm.visible) if is_real(part)]
        if any(parameter.any() for parameter in jax.tree.leaves(real_parts)):
            return rbm
        return rescale(rbm, Scaling.of(match_table(rbm.visible, data)), Scaling.of(rbm.hidden))

    model = model.with_parameters(jax.tree.map(jnp.asarray, shard(model.parameters)))
    if first_layer == 0 and is_real(visible_of(model)):
        return model.with_parameters(
            shard(model.map_first_rbm(in_the_units_of_the_data).parameters)
        )
    return model


class Stages:
    """The loops of those that have begun, in this call or in the run that a checkpoint holds."""

    def __init__(
        self,
        call: Call,
        options: dict[int, Options],
        watcher: Watcher,
        checkpoint: Checkpoint | None,
    ) -> None:
        self.call, self.options, self.watcher = call, options, watcher
        self.loops: dict[int, TrainingLoop] = {}
        self._checkpoint, self._start = checkpoint, checkpoint.start if checkpoint else call.model
        keys, visible = split_keys(call.key, len(call.model.rbms) + 3), visible_of(call.model)
        scorer_key, *layer_keys, self._trial_key, fine_tuning_key = keys
        self._keys = [*layer_keys, fine_tuning_key]
        self.scorer: Any = Scorer(scorer_key, visible, call.data, call.valid)
        if isinstance(call.model.parameters, RowwiseRBM):
            self.scorer = PackScorer(call.data, call.valid)
        for index in checkpoint.defaults if checkpoint else ():
            self._begin(index)

    def __iter__(self) -> Iterator[tuple[int, TrainingLoop]]:
        """Each is built on what the caller has made of those before."""
        for index in self.options:
            yield index, self.loops.get(index) or self._begin(index)

    @property
    def model(self) -> Model:
        results = [loop.progress.best.model for loop in self.loops.values()]
        return self._start.with_trained(self.call.first_layer, results)

    @property
    def history(self) -> History:
        """With an entry for each layer and for any fine-tuning, unless there is just one stage."""
        histories = [
            self.loops[index].history if index in self.loops else History({}, settings={})
            for index in range(max(self.options) + 1)
        ]
        first = self._start.trainables(self.call.first_layer, False)[self.call.first_layer]
        return by_layer(histories) if first.is_a_layer else histories[0]

    @property
    def is_a_stack(self) -> bool:
        return max(self.options) > 0

    def name_of(self, index: int) -> str:
        return f"layers[{index}]" if index < len(self._start.rbms) else "fine-tuning"

    def save(self, *, only_if_due: bool = False) -> None:
        checkpoint, loops = self._checkpoint, self.loops.values()
        if not (checkpoint and loops) or any(loop.has_diverged for loop in loops):
            return
        if only_if_due and not checkpoint.is_due():
            return
        # A notebook's cell passes back the model that the interrupted call returned.
        *earlier, last = (loop.progress for loop in loops)
        latest = [*(x.best.model for x in earlier), last.averaged.model]
        returned = self.model, self._start.with_trained(self.call.first_layer, latest)
        checkpoint.save({i: saved_form(x) for i, x in self.loops.items()}, returned)

    def _begin(self, index: int) -> TrainingLoop:
        call = self.call
        trainable = self.model.trainables(call.first_layer, call.fine_tune)[index]
        settings = self._settings(index, trainable)
        batches = make_minibatches(
            call.data if trainable.has_labels else call.data.replace(labels=None),
            settings["batch_size"],
            drawn_as=visible_of(call.model) if call.draws_states else None,
            upward_pass=trainable.upward_pass,
        )
        key, options = self._keys[index], self.options[index]
        loop = TrainingLoop(key, trainable, options, settings, batches, self.scorer, self.watcher)
        if self._checkpoint:
            where = f" in {self.name_of(index)}" if len(self.options) > 1 else ""
            loop.progress = self._checkpoint.resume(index, saved_form(loop), where)
            if not loop.is_done:
                self._checkpoint.check_writable()
                if self._checkpoint.has_outdated_scores(index, loop.num_steps):
                    loop.score_anew()
        self.loops[index] = loop
        return loop

    def _settings(self, index: int, trainable: Trainable) -> Settings:
        options, checkpoint = self.options[index], self._checkpoint
        choose = functools.partial(choose_settings, trainable, options, self.call.data.num_rows)
        if checkpoint and index in checkpoint.defaults:
            return choose(checkpoint.defaults[index])
        if self.call.valid is None and trial.applies_to(trainable, options):
            return trial.with_its_decay(choose(), trainable, self._decay_by_trial)
        return choose()

    @functools.cached_property
    def _decay_by_trial(self) -> float:
        return trial.decay_by_trial(self._trial_key, self._start.rbms[0], self.call.data)


def saved_form(loop: TrainingLoop) -> SavedStage:
    given, own = loop.options.given.keys(), loop.options.trainer
    return SavedStage(loop.first_settings, given, own, loop.trainable.is_fine_tuning, loop.progress)
