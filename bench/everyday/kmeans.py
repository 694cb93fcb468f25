from collections.abc import Iterable, Sequence
from random import Random


def rows(random: Random) -> Sequence[Sequence[object]]:
    return [(random.randrange(10_000), random.randrange(10_000)) for _ in range(40_000)]


def solve(rows: Iterable[list[str]]) -> list[str]:
    points = [(int(x), int(y)) for x, y in rows]
    centres = points[:10]
    for _ in range(8):
        sums: dict[tuple[int, int], tuple[int, int, int]] = {}
        for x, y in points:
            _, u, v = min(((x - u) * (x - u) + (y - v) * (y - v), u, v) for u, v in centres)
            a, b, n = sums.get((u, v), (0, 0, 0))
            sums[u, v] = (a + x, b + y, n + 1)
        centres = [(a // n, b // n) for a, b, n in sums.values()]
    return [":".join(map(str, max(centres)))]
