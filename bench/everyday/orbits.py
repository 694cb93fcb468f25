from collections.abc import Iterable, Sequence
from math import floor, sqrt
from random import Random


def rows(random: Random) -> Sequence[Sequence[object]]:
    return [(random.randrange(1, 1000),) for _ in range(30)]


def solve(rows: Iterable[list[str]]) -> list[str]:
    total = 0
    for (s,) in rows:
        bodies = [(float(int(s) * i % 17), float(int(s) * i % 13), 0.0, 0.0) for i in range(1, 21)]
        for _ in range(400):
            moved = []
            for x, y, vx, vy in bodies:
                ax = ay = 0.0
                for u, v, _, _ in bodies:
                    d = (u - x) * (u - x) + (v - y) * (v - y) + 1.0
                    ax, ay = ax + (u - x) / (d * sqrt(d)), ay + (v - y) / (d * sqrt(d))
                moved.append((x + 0.01 * vx, y + 0.01 * vy, vx + 0.01 * ax, vy + 0.01 * ay))
            bodies = moved
        total += floor(1000 * bodies[0][0] + 0.5)
    return [str(total)]
