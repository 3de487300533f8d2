"""Check rbmjax on the default device against float64, time it there, and write one JSON file."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from speed import ENVIRONMENT, ROOT, add_timing_options, measure
from summary import BFLOAT16, GRAPH, OURS, PEERS, PRODUCTS, as_table
from work import ON_AN_ACCELERATOR

_MOST_TEST_PROCESSES = 12  # each holds some of the device's memory
_OWN = {OURS: "ours", BFLOAT16: "in_bfloat16", PRODUCTS: "products_alone"}
_PEERS = {"rbms": PEERS["rbms"], "learnergy": PEERS["learnergy"], GRAPH: "cuda_graph"}


def run_checks() -> dict[str, str]:
    """The outcome of each test against the oracle, compiled as a user's program is."""
    # A TPU serves one process at a time.
    backend = _python("-c", "import jax; print(jax.default_backend())", stdout=subprocess.PIPE)
    count = 0 if "tpu" in backend.stdout else min(os.cpu_count() or 1, _MOST_TEST_PROCESSES)
    options = ["-m", "oracle", "--user-flags", "--quiet", "--dist=worksteal", f"-n={count}"]
    options += ["--disable-plugin-autoload", "-p", "xdist"]  # another's warning would stop the run
    # The other files import packages that these checks do not need.
    files = [str(x) for x in ROOT.glob("tests/**/test_*.py") if b"mark.oracle" in x.read_bytes()]
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder) / "report.xml"
        _python("-m", "pytest", *options, f"--junitxml={report}", *sorted(files))
        cases = ElementTree.parse(report).iter("testcase")
    return {
        f"{case.get('classname')}.{case.get('name')}": case[0].tag if len(case) else "passed"
        for case in cases
    }


def _python(*arguments: str, **options: Any) -> Any:
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=ROOT, env=ENVIRONMENT, text=True, check=False, **options)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_timing_options(parser)
    parser.add_argument("--only", choices=["checks", "timings"], help="by default, both")
    parser.add_argument("--out", type=Path, default=Path("runs/accelerator.json"))
    options = parser.parse_args()

    checks = {} if options.only == "timings" else run_checks()
    timings = []
    for work in () if options.only == "checks" else ON_AN_ACCELERATOR:
        timings += (records := measure(work, _OWN, _PEERS, options))
        print(as_table(records), end="\n\n", flush=True)
    options.out.parent.mkdir(parents=True, exist_ok=True)
    options.out.write_text(json.dumps({"checks": checks, "timings": timings}, indent=1))
    print(f"Wrote {options.out}.")
    if options.only != "timings":
        failed = [name for name, outcome in checks.items() if outcome != "passed"]
        if failed or not checks:
            sys.exit("\n".join([f"{len(failed)} of {len(checks)} checks did not pass:", *failed]))
        print(f"All {len(checks)} checks passed.")


if __name__ == "__main__":
    main()
