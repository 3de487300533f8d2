"""Restricted Boltzmann machines and deep belief networks as pure JAX functions."""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

from rbmjax import alignments, crbm, datasets, dbm, dbn, diagnostics, penalties, testing
from rbmjax._core.registry import register_couplings, register_units
from rbmjax.analysis.gauge import zero_sum_gauge
from rbmjax.analysis.interactions import contact_scores, effective_couplings
from rbmjax.analysis.mutations import mutation_effects
from rbmjax.couplings import Couplings
from rbmjax.crbm.model import CRBM, init_crbm
from rbmjax.data.one_hots import find_one_hots
from rbmjax.dbm.model import DBM, init_dbm
from rbmjax.dbn.building import init_conv_dbn, init_dbn
from rbmjax.dbn.model import DBN
from rbmjax.dbn.stacking import greedy_stack
from rbmjax.evaluation.evaluate import evaluate
from rbmjax.evaluation.report import Report
from rbmjax.fitting.fit import DivergenceError, fit
from rbmjax.inference.generate import generate
from rbmjax.inference.impute import impute
from rbmjax.inference.sample import sample
from rbmjax.inference.score import score
from rbmjax.inference.transform import transform
from rbmjax.kernels.library import backend
from rbmjax.likelihood.ais import ais, reverse_ais
from rbmjax.likelihood.estimate import Estimate
from rbmjax.likelihood.exact import exact_log_partition, exact_sample
from rbmjax.likelihood.ladder import ladder_log_partition
from rbmjax.likelihood.probability import log_joint, log_prob, surrogate_log_prob
from rbmjax.likelihood.pseudo import pseudo_log_likelihood
from rbmjax.rbm.convolutional import init_conv_rbm, pooled_maps
from rbmjax.rbm.energies import (
    energy,
    free_energy,
    hidden_mean,
    sample_hidden,
    sample_visible,
    visible_mean,
)
from rbmjax.rbm.init import init_rbm
from rbmjax.rbm.model import RBM, to_dense, transpose
from rbmjax.rbm.rescaling import sharpen
from rbmjax.rbm.rowwise import RowwiseRBM
from rbmjax.sampling.gibbs import gibbs, gibbs_step
from rbmjax.sampling.ladder import Ladder
from rbmjax.sampling.protocol import Sampler
from rbmjax.sampling.tempering import parallel_tempering, tune_ladder
from rbmjax.sampling.trajectory import trajectory_tempering
from rbmjax.storage import pickles as _pickles  # noqa: F401
from rbmjax.storage.model_files import load, save
from rbmjax.tables.table import Table
from rbmjax.training.base import TrainerBase
from rbmjax.training.contrastive import cd, pcd
from rbmjax.training.history import History
from rbmjax.training.loop import train
from rbmjax.training.natural import natural_gradient
from rbmjax.training.protocol import Trainer
from rbmjax.training.supervised import discriminative, hybrid
from rbmjax.units.base import UnitsBase
from rbmjax.units.bernoulli import Bernoulli
from rbmjax.units.binomial import Binomial
from rbmjax.units.categorical import Categorical
from rbmjax.units.concat import Concat
from rbmjax.units.drelu import DReLU
from rbmjax.units.gaussian import Gaussian
from rbmjax.units.pooling import MaxPooling
from rbmjax.units.protocol import Moments, RealUnits, Sites, Units
from rbmjax.units.spin import Spin

if TYPE_CHECKING:
    from rbmjax import nn as nn
    from rbmjax import plot as plot
    from rbmjax import sklearn as sklearn

__all__ = [
    "CRBM",
    "DBM",
    "DBN",
    "RBM",
    "Bernoulli",
    "Binomial",
    "Categorical",
    "Concat",
    "Couplings",
    "DReLU",
    "DivergenceError",
    "Estimate",
    "Gaussian",
    "History",
    "Ladder",
    "MaxPooling",
    "Moments",
    "RealUnits",
    "Report",
    "RowwiseRBM",
    "Sampler",
    "Sites",
    "Spin",
    "Table",
    "Trainer",
    "TrainerBase",
    "Units",
    "UnitsBase",
    "ais",
    "alignments",
    "backend",
    "cd",
    "contact_scores",
    "crbm",
    "datasets",
    "dbm",
    "dbn",
    "diagnostics",
    "discriminative",
    "effective_couplings",
    "energy",
    "evaluate",
    "exact_log_partition",
    "exact_sample",
    "find_one_hots",
    "fit",
    "free_energy",
    "generate",
    "gibbs",
    "gibbs_step",
    "greedy_stack",
    "hidden_mean",
    "hybrid",
    "impute",
    "init_conv_dbn",
    "init_conv_rbm",
    "init_crbm",
    "init_dbm",
    "init_dbn",
    "init_rbm",
    "ladder_log_partition",
    "load",
    "log_joint",
    "log_prob",
    "mutation_effects",
    "natural_gradient",
    "parallel_tempering",
    "pcd",
    "penalties",
    "pooled_maps",
    "pseudo_log_likelihood",
    "register_couplings",
    "register_units",
    "reverse_ais",
    "sample",
    "sample_hidden",
    "sample_visible",
    "save",
    "score",
    "sharpen",
    "surrogate_log_prob",
    "testing",
    "to_dense",
    "train",
    "trajectory_tempering",
    "transform",
    "transpose",
    "tune_ladder",
    "visible_mean",
    "zero_sum_gauge",
]


def __getattr__(name: str) -> ModuleType:
    """The modules with slow imports load on first use."""
    if name in ("nn", "plot", "sklearn"):
        return importlib.import_module(f"rbmjax.{name}")
    raise AttributeError(f"module 'rbmjax' has no attribute {name!r}")
