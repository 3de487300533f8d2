"""What users store: model files, checkpoints and pickles, with their migrations."""
