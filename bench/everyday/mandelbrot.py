from collections.abc import Iterable, Sequence
from random import Random


def rows(random: Random) -> Sequence[Sequence[object]]:
    return [(y,) for y in range(400)]


def solve(rows: Iterable[list[str]]) -> list[str]:
    total = 0
    for (line,) in rows:
        cy = int(line) / 160.0 - 1.25
        for column in range(400):
            cx, x, y, n = column / 160.0 - 2, 0.0, 0.0, 0
            while n < 200 and x * x + y * y <= 4.0:
                x, y, n = x * x - y * y + cx, 2 * x * y + cy, n + 1
            total += n
    return [str(total)]
