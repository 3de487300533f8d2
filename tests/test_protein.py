import gzip

import numpy as np
import pytest

import rbmjax as rj
from experiments import protein

FASTA = ">a\nACDEF\n>b\nacd\ne.\n\n>c\nWWWWX\n"


def test_an_alignment_becomes_weighted_rows(tmp_path):
    (tmp_path / "a.fasta.gz").write_bytes(gzip.compress(FASTA.encode()))
    rows = protein.read_alignment(tmp_path / "a.fasta.gz")
    sites = rows.reshape(3, 5, 21)
    assert sites[1].argmax(axis=1).tolist() == [0, 1, 2, 3, 20]
    assert np.isnan(sites).all(axis=2).nonzero() == ([2], [4])
    assert protein.sequence_weights(rows).tolist() == [0.5, 0.5, 1]
    (tmp_path / "b.fasta").write_text(FASTA.replace("X", "*"))
    with pytest.raises(SystemExit, match=r"c has \* at site 5"):
        protein.read_alignment(tmp_path / "b.fasta")


def test_a_planted_coupling_scores_highest_in_any_gauge():
    weights = np.zeros((8, 21, 1), np.float32)
    weights[[1, 7], 3] = 1
    weights[0] = 5  # the same for every residue, so it couples nothing
    rbm = rj.RBM(rj.Categorical.init(8, 21), rj.Gaussian.init(1), weights.reshape(-1, 1))
    i, j = protein.best_pairs(protein.contact_scores(rbm, np.zeros((1, 168)), np.ones(1)))
    assert (i[0], j[0]) == (1, 7)
