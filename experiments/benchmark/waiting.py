"""Time the README's example and the command, each in a new process with an empty cache."""

import argparse
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).parents[2]
COUNTED = """
import sys, jax
# An editable install would import its own clone, whatever PYTHONPATH says.
sys.meta_path = [x for x in sys.meta_path if "editable" not in type(x).__module__]
events = []
jax.monitoring.register_event_duration_secs_listener(lambda event, *_, **__: events.append(event))
jax.monitoring.register_event_listener(lambda event, **_: events.append(event))
exec(sys.argv.pop(1))
jax.block_until_ready(jax.live_arrays())
print(sum(("backend_compile" in event) - ("cache_hits" in event) for event in events))
"""
COMMAND = "from rbmjax.cli.main import main; main()"


def readme_example() -> str:
    example = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.DOTALL)
    return example[0].partition("rj.plot")[0]


def run(clone: Path, folder: str, *arguments: str) -> tuple[float, int]:
    """The seconds that it takes, and the number of programs that it compiles."""
    environment = os.environ | {"PYTHONPATH": str(clone.resolve()), "XDG_CACHE_HOME": folder}
    started = time.perf_counter()
    output = subprocess.check_output(
        [sys.executable, "-c", COUNTED, *arguments], cwd=folder, env=environment, text=True
    )
    return time.perf_counter() - started, int(output.split()[-1])


def one_round(clone: Path, table: Path) -> dict[str, tuple[float, int]]:
    data = str(table.resolve())
    jobs = {
        "the README's example": [readme_example()],
        "fit": [COMMAND, "fit", data, "--out", "model.safetensors"],
    }
    uses = {"evaluate": [data], "impute": [data, "--out", "a.csv"], "sample": ["--out", "b.csv"]}
    for verb, arguments in uses.items() if clone == ROOT else ():
        jobs[verb] = jobs[f"{verb} again"] = [COMMAND, verb, "model.safetensors", *arguments]
    with tempfile.TemporaryDirectory() as folder:
        return {name: run(clone, folder, *arguments) for name, arguments in jobs.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path, help="a CSV file for the command")
    parser.add_argument("--beside", type=Path, nargs="*", default=[], help="clones with kernels")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()

    clones = [ROOT, *options.beside]
    rounds = [[one_round(x, options.table) for x in clones] for _ in range(options.rounds)]
    for clone, *own in zip(clones, *rounds, strict=True):
        for name, (_, count) in own[0].items():
            seconds = statistics.median(x[name][0] for x in own)
            print(f"{clone}: {name}: {seconds:.1f} s, with {count} compilations")


if __name__ == "__main__":
    main()
