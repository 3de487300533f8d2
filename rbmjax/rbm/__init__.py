"""The restricted Boltzmann machine: its parameters, its conditionals and the Gibbs sweep."""
