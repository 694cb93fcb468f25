from collections.abc import Iterable, Sequence
from random import Random


def rows(random: Random) -> Sequence[Sequence[object]]:
    return [(random.randrange(2) if n < 2000 else -1, *(random.randrange(100) for _ in range(4))) for n in range(2500)]


def solve(rows: Iterable[list[str]]) -> list[str]:
    points = [list(map(int, row)) for row in rows]
    samples, ones = [(row[0], row[1:]) for row in points if row[0] >= 0], 0
    for q in (row[1:] for row in points if row[0] < 0):
        nearest = sorted((sum((a - b) * (a - b) for a, b in zip(p, q, strict=True)), label) for label, p in samples)
        ones += sum(label for _, label in nearest[:5]) >= 3
    return [str(ones)]
