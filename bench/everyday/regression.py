from collections import defaultdict
from collections.abc import Iterable, Sequence
from random import Random


def rows(random: Random) -> Sequence[Sequence[object]]:
    return [
        (f"station-{random.randrange(2000)}", random.randrange(400) / 4, random.randrange(400) / 4)
        for _ in range(900_000)
    ]


def solve(rows: Iterable[list[str]]) -> list[str]:
    sums: dict[str, list[float]] = defaultdict(lambda: [0.0] * 5)
    for station, first, second in rows:
        x, y, own = float(first), float(second), sums[station]
        own[0] += 1
        own[1] += x
        own[2] += y
        own[3] += x * x
        own[4] += x * y
    return [str(max(round(1000 * (n * xy - x * y) / (n * xx - x * x)) for n, x, y, xx, xy in sums.values()))]
