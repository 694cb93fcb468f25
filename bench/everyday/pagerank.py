from collections.abc import Iterable, Sequence
from random import Random


def rows(random: Random) -> Sequence[Sequence[object]]:
    n = 50_000
    return [(u, random.randrange(n)) for u in range(n) for _ in range(8)]


def solve(rows: Iterable[list[str]]) -> list[str]:
    out: dict[int, list[int]] = {}
    for source, target in rows:
        out.setdefault(int(source), []).append(int(target))
    rank = dict.fromkeys(out, 1_000_000)
    for _ in range(10):
        old, rank = rank, dict.fromkeys(out, 150_000)
        for u, targets in out.items():
            share = old[u] * 85 // 100 // len(targets)
            for v in targets:
                rank[v] += share
    return [":".join(map(str, max((r, v) for v, r in rank.items())))]
