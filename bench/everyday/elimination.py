from collections.abc import Iterable, Sequence
from random import Random


def rows(random: Random) -> Sequence[Sequence[object]]:
    return [(random.randrange(10**6),) for _ in range(400)]


def solve(rows: Iterable[list[str]]) -> list[str]:
    p, total = 1_000_003, 0
    for (seed,) in rows:
        matrix = [[pow(int(seed) + i * j + j, i + 3, p) for j in range(1, 41)] for i in range(1, 41)]
        det = 1
        while matrix:
            (pivot, *top), *below = matrix
            det, inverse, matrix = det * pivot % p, pow(pivot, p - 2, p), []
            for first, *row in below:
                f = first * inverse % p
                matrix.append([(a - f * b) % p for a, b in zip(row, top, strict=True)])
        total += det
    return [str(total)]
