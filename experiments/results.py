"""Write docs/results.md from the result files."""

import json
import textwrap
from pathlib import Path
from typing import Any, NamedTuple

HERE = Path(__file__).parent
PAGE = HERE.parent / "docs" / "results.md"

INTRODUCTION = """\
<!-- experiments/results.py writes this page. -->
# The published tables

Each table is one run of a script, which resumes if stopped. Settings were chosen on validation
rows, which `--split valid` scores; for the DBM, the Silhouettes and the two classifiers, one
earlier recipe each was also scored on the test rows. Times are for training alone, with the stages
before. Those from one core are rough, since the other was busy. Only the runs on an AMD EPYC used
the [kernels](kernels.md).

Likelihoods are in nats a test row. Of AIS and reverse AIS, the lower is the cautious figure. A row
is ahead or behind only if it is more than three standard errors from the published one: the
estimator's for a likelihood, and the test rows' for an error. A star marks a run in which
`evaluate` [had doubts](likelihood.md#from-both-sides); the files in `experiments/results/` have
them in full. Only the RBMs on the UCI sets and the Silhouettes were scored with its search for far
modes.
"""
ZEN_4, ZEN_5 = "an AMD EPYC (Zen 4)", "an AMD EPYC (Zen 5)"
ICE_LAKE, SKYLAKE = "an Intel Xeon (Ice Lake)", "an Intel Xeon (Skylake)"


class Table(NamedTuple):
    recipe: str
    title: str
    processor: str
    protocol: str
    published: dict[str, float]
    shows_bounds: bool = False  # of deep models, and not their importance-weighted figures


TABLES = [
    Table(
        "contrastive",
        "Binarized MNIST: the length of CD's chains",
        ICE_LAKE,
        "RBMs with 500 hidden units train on the fixed draw of all 60,000 images, as those of "
        "Salakhutdinov and Murray (2008) did, but centered and with Adam, for 20 epochs. The three "
        "share their settings, which are untuned. The order and the wide gaps are the paper's.",
        {"CD-1": -125.53, "CD-3": -105.50, "CD-25": -86.34},
    ),
    Table(
        "mnist",
        "Binarized MNIST: an RBM, and a greedy DBN",
        ZEN_5,
        "These train on fresh binary draws of all 60,000 grey images, and are scored on the "
        "standard fixed draw. The RBM has 500 hidden units; Grosse and Salakhutdinov (2015) "
        "trained theirs on the grey levels. The DBN adds a tied layer of 2,000, and is scored by "
        "its bound; Salakhutdinov and Murray (2008) trained theirs on a fixed draw, which is "
        "harder. Our DBN's bound is no better than the RBM under it.",
        {"RBM": -84.6, "DBN": -85.97},
        shows_bounds=True,
    ),
    Table(
        "mnist_depth",
        "Binarized MNIST: a fine-tuned DBN and DBM",
        ZEN_4,
        "These train on fresh draws of 58,000 images. Both deep models are 784-500-1000, start "
        "from one RBM 500, and train with `fine_tune=True`. Their figures are importance-weighted; "
        "their bounds are -84.25 and -99.09. The published figures are Murray and Salakhutdinov's "
        "(2009) estimate for a DBN, as later papers quote it, and Salakhutdinov and Hinton's "
        "(2009) bound for a DBM. "
        "The RBM 1138 has as many weights as either, and trains for at least as "
        "long. Its rate is the RBM 500's, scaled to its width. One short trial on validation rows "
        "stands behind each deep model's settings, and none behind the RBM's. In the DBM, a top "
        "unit's mean varies by 0.17 from image to image, against 0.33 in the layer below.",
        {"DBN": -84.55, "DBM": -84.62},
    ),
    Table(
        "dbm",
        "Binarized MNIST: a DBM by mean field",
        SKYLAKE,
        "This DBM is 784-500-1000, is pretrained, and climbs its bound on all 60,000 images. The "
        "figure is that bound, as in Salakhutdinov and Hinton (2009). Its top layer ends "
        "almost idle: a unit's mean varies by 0.01 from image to image, against 0.27 in the layer "
        "below. So this is little more than an RBM, and a worse one than ours above. Sparse "
        "pretraining and less decay did not prevent that; [Deep models](deep.md#the-dbm) has the "
        "cause.",
        {"DBM": -84.62},
        shows_bounds=True,
    ),
    Table(
        "uci",
        "UCI sets",
        ZEN_5,
        "`fit` gets 200 hidden units and `valid`, and nothing else. The splits are those of "
        "Larochelle and Murray (2011). Melchior, Fischer and Wiskott (2016) report the best test "
        "value seen in training. [Figures](figures.md#clusters) has more seeds for connect4.",
        {
            "adult": -14.90,
            "connect4": -13.13,
            "dna": -90.15,
            "mushrooms": -13.17,
            "nips": -270.70,
            "ocr_letters": -27.70,
        },
    ),
    Table(
        "uci_dbn",
        "UCI sets: a fine-tuned DBN",
        ZEN_4,
        "The hidden layers have 100 units and as many as there are columns, which makes as many "
        "weights as those RBMs have. `fit` gets `valid` and `fine_tune=True`, and nothing else. "
        "The figures are importance-weighted, and the published ones are for NADE (Larochelle and "
        "Murray 2011). The DBN is ahead of the RBM above on adult, connect4 and mushrooms, and "
        "behind it on the other three. On nips, `fit` warns that it is below its own first layer.",
        {
            "adult": -13.19,
            "connect4": -11.99,
            "dna": -84.81,
            "mushrooms": -9.81,
            "nips": -273.08,
            "ocr_letters": -27.22,
        },
    ),
    Table(
        "silhouettes",
        "Caltech-101 Silhouettes",
        ZEN_5,
        "These train on the 4,100 training rows alone. The published figures are those of Cho et "
        "al. (2013) as later papers quote them, the second for their best, wider RBM. Both of "
        "ours train by plain PCD. The wide one keeps nearly all its mass in a mode far from the "
        "data, which its chains never visit. Plain AIS misses that mode too, and gives about "
        "-104; `evaluate` finds it from scattered starts.",
        {"RBM 500": -114.75, "RBM 2000": -107.8},
    ),
    Table(
        "labelled_dbn",
        "MNIST: a labelled DBN",
        ICE_LAKE,
        "Errors are in percent. The DBN is 784-500-500-2000, and trains on fresh binary draws of "
        "all 60,000 images, with no distortions. Hinton, Osindero and Teh (2006) ran some 360 "
        "epochs of up-down to our 15, but their objective was generative, and our top RBM's is the "
        "hybrid. The layers are sparse, which halves the error of a linear classifier on the first "
        "one's draws. The README has this model's samples.",
        {"greedy": 2.49, "up-down": 1.25},
    ),
    Table(
        "network",
        "MNIST: a fine-tuned network",
        ICE_LAKE,
        "Errors are in percent. A sparse DBN of the same widths starts a Flax classifier, which "
        "trains on all 60,000 images with AdamW, dropout and smoothed labels. Hinton and "
        "Salakhutdinov (2006) had none of those three. This recipe has no run from a random "
        "start; [What depth buys](depth.md#few-labels) compares the two on a smaller network.",
        {"fine-tuned": 1.2},
    ),
    Table(
        "autoencoder",
        "MNIST: an autoencoder with 30 codes",
        SKYLAKE,
        "The error is the square summed over an image's pixels, which lie in [0, 1]. As in Hinton "
        "and Salakhutdinov (2006), a stack 784-1000-500-250-30 with Gaussian codes is unrolled and "
        "fine-tuned on the cross-entropy of all 60,000 images. They used conjugate gradients, and "
        "we AdamW.",
        {"fine-tuned": 3.00},
    ),
]


