"""The `Sampler` protocol, block Gibbs, and running chains."""
