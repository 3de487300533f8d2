"""Curves: the records of training, and estimates against the length of an anneal."""

import itertools
from collections.abc import Iterable, Sequence

import numpy as np

from rbmjax._core.printing import brief, some
from rbmjax.evaluation.report import Report
from rbmjax.plot.axes import GAP_COLOUR, Axes, axes_or_new
from rbmjax.training.history import History


def history(
    history: History,
    *,
    metrics: str | Sequence[str] | None = None,
    labels: Sequence[object] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Records against the step, with a stack's layers end to end.

    A history from `vmap` over seeds gives their mean, in a band from the lowest to the highest.
    With `labels`, or under nested `vmap`s, each entry of the first axis has a curve of its own.

    Args:
        history: What training returned.
        metrics: The records' names: by default the log-likelihoods or, without any, each that is
            one number.
        labels: One for each entry of a sweep's first axis, such as its learning rates.
        ax: The axes to draw on; by default those of a new figure.

    Returns:
        The axes.

    Examples:
        >>> ax = rj.plot.history(rj.History({'step': np.arange(3), 'loss': np.ones(3)}))
    """
    every_layer = history.metrics if isinstance(history.metrics, tuple) else (history.metrics,)
    layers = [records for records in every_layer if np.size(records.get("step", ()))]
    known = [n for x in layers for n in x if n != "step" and x[n].shape == x["step"].shape]
    known = list(dict.fromkeys(known))
    if metrics is None:
        metrics = [name for name in known if name.endswith("log_likelihood")] or known
    names = [metrics] if isinstance(metrics, str) else list(metrics)
    if not names or set(names) - set(known):
        raise ValueError(
            f"metrics is {some(names)}, but the history's records are {some(known, 40)}."
        )
    settings = _settings(layers[0]["step"].shape[:-1], labels)
    ax, offset = axes_or_new(ax), 0
    for records in layers:
        if offset:
            ax.axvline(offset, color=GAP_COLOUR)
        shape = len(settings), -1, records["step"].shape[-1]
        steps = offset + np.reshape(records["step"], shape)
        for colour, (name, index) in enumerate(itertools.product(names, range(len(settings)))):
            if name in records:
                runs = np.reshape(records[name], shape)[index]
                _draw_runs(ax, steps[index, 0], runs, name + settings[index], f"C{colour}")
        offset = int(steps.max())
    ax.set_xlabel("step" if len(layers) == 1 else "step, one layer after another")
    ax.legend()
    return ax


def _settings(sweep: tuple[int, ...], labels: Sequence[object] | None) -> list[str]:
    """What follows a record's name in each of its curves' labels."""
    if labels is None:
        return [f", setting {index}" for index in range(sweep[0])] if len(sweep) > 1 else [""]
    if sweep[:1] != (len(labels),):
        raise ValueError(
            f"labels has {len(labels)} entries, but the history holds a sweep of shape {sweep}. "
            "Pass one for each entry of its first axis."
        )
    return [f", {brief(label) if hasattr(label, 'dtype') else label}" for label in labels]


def _draw_runs(ax: Axes, steps: np.ndarray, runs: np.ndarray, label: str, colour: str) -> None:
    is_new = label not in ax.get_legend_handles_labels()[1]
    ax.plot(steps, runs.mean(axis=0), color=colour, label=label if is_new else None)
    if len(runs) > 1:
        ax.fill_between(steps, runs.min(axis=0), runs.max(axis=0), color=colour, alpha=0.2, lw=0)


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
