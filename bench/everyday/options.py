from collections.abc import Iterable, Sequence
from math import floor
from random import Random


def rows(random: Random) -> Sequence[Sequence[object]]:
    return [(round(random.uniform(80, 120), 2), round(random.uniform(80, 120), 2)) for _ in range(150)]


def solve(rows: Iterable[list[str]]) -> list[str]:
    total, p = 0, 0.51
    for row in rows:
        spot, strike = map(float, row)
        values = [max(0.0, strike - spot * 1.02 ** (2 * i - 200)) for i in range(201)]
        for n in range(199, -1, -1):
            values = [
                max(0.9995 * (p * values[i + 1] + (1 - p) * values[i]), strike - spot * 1.02 ** (2 * i - n))
                for i in range(n + 1)
            ]
        total += floor(100 * values[0] + 0.5)
    return [str(total)]
