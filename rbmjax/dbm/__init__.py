"""Deep Boltzmann machines: energy, sampling, mean field, likelihoods and training."""

from rbmjax.dbm import family as family
from rbmjax.dbm.inference import elbo, mean_field
from rbmjax.dbm.likelihood import ais, exact_log_partition, exact_log_prob
from rbmjax.dbm.model import as_rbm, energy
from rbmjax.dbm.posterior import annealed_log_prob
from rbmjax.dbm.sampling import gibbs_step, sample
from rbmjax.dbm.training import pretrain, train
from rbmjax.inference.impute import impute

__all__ = [
    "ais",
    "annealed_log_prob",
    "as_rbm",
    "elbo",
    "energy",
    "exact_log_partition",
    "exact_log_prob",
    "gibbs_step",
    "impute",
    "mean_field",
    "pretrain",
    "sample",
    "train",
]
