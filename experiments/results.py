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
    "connect4": (-11.99, "NADE"),
    "silhouettes": (-107.8, "RBM"),
    "mnist": (-84.6, "RBM"),
}


class Row(NamedTuple):
    title: str
    file: str
    name: str
    published: float | None = None


NADE = {
    "adult": -13.19,
    "connect4": -11.99,
    "dna": -84.81,
    "mushrooms": -9.81,
    "nips": -273.08,
    "ocr_letters": -27.22,
}
TABLES = {
    "deep": [
        Row("MNIST, DBN 500-1000", "mnist_depth", "DBN", -84.55),
        Row("MNIST, an untuned RBM with as many weights", "mnist_depth", "RBM 1138"),
        Row("MNIST, DBM 500-1000", "mnist_depth", "DBM", -84.62),
        *(Row(f"UCI {name}, DBN", "uci_dbn", name, figure) for name, figure in NADE.items()),
        Row("JSB chorales, conditional RBM", "music", "jsb_chorales CRBM", -5.56),
        Row("Nottingham, conditional RBM ‡", "music", "nottingham CRBM", -2.31),
    ],
    "errors": [
        Row("labelled DBN, after up-down ‡", "labelled_dbn", "up-down", 1.25),
        Row("a network that starts from a DBN ‡", "network", "fine-tuned", 1.2),
        Row("convolutional features, linear classifier", "convolution", "convolutional DBN"),
        Row("the same with shuffled filters", "convolution", "shuffled filters"),
        Row("autoencoder with 30 codes, squared error", "autoencoder", "fine-tuned", 3.00),
    ],
}


def defaults_table() -> list[dict[str, str]]:
    """`defaults.json` has a line for each set and seed."""
    results = [result for run in _read("defaults") for result in _on_test_rows(run)]
    rows = []
    for name, (published, source) in BEST_PUBLISHED.items():
        mean, dbn = over_seeds([x for x in results if x["name"] == name]), ""
        if (HERE / "results" / "density" / f"{name}.json").exists():
            dbn = f"{_result(f'density/{name}', f'{name} DBN')['value']:.2f}"
        rows.append(
            {
                "": name,
                "RBM": _figure(mean),
                "optimistic": f"{mean['optimistic']:.2f}",
                "published": f"{published:.2f}, {source}",
                "verdict": verdict(mean["value"] - published, mean["stderr"]),
                "seconds": f"{mean['seconds']:.0f}",
                "DBN †": dbn,
            }
        )
    return rows


def over_seeds(results: list[Result]) -> Result:
    """The means. The error is from the seeds' spread, unless the estimator's own is larger."""
    mean = {
        name: statistics.mean(x[name] for x in results)
        for name in ("value", "optimistic", "stderr", "seconds")
    }
    spread = statistics.stdev(x["value"] for x in results) if len(results) > 1 else 0
    stderr = max(spread, mean["stderr"]) / len(results) ** 0.5
    return mean | {"stderr": stderr, "warnings": [w for x in results for w in x["warnings"]]}


def cells(title: str, result: Result, published: float | None) -> dict[str, str]:
    """A row of a table, by the columns' headings."""
    comparison = {"published": "", "verdict": ""}
    if published is not None:
        lead = (result["value"] - published) * (1 if "optimistic" in result else -1)
        comparison = {"published": f"{published:.2f}", "verdict": verdict(lead, result["stderr"])}
    return {"": title, "ours †": _figure(result), **comparison, "seconds": f"{result['seconds']:,}"}


def verdict(lead: float, stderr: float) -> str:
    if abs(lead) <= max(3 * stderr, ROUNDING):
        return "level"
    return "ahead" if lead > 0 else "behind"


def page() -> str:
    def filled(found: re.Match[str]) -> str:
        rows = [
            cells(x.title, _result(x.file, x.name), x.published) for x in TABLES.get(found[1], [])
        ]
        rows = defaults_table() if found[1] == "defaults" else rows
        lines = [f"| {' | '.join(row)} |" for row in (rows[0], *(x.values() for x in rows))]
        table = "\n".join([lines[0], "|---" * len(rows[0]) + "|", *lines[1:]])
        return f"<!-- table: {found[1]} -->\n\n{table}\n\n<!-- end -->"

    return re.sub(r"(?s)<!-- table: (\w+) -->.*?<!-- end -->", filled, PAGE.read_text("utf-8"))


def _read(file: str) -> Any:
    return json.loads((HERE / "results" / f"{file}.json").read_text())


def _on_test_rows(run: Any) -> list[Result]:
    assert run["split"] == "test"
    return run["results"]


def _result(file: str, name: str) -> Result:
    return next(x for x in _on_test_rows(_read(file)) if x["name"] == name)


def _figure(result: Result) -> str:
    star = "\\*" if result.get("warnings") else ""
    return f"{result['value']:.2f} ±{result['stderr']:.2f}{star}"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