def section(table: Table) -> str:
    run = json.loads((HERE / "results" / f"{table.recipe}.json").read_text())
    assert run["split"] == "test" and set(table.published) <= {x["name"] for x in run["results"]}
    results = map(as_bound, run["results"]) if table.shows_bounds else run["results"]
    rows = [cells(result, table.published.get(result["name"])) for result in results]
    cores = "one core" if (count := run["machine"]["cores"]) == 1 else f"{count} cores"
    lines = [
        f"## {table.title}\n\n{textwrap.fill(table.protocol, 100, break_on_hyphens=False)}\n",
        f"```sh\npython experiments/{run['command']} --seed {run['seed']}\n```\n",
        f"| {' | '.join(rows[0])} |",
        "|---" * len(rows[0]) + "|",
        *(f"| {' | '.join(row.values())} |" for row in rows),
        f"\nRun on {cores} of {table.processor}, with JAX {run['machine']['jax']}.\n",
    ]
    return "\n".join(lines)


def as_bound(result: dict[str, Any]) -> dict[str, Any]:
    gain = result["value"] - result.get("bound", result["value"])
    return result | {name: result[name] - gain for name in ("value", "optimistic")}


def cells(result: dict[str, Any], published: float | None) -> dict[str, str]:
    """A row of a table, by the columns' headings."""
    figure = f"{result['value']:.2f} +/- {result['stderr']:.2f}"
    figures = {"test error": figure}
    if is_likelihood := "optimistic" in result:
        star = " \\*" if result["warnings"] else ""
        figures = {"cautious": figure + star, "optimistic": f"{result['optimistic']:.2f}"}
    comparison = {"published": "", "verdict": ""}
    if published is not None:
        lead = (result["value"] - published) * (1 if is_likelihood else -1)
        comparison = {"published": f"{published:.2f}", "verdict": verdict(lead, result["stderr"])}
    return {"": result["name"], **figures, **comparison, "training": f"{result['seconds']:,} s"}


def verdict(lead: float, stderr: float) -> str:
    if abs(lead) <= 3 * stderr:
        return "level"
    return "ahead" if lead > 0 else "behind"


def page() -> str:
    return "\n".join([INTRODUCTION, *map(section, TABLES)])


if __name__ == "__main__":
    PAGE.write_text(page())
