"""Times everyday programs on one thread beside the same jobs in plain Python, and checks that they agree.

A workload is everyday/NAME.hocl with NAME.py beside it, whose `rows` makes the input table and whose `solve` gives the
lines that both must print. Times are CPU seconds, reading the table included, and the fastest run counts.
"""

import argparse
import csv
import random
import resource
import runpy
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent


def children_time() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure(program: Path, table: Path, args: argparse.Namespace) -> tuple[float, float]:
    """Brownian's seconds, and Python's."""
    twin = runpy.run_path(str(program.with_suffix(".py")))
    with table.open("w", newline="") as file:
        csv.writer(file).writerows(twin["rows"](random.Random(args.seed)))
    ours, theirs = [], []
    for _ in range(args.repeat):
        start = time.process_time()
        with table.open(newline="") as file:
            expected = twin["solve"](csv.reader(file))
        theirs.append(time.process_time() - start)
        start = children_time()
        command = [args.brownian, "run", program, "--input", table, "--threads", "1"]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        ours.append(children_time() - start)
        if done.stdout.splitlines() != expected:
            raise SystemExit(f"{program.stem}: expected {expected[:3]}, got {done.stdout[:200]!r}\n{done.stderr}")
    return min(ours), min(theirs)


def main() -> None:
    programs = {program.stem: program for program in sorted((HERE / "everyday").glob("*.hocl"))}
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("names", nargs="*", metavar="NAME", help="the workloads to time; all by default")
    options.add_argument("--brownian", type=Path, default=HERE.parent / "target/release/brownian")
    options.add_argument("--repeat", type=int, choices=range(1, 100), metavar="N", default=2)
    options.add_argument("--seed", type=int, default=1)
    args = options.parse_args()
    if unknown := set(args.names) - set(programs):
        options.error(f"there is no workload called {min(unknown)}")
    print("| Program | CPU s | Python, CPU s | Times Python's speed |\n|---|--:|--:|--:|")
    ratios = []
    with tempfile.TemporaryDirectory() as folder:
        for name in args.names or programs:
            ours, theirs = measure(programs[name], Path(folder) / "table.csv", args)
            ratios.append(theirs / ours)
            print(f"| {name} | {ours:.3f} | {theirs:.2f} | {ratios[-1]:.1f} |", flush=True)
    print(f"| geometric mean | | | {statistics.geometric_mean(ratios):.1f} |")


if __name__ == "__main__":
    main()
