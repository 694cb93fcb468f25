from collections.abc import Iterable, Sequence
from random import Random


def rows(random: Random) -> Sequence[Sequence[object]]:
    return [(i, random.randrange(10**6)) for i in range(10_000)]


def solve(rows: Iterable[list[str]]) -> list[str]:
    rod = [int(h) for _, h in rows]
    n = len(rod)
    for _ in range(300):
        rod = [(rod[(i - 1) % n] + 2 * rod[i] + rod[(i + 1) % n]) // 4 for i in range(n)]
    return [str(sum(rod))]
