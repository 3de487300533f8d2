"""Write the tables of docs/reference/results.md from the result files.

Each goes between the comments `<!-- table: NAME -->` and `<!-- end -->`.
"""

import json
import re
from pathlib import Path
from typing import Any, NamedTuple

HERE = Path(__file__).parent
PAGE = HERE.parent / "docs" / "reference" / "results.md"
ZEN_3, ZEN_4, ZEN_5 = (f"an AMD EPYC (Zen {generation})" for generation in (3, 4, 5))
ROUNDING = 0.005  # of a published figure

Result = dict[str, Any]


class Table(NamedTuple):
    recipe: str
    processor: str
    published: dict[str, float]
    shows_bounds: bool = False  # of deep models, and not their likelihoods


UCI_SETS = "adult", "connect4", "dna", "mushrooms", "nips", "ocr_letters"
UCI_RBM = -14.90, -13.13, -90.15, -13.17, -270.70, -27.70
UCI_NADE = -13.19, -11.99, -84.81, -9.81, -273.08, -27.22
TABLES = {
    "contrastive": Table(
        "likelihood.contrastive", ZEN_5, {"CD-1": -125.53, "CD-3": -105.50, "CD-25": -86.34}
    ),
    "mnist": Table("depth.greedy", ZEN_5, {"RBM": -84.6, "DBN": -85.97}, shows_bounds=True),
    "mnist_depth": Table("depth.fine_tuned", ZEN_4, {"DBN": -84.55, "DBM": -84.62}),
    "dbm": Table("depth.mean_field", ZEN_5, {"DBM": -84.62}, shows_bounds=True),
    "uci": Table("likelihood.uci", ZEN_4, dict(zip(UCI_SETS, UCI_RBM, strict=True))),
    "uci_dbn": Table(
        "likelihood.uci --model=dbn", ZEN_5, dict(zip(UCI_SETS, UCI_NADE, strict=True))
    ),
    "silhouettes": Table("likelihood.silhouettes", ZEN_5, {"RBM 500": -114.75, "RBM 2000": -107.8}),
    "labelled_dbn": Table("features.labelled_dbn", ZEN_5, {"greedy": 2.49, "up-down": 1.25}),
    "network": Table("features.network", ZEN_5, {"fine-tuned": 1.2}),
    "autoencoder": Table("features.autoencoder", ZEN_5, {"fine-tuned": 3.00}),
    "convolution": Table("features.convolution", ZEN_5, {"convolutional DBN": 0.82}),
    "music": Table(
        "applications.music", ZEN_4, {"jsb_chorales CRBM": -6.27, "nottingham CRBM": -2.39}
    ),
}
DENSITY = {  # HCLT and ID-SPN
    "accidents": (-26.74, -26.98),
    "ad": (-16.07, -19.00),
    "baudio": (-39.77, -39.79),
    "bbc": (-251.04, -248.93),
    "bnetflix": (-56.27, -56.36),
    "c20ng": (-153.40, -151.47),
    "cr52": (-86.26, -83.35),
    "dna": (-79.05, -81.21),
    "kdd": (-2.18, -2.13),
    "kosarek": (-10.66, -10.60),
    "msnbc": (-6.05, -6.04),
    "nltcs": (-5.99, -6.02),
    "tmovie": (-50.81, -51.51),
    "tretail": (-10.84, -10.85),
}
TABLES["defaults"] = Table(
    "likelihood.defaults",
    ZEN_3,
    {name: max(figures) for name, figures in DENSITY.items()}
    | {"connect4": -13.13, "mnist": -84.6},
)


def recipe_table(name: str) -> str:
    table, run = TABLES[name], _read(name)
    assert set(table.published) <= {x["name"] for x in run["results"]}
    results = map(as_bound, run["results"]) if table.shows_bounds else run["results"]
    rows = [cells(result, table.published.get(result["name"])) for result in results]
    files = [word for word in run["command"].split() if word.endswith((".npz", "mnist"))]
    return _markdown(" ".join([table.recipe, *files]), rows, run, table.processor)


def density_table() -> str:
    """A row for each set, and another if it has one-hot groups. Each set has a file of its own."""
    runs, rows = {name: _read(f"density/{name}") for name in DENSITY}, []
    for name, run in runs.items():
        for rbm, dbn in zip(run["results"][::2], run["results"][1::2], strict=True):
            rows.append(density_cells(rbm, dbn, *DENSITY[name]))
    return _markdown("likelihood.density NAME.npz", rows, run, ZEN_4)


def density_cells(rbm: Result, dbn: Result, hclt: float, id_spn: float) -> dict[str, str]:
    chosen = max(rbm, dbn, key=lambda result: result["valid"])
    lead = chosen["value"] - max(hclt, id_spn)
    figures = {
        family: _figure(result, "**" * (result is chosen))
        for family, result in {"RBM": rbm, "DBN": dbn}.items()
    }
    return {
        "": rbm["name"].removesuffix(" RBM"),
        **figures,
        "HCLT": f"{hclt:.2f}",
        "ID-SPN": f"{id_spn:.2f}",
        "verdict": verdict(lead, chosen["stderr"]),
        "training": f"{rbm['seconds']} s, {dbn['seconds']} s",
    }


def as_bound(result: Result) -> Result:
    gain = result["value"] - result.get("bound", result["value"])
    return result | {name: result[name] - gain for name in ("value", "optimistic")}


def cells(result: Result, published: float | None) -> dict[str, str]:
    """A row of a table, by the columns' headings."""
    figures = {"test error": _figure(result)}
    if is_likelihood := "optimistic" in result:
        figures = {"cautious": _figure(result), "optimistic": f"{result['optimistic']:.2f}"}
    comparison = {"published": "", "verdict": ""}
    if published is not None:
        lead = (result["value"] - published) * (1 if is_likelihood else -1)
        comparison = {"published": f"{published:.2f}", "verdict": verdict(lead, result["stderr"])}
    return {"": result["name"], **figures, **comparison, "training": f"{result['seconds']:,} s"}


def verdict(lead: float, stderr: float) -> str:
    if abs(lead) <= max(3 * stderr, ROUNDING):
        return "level"
    return "ahead" if lead > 0 else "behind"


def page() -> str:
    def filled(found: re.Match[str]) -> str:
        table = density_table() if found[1] == "density" else recipe_table(found[1])
        return f"<!-- table: {found[1]} -->\n\n{table}\n\n<!-- end -->"

    return re.sub(r"(?s)<!-- table: (\w+) -->.*?<!-- end -->", filled, PAGE.read_text())


def _read(name: str) -> dict[str, Any]:
    run = json.loads((HERE / "results" / f"{name}.json").read_text())
    assert run["split"] == "test"
    return run


def _figure(result: Result, emphasis: str = "") -> str:
    star = " \\*" if result.get("warnings") else ""
    return f"{emphasis}{result['value']:.2f}{emphasis} ±{result['stderr']:.2f}{star}"


def _markdown(command: str, rows: list[dict[str, str]], run: Any, processor: str) -> str:
    cores = "one core" if (count := run["machine"]["cores"]) == 1 else f"{count} cores"
    lines = [
        f"| {' | '.join(rows[0])} |",
        "|---" * len(rows[0]) + "|",
        *(f"| {' | '.join(row.values())} |" for row in rows),
        f"\nFrom `python -m experiments.{command} --seed {run['seed']}`,",
        f"on {cores} of {processor} with JAX {run['machine']['jax']}.",
    ]
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(page())
