"""Deep belief networks: growing them, inference, sampling, fine-tuning and likelihoods."""

from rbmjax.dbn import family as family
from rbmjax.dbn.bounds import annealed_log_prob, elbo, log_joint, log_prob
from rbmjax.dbn.building import add_labels, add_layer, untie
from rbmjax.dbn.exact import exact_elbo, exact_log_prob, exact_posterior_kl
from rbmjax.dbn.fine_tuning import up_down, wake_sleep
from rbmjax.dbn.passes import decode, encode, label_log_prob
from rbmjax.dbn.sampling import sample
from rbmjax.inference.impute import impute

__all__ = [
    "add_labels",
    "add_layer",
    "annealed_log_prob",
    "decode",
    "elbo",
    "encode",
    "exact_elbo",
    "exact_log_prob",
    "exact_posterior_kl",
    "impute",
    "label_log_prob",
    "log_joint",
    "log_prob",
    "sample",
    "untie",
    "up_down",
    "wake_sleep",
]
