"""Restricted Boltzmann machines and deep belief networks as pure JAX functions."""

from rbmjax import datasets, dbn
from rbmjax.dbn.model import DBN, init_dbn
from rbmjax.dbn.stacking import greedy_stack
from rbmjax.evaluation.evaluate import evaluate
from rbmjax.evaluation.report import Report
from rbmjax.fitting.fit import DivergenceError, fit
from rbmjax.io import load, register_units, save
from rbmjax.likelihood.ais import Estimate, ais
from rbmjax.likelihood.exact import exact_log_partition
from rbmjax.likelihood.probability import log_joint, log_prob
from rbmjax.likelihood.pseudo import pseudo_log_likelihood
from rbmjax.rbm import (
    RBM,
    energy,
    free_energy,
    hidden_mean,
    init_rbm,
    sample_hidden,
    sample_visible,
    transpose,
    visible_mean,
)
from rbmjax.sampling.chains import sample
from rbmjax.sampling.gibbs import gibbs, gibbs_step
from rbmjax.sampling.protocol import Sampler
from rbmjax.training.contrastive import cd, pcd
from rbmjax.training.history import History
from rbmjax.training.loop import train
from rbmjax.training.protocol import Trainer
from rbmjax.units.bernoulli import Bernoulli
from rbmjax.units.protocol import Moments, Sites, Units

__all__ = [
    "DBN",
    "RBM",
    "Bernoulli",
    "DivergenceError",
    "Estimate",
    "History",
    "Moments",
    "Report",
    "Sampler",
    "Sites",
    "Trainer",
    "Units",
    "ais",
    "cd",
    "datasets",
    "dbn",
    "energy",
    "evaluate",
    "exact_log_partition",
    "fit",
    "free_energy",
    "gibbs",
    "gibbs_step",
    "greedy_stack",
    "hidden_mean",
    "init_dbn",
    "init_rbm",
    "load",
    "log_joint",
    "log_prob",
    "pcd",
    "pseudo_log_likelihood",
    "register_units",
    "sample",
    "sample_hidden",
    "sample_visible",
    "save",
    "train",
    "transpose",
    "visible_mean",
]
