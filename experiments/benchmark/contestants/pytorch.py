"""What the contestants in PyTorch share."""

import functools
import importlib.metadata
from typing import Any

import numpy as np
import torch
from work import AIS, EXACT, Jobs

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def about_package(name: str) -> str:
    return f"{name} {importlib.metadata.version(name)} with torch {torch.__version__} on {DEVICE}"


def tensor(x: np.ndarray) -> Any:
    return torch.as_tensor(x, device=DEVICE)


def awaited(jobs: Jobs) -> Jobs:
    def run(task: str) -> None:
        # As in rbmjax, a GPU may use TF32 for all but likelihoods.
        torch.backends.cuda.matmul.allow_tf32 = task not in (AIS, EXACT)
        jobs[task]()
        if DEVICE == "cuda":
            torch.cuda.synchronize()

    return {task: functools.partial(run, task) for task in jobs}
