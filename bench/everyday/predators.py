from collections.abc import Iterable, Sequence
from math import floor
from random import Random


def slope(s: tuple[float, float], a: float, c: float) -> tuple[float, float]:
    x, y = s
    return a * x - 0.1 * x * y, 0.05 * x * y - c * y


def move(s: tuple[float, float], by: tuple[float, float], h: float) -> tuple[float, float]:
    return s[0] + h * by[0], s[1] + h * by[1]


def rows(random: Random) -> Sequence[Sequence[object]]:
    return [(round(random.uniform(0.5, 1.5), 3), round(random.uniform(0.5, 1.5), 3)) for _ in range(250)]


def solve(rows: Iterable[list[str]]) -> list[str]:
    total = 0
    for row in rows:
        a, c = map(float, row)
        s = (10.0, 5.0)
        for _ in range(3000):
            k1 = slope(s, a, c)
            k2 = slope(move(s, k1, 0.005), a, c)
            k3 = slope(move(s, k2, 0.005), a, c)
            k4 = slope(move(s, k3, 0.01), a, c)
            s = move(move(move(move(s, k1, 0.01 / 6), k2, 0.01 / 3), k3, 0.01 / 3), k4, 0.01 / 6)
        total += floor(1000 * s[0] + 0.5)
    return [str(total)]
