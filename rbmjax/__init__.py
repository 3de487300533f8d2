"""Restricted Boltzmann machines and deep belief networks as pure JAX functions."""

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
