"""Times small Python calls that are submitted one by one to two workers: python_calls.py [CALLS].

It compares Brownian's threads, a throw-away grid and Ray in one run, and needs `pip install . ray`. Ray listens on
every interface, so the script runs itself in a network namespace that has only loopback, with `unshare` and `ip`.
"""

import logging
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import brownian

WORKERS = 2
ROUND_TRIPS = 20

# Submits a call for each number, and then adds up their results.
Engine = Callable[[range], int]


def square(n: int) -> int:
    return n * n


@contextmanager
def on_brownian(peers: int | None) -> Iterator[Engine]:
    with brownian.Executor(peers=peers, threads=None if peers else WORKERS) as executor:
        yield lambda numbers: sum(future.result() for future in [executor.submit(square, n) for n in numbers])


@contextmanager
def on_ray() -> Iterator[Engine]:
    with tempfile.TemporaryDirectory() as home:
        # These keep Ray from asking which cloud it is in, and from preferring another address to loopback.
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        os.environ.update(HOME=home, RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
        import ray

        ray.init(
            "local",
            num_cpus=WORKERS,
            include_dashboard=False,
            logging_level=logging.ERROR,
            _node_ip_address="127.0.0.1",
        )
        remote = ray.remote(square)
        try:
            yield lambda numbers: sum(ray.get([remote.remote(n) for n in numbers]))
        finally:
            ray.shutdown()


def seconds(engine: Engine, count: int) -> float:
    start = time.perf_counter()
    total = engine(range(count))
    elapsed = time.perf_counter() - start
    if total != sum(map(square, range(count))):
        raise SystemExit("the sum is wrong")
    return elapsed


def main() -> None:
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        os.execvp(
            "unshare", ["unshare", "-n" if os.geteuid() == 0 else "-cn", "--keep-caps", sys.executable, *sys.argv]
        )
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    count = int(sys.argv[1]) if len(sys.argv) > 1 else 20_000
    print(f"| Engine | Start, s | {count} calls, s | One call, ms |\n|---|---|---|---|")
    for name, manager in [
        ("Executor()", on_brownian(None)),
        ("Executor(peers=2)", on_brownian(WORKERS)),
        ("Ray", on_ray()),
    ]:
        start = time.perf_counter()
        with manager as engine:
            seconds(engine, 1)
            started = time.perf_counter() - start
            many = statistics.median(seconds(engine, count) for _ in range(3))
            one = statistics.median(seconds(engine, 1) for _ in range(ROUND_TRIPS))
        print(f"| {name} | {started:.2f} | {many:.2f} | {1000 * one:.1f} |", flush=True)


if __name__ == "__main__":
    main()
