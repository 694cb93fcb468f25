from collections.abc import Iterable, Sequence
from random import Random


def rows(random: Random) -> Sequence[Sequence[object]]:
    return [(random.randrange(10**8), random.randrange(10**8)) for _ in range(200_000)]


def solve(rows: Iterable[list[str]]) -> list[str]:
    points, count = sorted((int(x), int(y)) for x, y in rows), 0
    for side in (points, points[::-1]):
        chain: list[tuple[int, int]] = []
        for x, y in side:
            while len(chain) > 1:
                (a, b), (c, d) = chain[-2:]
                if (c - a) * (y - b) - (d - b) * (x - a) >= 0:
                    break
                chain.pop()
            chain.append((x, y))
        count += len(chain) - 1
    return [str(count)]
