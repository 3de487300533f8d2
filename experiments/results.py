"""Write the tables of docs/reference/results.md from the result files.

Each goes between the comments `<!-- table: NAME -->` and `<!-- end -->`.
"""

import json
import re
import statistics
from pathlib import Path
from typing import Any, NamedTuple

HERE = Path(__file__).parent
PAGE = HERE.parent / "docs" / "reference" / "results.md"
ROUNDING = 0.005  # of a published figure

Result = dict[str, Any]

BEST_PUBLISHED = {
    "accidents": (-26.32, "WinMine"),
    "ad": (-13.65, "MADE"),
    "baudio": (-38.67, "VAE"),
    "bbc": (-240.94, "VAE"),
    "bnetflix": (-54.73, "VAE"),
    "c20ng": (-146.9, "VAE"),
    "cr52": (-81.33, "VAE"),
    "dna": (-79.05, "HCLT"),
    "kdd": (-2.07, "MADE"),
    "kosarek": (-10.60, "ID-SPN"),
    "msnbc": (-6.03, "OBMM"),
    "nltcs": (-5.97, "SoftLearn"),
    "tmovie": (-47.43, "VAE"),
    "tretail": (-10.81, "MADE"),
}
NADE = {
    "adult": -13.19,
    "connect4": -11.99,
    "dna": -84.81,
    "mushrooms": -9.81,
    "nips": -273.08,
    "ocr_letters": -27.22,
}


class Row(NamedTuple):
    title: str
    file: str
    name: str
    published: float | None = None


TABLES = {
    "uci": [
        *(Row(f"{name}, DBN", "uci", name, figure) for name, figure in NADE.items()),
        Row("connect4, RBM 200", "defaults", "connect4", NADE["connect4"]),
    ],
    "images": [
        Row("MNIST, RBM 500 with no options", "defaults", "mnist", -84.6),
        Row("MNIST, DBN 1000-1000", "mnist_depth", "DBN", -84.55),
        Row("MNIST, an RBM with as many weights", "mnist_depth", "RBM 2276"),
        Row("Silhouettes, RBM 2,000 with no options", "defaults", "silhouettes", -107.8),
        Row("JSB chorales, conditional RBM", "music", "jsb_chorales CRBM", -5.56),
    ],
}


def density_cells(name: str) -> dict[str, str]:
    """The verdict is on the model that does better on validation rows, which is in bold."""
    rbm, dbn = (over_seeds(_results(file, name)) for file in ("defaults", "density"))
    on_valid = (
        _results("density", name)[0]["valid"],
        _results("defaults", name, "valid")[0]["value"],
    )
    chosen, (published, source) = dbn if on_valid[0] > on_valid[1] else rbm, BEST_PUBLISHED[name]
    shown = [f"**{_figure(x)}**" if x is chosen else _figure(x) for x in (rbm, dbn)]
    return {
        "": name,
        "RBM": shown[0],
        "DBN": shown[1],
        "published": f"{published:.2f}, {source}",
        "verdict": verdict(chosen["value"] - published, chosen["stderr"]),
        "seeds": f"{rbm['seeds']}, {dbn['seeds']}",
        "seconds": f"{rbm['seconds']}, {dbn['seconds']}",
    }


def cells(title: str, result: Result, published: float | None) -> dict[str, str]:
    """A row of a table, by the columns' headings."""
    comparison = {"published": "", "verdict": ""}
    if published is not None:
        lead = result["value"] - published
        comparison = {"published": f"{published:.2f}", "verdict": verdict(lead, result["stderr"])}
    ours = {"": title, "ours": _figure(result), "optimistic": f"{result['optimistic']:.2f}"}
    return ours | comparison | {name: f"{result[name]:,}" for name in ("seeds", "seconds")}


def over_seeds(results: list[Result]) -> Result:
    """The means, and the longest time.

    The error is from the seeds' spread, unless the estimator's own is larger.
    """
    means = {
        x: statistics.mean(one[x] for one in results) for x in ("value", "optimistic", "stderr")
    }
    spread = statistics.stdev(x["value"] for x in results) if len(results) > 1 else 0
    return means | {
        "stderr": max(spread, means["stderr"]) / len(results) ** 0.5,
        "seeds": len(results),
        "seconds": max(x["seconds"] for x in results),
        "warnings": [warning for x in results for warning in x["warnings"]],
    }


def verdict(lead: float, stderr: float) -> str:
    if abs(lead) <= max(3 * stderr, ROUNDING):
        return "level"
    return "ahead" if lead > 0 else "behind"


def table(name: str) -> str:
    if name == "density":
        rows = [*map(density_cells, BEST_PUBLISHED)]
    else:
        rows = [
            cells(x.title, over_seeds(_results(x.file, x.name)), x.published) for x in TABLES[name]
        ]
    lines = [f"| {' | '.join(row)} |" for row in (rows[0], *(x.values() for x in rows))]
    return "\n".join([lines[0], "|---" * len(rows[0]) + "|", *lines[1:]])


def page() -> str:
    def filled(found: re.Match[str]) -> str:
        return f"<!-- table: {found[1]} -->\n\n{table(found[1])}\n\n<!-- end -->"

    return re.sub(r"(?s)<!-- table: (\w+) -->.*?<!-- end -->", filled, PAGE.read_text("utf-8"))


def _results(file: str, name: str, split: str = "test") -> list[Result]:
    """A file has a line for each run."""
    runs = json.loads((HERE / "results" / f"{file}.json").read_text())
    return [x for run in runs if run["split"] == split for x in run["results"] if x["name"] == name]


def _figure(result: Result) -> str:
    star = "\\*" if result["warnings"] else ""
    return f"{result['value']:.2f} ±{result['stderr']:.2f}{star}"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
