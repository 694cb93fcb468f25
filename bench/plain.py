"""Each job done the direct way in Python: plain.py JOB INPUT [PARAMETER...]. Prints what Brownian prints."""

import math
import sys
from collections import Counter
from collections.abc import Callable, Iterable

Lines = Iterable[str]
MASK = (1 << 64) - 1


def split_mix(seed: int) -> int:
    z = (seed + 0x9E3779B97F4A7C15) & MASK
    z = ((z ^ (z >> 30)) * 0xBF58476D1CE4E5B9) & MASK
    z = ((z ^ (z >> 27)) * 0x94D049BB133111EB) & MASK
    return z ^ (z >> 31)


def rows(lines: Lines) -> list[tuple[int, ...]]:
    return [tuple(map(int, line.split(","))) for line in lines]


def components(lines: Lines, n: int) -> list[str]:
    parent = list(range(n))

    def root(v: int) -> int:
        while parent[v] != v:
            parent[v] = parent[parent[v]]
            v = parent[v]
        return v

    for u, v in rows(lines):
        a, b = root(u), root(v)
        parent[max(a, b)] = min(a, b)
    return [f"Component:{c}:{size}" for c, size in sorted(Counter(map(root, range(n))).items())]


def kmers(lines: Lines, k: int) -> list[str]:
    counts: Counter[str] = Counter()
    for line in lines:
        read = line.strip().upper()
        counts.update(read[i : i + k] for i in range(len(read) - k + 1))
    ranked = sorted((-count, kmer) for kmer, count in counts.items())
    return [f'{rank}:"{kmer}":{-count}' for rank, (count, kmer) in enumerate(ranked[:10], 1)]


def life(_lines: Lines, size: int, generations: int) -> list[str]:
    cells = {(x, y) for x in range(size) for y in range(size) if (split_mix(x * size + y) >> 1) % 3 == 0}
    around = [(dx, dy) for dx in (-1, 0, 1) for dy in (-1, 0, 1) if dx or dy]
    for _ in range(generations):
        votes = Counter(((x + dx) % size, (y + dy) % size) for x, y in cells for dx, dy in around)
        cells = {cell for cell, n in votes.items() if n == 3 or n == 2 and cell in cells}
    return [f"Cell:{x}:{y}" for x, y in sorted(cells)]


def montecarlo(_: Lines, blocks: int, darts: int) -> list[str]:
    hits = 0
    for i in range(blocks * darts):
        x, y = (split_mix(2 * i) >> 11) / 2**53, (split_mix(2 * i + 1) >> 11) / 2**53
        hits += x * x + y * y < 1.0
    return [f"Hits:{hits}", f"Pi:{4.0 * hits / (blocks * darts)}"]


def nqueens(_: Lines, n: int) -> list[str]:
    def ways(row: int, cols: int, left: int, right: int) -> int:
        if row == n:
            return 1
        total, attacked = 0, cols | left | right
        for c in range(n):
            bit = 1 << c
            if not attacked & bit:
                total += ways(row + 1, cols | bit, (left | bit) << 1, (right | bit) >> 1)
        return total

    return [f"Count:{ways(0, 0, 0, 0)}"]


def tsp(lines: Lines, n: int) -> list[str]:
    cities = rows(lines)

    def distance(a: int, b: int) -> int:
        (x1, y1), (x2, y2) = cities[a], cities[b]
        return int(math.sqrt((x1 - x2) ** 2 + (y1 - y2) ** 2) + 0.5)

    best: tuple[float, list[int]] = (math.inf, [])
    paths = [(0, [0])]
    while paths:
        cost, tour = paths.pop()
        bound = cost + distance(tour[-1], 0) - (n - len(tour))
        if len(tour) == n:
            best = min(best, (bound, tour))
        elif bound <= best[0]:
            paths += [(cost + distance(tour[-1], c), tour + [c]) for c in range(1, n) if c not in tour]
    return [f"Best:{best[0]}:{best[1]}"]


def workflow(_: Lines, width: int) -> list[str]:
    done = {i: 100 + i * i for i in range(1, width + 1)}
    done[3] = (done[2] + done[4]) // 2
    return [f"Done:{i}:{v}" for i, v in done.items()] + ['Repaired:3:"diverged"', f"Total:{sum(done.values())}"]


if __name__ == "__main__":
    twins: list[Callable[..., list[str]]] = [components, kmers, life, montecarlo, nqueens, tsp, workflow]
    jobs = {job.__name__: job for job in twins}
    with open(sys.argv[2], encoding="utf-8") as source:
        print("\n".join(jobs[sys.argv[1]](source, *map(int, sys.argv[3:]))))
