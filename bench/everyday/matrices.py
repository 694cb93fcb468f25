from collections.abc import Iterable, Sequence
from random import Random


def rows(random: Random) -> Sequence[Sequence[object]]:
    return [(random.randrange(100),) for _ in range(150 * 150)]


def solve(rows: Iterable[list[str]]) -> list[str]:
    n, cells = 150, [int(value) for (value,) in rows]
    a = [cells[i * n : (i + 1) * n] for i in range(n)]

    def times(x: list[list[int]], y: list[list[int]]) -> list[list[int]]:
        return [[sum(row[k] * y[k][j] for k in range(n)) for j in range(n)] for row in x]

    cube = times(times(a, a), a)
    return [str(sum(cube[i][i] for i in range(n)))]
