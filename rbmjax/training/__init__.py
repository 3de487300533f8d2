"""The `Trainer` protocol, contrastive divergence, and the training scan."""
