"""Reading a trained RBM: its couplings, the contacts that they imply, and single changes."""
