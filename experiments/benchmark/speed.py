"""Time rbmjax beside its peers, in turns, on the same work."""

import argparse
import contextlib
import itertools
import json
import multiprocessing
import os
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from summary import OURS, PEERS, XLA, as_table, draw
from work import ON_A_CPU, WORKS, Work

ROOT = Path(__file__).parents[2]
_PAUSE = 0.15  # a CPU's threads spin on after a job, and would slow the next
ENVIRONMENT = os.environ | {
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",  # leave the peers a GPU
    "PYTHONWARNINGS": "ignore::FutureWarning",
    "PYTHONPATH": os.pathsep.join([str(ROOT), *filter(None, [os.getenv("PYTHONPATH")])]),
}


class Worker:
    def __init__(self, stack: contextlib.ExitStack, python: str, *arguments: str) -> None:
        command = [python, str(Path(__file__).with_name("worker.py")), *arguments]
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self._process = stack.enter_context(subprocess.Popen(command, env=ENVIRONMENT, **pipes))
        self._name = arguments[0]

    def reply(self) -> Any:
        assert self._process.stdout
        return json.loads(self._process.stdout.readline() or sys.exit(f"{self._name} has failed."))

    def run(self, task: str, pause: float) -> Any:
        time.sleep(pause)
        print(task, file=self._process.stdin, flush=True)
        return self.reply()


def measure(
    work: Work, own: dict[str, str], peers: dict[str, str], options: argparse.Namespace
) -> list[dict[str, Any]]:
    """A record for each task and contestant at one size. Contestants are given by module."""
    commands = {name: (sys.executable, module) for name, module in own.items()}
    if options.peers:
        commands |= {name: (options.peers, module) for name, module in peers.items()}
    index, rounds, records = WORKS.index(work), options.rounds, []
    print(f"timing {work.name}", file=sys.stderr, flush=True)
    with contextlib.ExitStack() as stack:
        workers = {
            name: Worker(stack, python, module, str(index))
            for name, (python, module) in commands.items()
        }
        hellos = {name: worker.reply() for name, worker in workers.items()}
        jobs = [(task, name) for task in work.tasks for name in workers]
        jobs = [(task, name) for task, name in jobs if task in hellos[name]["tasks"]]
        pause = _PAUSE if " on cpu" in hellos[OURS]["about"] else 0
        turns = [[workers[name].run(task, pause) for task, name in jobs] for _ in range(1 + rounds)]
    for (task, name), first, *others in zip(jobs, *turns, strict=True):
        seconds = [reply["seconds"] for reply in others]
        records.append(
            {
                "size": work.name,
                "task": task,
                "contestant": name,
                "about": hellos[name]["about"],
                "ms": [round(1000 * x / hellos[name]["tasks"][task], 5) for x in seconds],
                "compile_seconds": round(max(first["seconds"] - sum(seconds) / rounds, 0), 2),
                "megabytes": round(others[-1]["megabytes"]),
            }
        )
    return records


def add_timing_options(parser: argparse.ArgumentParser) -> None:
    def count(text: str) -> int:
        if int(text) < 1:
            parser.error("--rounds must be at least 1")
        return int(text)

    parser.add_argument(
        "--peers", help="a Python that has peers.txt; without it, rbmjax runs alone"
    )
    parser.add_argument("--rounds", type=count, default=9, help="timings of each job")


def _prepare(work: Work) -> bool:
    from models import prepare  # which starts JAX, as `make accelerator` must not

    return prepare(work)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_timing_options(parser)
    parser.add_argument("--out", type=Path, default=Path("runs/speed"), help="the output folder")
    parser.add_argument("--only", default="", help="text in the names of the models to time")
    options = parser.parse_args()

    # A worker's peak memory starts from ours, so the models train in a process of their own.
    works = [work for work in ON_A_CPU if options.only in work.name]
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        works = list(itertools.compress(works, pool.map(_prepare, works)))
    records = []
    for work in works:
        # Only learnergy has a convolution.
        peers = {"learnergy": PEERS["learnergy"]} if work.filter_side else PEERS
        records += measure(work, {OURS: "ours", XLA: "without_kernels"}, peers, options)
    options.out.mkdir(parents=True, exist_ok=True)
    lines = ",\n".join(map(json.dumps, records))
    (options.out / "speed.json").write_text(f"[\n{lines}\n]\n")
    draw(records, options.out / "speed.png")
    print(as_table(records))


if __name__ == "__main__":
    main()
