"""An RBM's partition function and likelihoods."""
