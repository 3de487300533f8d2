"""rbmjax on a CPU, as it runs with no compiler to build its kernels."""

import os

from work import EXACT, Jobs, Work

from contestants import ours

os.environ["RBMJAX_KERNELS"] = "0"
about = ours.about


def jobs(work: Work) -> Jobs:
    return ours.jobs(work) if EXACT not in work.tasks else {}
