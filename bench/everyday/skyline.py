from collections.abc import Iterable, Sequence
from random import Random


def rows(random: Random) -> Sequence[Sequence[object]]:
    return [[random.randrange(10**6) for _ in range(3)] for _ in range(400_000)]


def solve(rows: Iterable[list[str]]) -> list[str]:
    best: list[tuple[int, int]] = []
    for _, y, z in sorted((int(a), int(b), int(c)) for a, b, c in rows):
        if not any(b <= y and c <= z for b, c in best):
            best.append((y, z))
    return [str(len(best))]
