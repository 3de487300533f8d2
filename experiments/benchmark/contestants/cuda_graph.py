"""Sweeps written by hand in PyTorch and replayed as a CUDA graph, so that Python costs nothing."""

import torch
from work import SWEEP, Jobs, Work

from contestants.pytorch import DEVICE, about_package, awaited, tensor


def about() -> str:
    return about_package("torch")


def jobs(work: Work) -> Jobs:
    if DEVICE != "cuda" or SWEEP not in work.tasks:
        return {}
    a, b, weights = map(tensor, work.parameters())
    start = tensor(work.batches()[0])

    def sweeps(count: int) -> None:
        v = start
        for _ in range(count):
            h = torch.bernoulli(torch.addmm(b, v, weights).sigmoid_())
            v = torch.bernoulli(torch.addmm(a, h, weights.T).sigmoid_())

    torch.backends.cuda.matmul.allow_tf32 = True
    sweeps(1)  # cuBLAS cannot start up during a capture
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        sweeps(work.steps(SWEEP))
    return awaited({SWEEP: graph.replay})
