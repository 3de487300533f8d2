"""Curves: the records of training, and estimates against the length of an anneal."""

from collections.abc import Iterable, Sequence

import numpy as np

from rbmjax._core.printing import some
from rbmjax.evaluation.report import Report
from rbmjax.plot.axes import GAP_COLOUR, Axes, axes_or_new
from rbmjax.training.history import History


def history(
    history: History, *, metrics: str | Sequence[str] | None = None, ax: Axes | None = None
) -> Axes:
    """Records against the step, with a stack's layers end to end.

    Args:
        history: What training returned.
        metrics: The records' names: by default the log-likelihoods or, without any, each that is
            one number.
        ax: The axes to draw on; by default those of a new figure.

    Returns:
        The axes.

    Examples:
        >>> ax = rj.plot.history(rj.History({'step': np.arange(3), 'loss': np.ones(3)}))
    """
    every_layer = history.metrics if isinstance(history.metrics, tuple) else (history.metrics,)
    layers = [records for records in every_layer if len(records.get("step", ()))]
    known = [n for records in layers for n, x in records.items() if n != "step" and x.ndim == 1]
    known = list(dict.fromkeys(known))
    if metrics is None:
        metrics = [name for name in known if name.endswith("log_likelihood")] or known
    names = [metrics] if isinstance(metrics, str) else list(metrics)
    if not names or set(names) - set(known):
        raise ValueError(
            f"metrics is {some(names)}, but the history's records are {some(known, 40)}."
        )
    ax, offset = axes_or_new(ax), 0
    for records in layers:
        if offset:
            ax.axvline(offset, color=GAP_COLOUR)
        for index, name in enumerate(names):
            if name in records:
                is_new = name not in ax.get_legend_handles_labels()[1]
                label = name if is_new else None
                ax.plot(offset + records["step"], records[name], color=f"C{index}", label=label)
        offset += int(records["step"][-1])
    ax.set_xlabel("step" if len(layers) == 1 else "step, one layer after another")
    ax.legend()
    return ax


def annealing(reports: Iterable[Report], *, ax: Axes | None = None) -> Axes:
    """AIS and reverse AIS against the anneal's length, with bars of two standard errors.

    Make each report with `rj.evaluate(..., num_steps=n, max_steps=n)`.

    Args:
        reports: One for each length.
        ax: The axes to draw on; by default those of a new figure.

    Returns:
        The axes.

    Examples:
        >>> options = dict(force_ais=True, num_steps=100, max_steps=100)
        >>> ax = rj.plot.annealing([rj.evaluate(key, rj.init_rbm(key, 3, 2), np.eye(3), **options)])
    """
    reports = sorted(reports, key=lambda report: report.num_steps or 0)
    if not reports or any(report.reverse is None for report in reports):
        raise ValueError(
            "Each report must come from a two-sided rj.evaluate, with force_ais=True if "
            "the model is small enough for an exact sum."
        )
    ax = axes_or_new(ax)
    for name, points in [
        ("AIS", [(r.num_steps, r.log_likelihood, r.stderr) for r in reports]),
        ("reverse AIS", [(r.num_steps, r.reverse, r.reverse_stderr) for r in reports]),
    ]:
        steps, values, errors = np.array(points).T
        ax.errorbar(steps, values, 2 * errors, marker="o", capsize=3, label=name)
    ax.set(xscale="log", xlabel="steps of annealing", ylabel="log-likelihood, nats a row")
    ax.legend()
    return ax
