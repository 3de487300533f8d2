"""rbmjax on an accelerator, with the products of its sweeps in bfloat16."""

from work import Jobs, Work

from contestants import ours

about = ours.about


def jobs(work: Work) -> Jobs:
    return ours.jobs(work, "bfloat16")
