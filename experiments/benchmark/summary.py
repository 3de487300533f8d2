"""The benchmark's records as a table and as a figure."""

import itertools
from pathlib import Path
from typing import Any

import numpy as np

OURS, XLA, BFLOAT16 = "rbmjax", "without kernels", "in bfloat16"
GRAPH, PRODUCTS = "CUDA graph", "products alone"
PEERS = {"scikit-learn": "peer_sklearn"} | {x: f"peer_{x}" for x in ("rbms", "learnergy", "thrml")}
_COLUMNS = [*PEERS, XLA, OURS, BFLOAT16, GRAPH, PRODUCTS]
_COLOURS = ["#e69f00", "#cc79a7", "#d55e00", "#009e73", "#56b4e9", "#0072b2"]

Record = dict[str, Any]


def as_table(records: list[Record]) -> str:
    """Median milliseconds a step with half the interquartile range, and each size's peak memory."""
    names = [name for name in _COLUMNS if any(x["contestant"] == name for x in records)]
    rows = [["model", "task", *names, "speed-up", "compile"], ["---"] * (len(names) + 4)]
    for size, of_size in _grouped(records, "size").items():
        for place, (task, of_task) in enumerate(_grouped(of_size, "task").items()):
            found = {record["contestant"]: record for record in of_task}
            times = [_time(found[name]["ms"]) if name in found else "" for name in names]
            compiling = f"{found[OURS]['compile_seconds']:.1f} s"
            rows.append(["" if place else size, task, *times, _speed_up(found), compiling])
        peaks = {record["contestant"]: record["megabytes"] for record in of_size}
        rows.append(["", "peak MB", *(str(peaks.get(name, "")) for name in names), "", ""])
    abouts = dict.fromkeys(record["about"] for record in records)
    return "\n".join([*abouts, "", *(f"| {' | '.join(row)} |" for row in rows)])


def draw(records: list[Record], path: Path) -> None:
    """Each contestant's time over rbmjax's, with its quartiles."""
    from matplotlib.figure import Figure  # which `make accelerator` does without

    sizes = _grouped(records, "size")
    counts = [len(_grouped(of_size, "task")) for of_size in sizes.values()]
    figure = Figure(figsize=(17, 4), layout="constrained")
    panels = figure.subplots(
        1, len(sizes), width_ratios=[count + 0.3 for count in counts], sharey=True, squeeze=False
    )[0]
    for ax, (size, of_size) in zip(panels, sizes.items(), strict=True):
        tasks = _grouped(of_size, "task")
        for place, of_task in enumerate(tasks.values()):
            ours = next(np.median(x["ms"]) for x in of_task if x["contestant"] == OURS)
            for record in of_task:
                column = _COLUMNS.index(record["contestant"])
                low, middle, high = np.percentile(record["ms"], [25, 50, 75]) / ours
                errors = [[middle - low], [high - middle]]
                style: dict[str, Any] = {"color": _COLOURS[column], "label": record["contestant"]}
                ax.errorbar(place + 0.12 * (column - 2.5), middle, errors, fmt="o", **style)
        ax.axhline(1, color="#0072b2", linewidth=0.6)
        ax.set(title=size.replace(", ", "\n"), xlim=(-0.5, len(tasks) - 0.5), yscale="log")
        ax.set_xticks(range(len(tasks)), [task.replace(" ", "\n", 1) for task in tasks])
        ax.grid(axis="y", alpha=0.3)
    ticks = [1, 3, 10, 30, 100]
    panels[0].set_yticks(ticks, [f"{tick:g}" for tick in ticks])
    panels[0].set_ylabel("time over rbmjax's (lower is faster)")
    handles = dict(zip(*reversed(panels[0].get_legend_handles_labels()), strict=True))
    figure.legend(handles.values(), handles, loc="outside lower center", ncols=6, frameon=False)
    figure.savefig(path, dpi=110)


def _grouped(records: list[Record], field: str) -> dict[str, list[Record]]:
    return {name: list(group) for name, group in itertools.groupby(records, lambda x: x[field])}


def _time(ms: list[float]) -> str:
    low, middle, high = np.percentile(ms, [25, 50, 75])
    return f"{float(f'{middle:.3g}'):g} ±{(high - low) / 2 / middle:.0%}"


def _speed_up(found: dict[str, Record]) -> str:
    """The median over rounds, since a shared machine's speed drifts between them."""
    peers = [found[name]["ms"] for name in PEERS if name in found]
    if not peers:
        return ""
    fastest = min(peers, key=np.median)
    return f"**{np.median(np.divide(fastest, found[OURS]['ms'])):.1f}**"
