from collections.abc import Iterable, Sequence
from random import Random


def rows(random: Random) -> Sequence[Sequence[object]]:
    return [(random.randrange(1, 100), random.randrange(1000)) for _ in range(1500)]


def solve(rows: Iterable[list[str]]) -> list[str]:
    best = [0] * 5001
    for weight, value in rows:
        w, v = int(weight), int(value)
        best = [best[c] if c < w else max(best[c], best[c - w] + v) for c in range(5001)]
    return [str(best[5000])]
