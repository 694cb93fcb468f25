from collections.abc import Iterable, Sequence
from random import Random


def rows(random: Random) -> Sequence[Sequence[object]]:
    return [(random.randrange(10**6),) for _ in range(1 << 18)]


def solve(rows: Iterable[list[str]]) -> list[str]:
    def merge(a: list[int], b: list[int]) -> list[int]:
        i, j, made = 0, 0, []
        while i < len(a) and j < len(b):
            if a[i] <= b[j]:
                made.append(a[i])
                i += 1
            else:
                made.append(b[j])
                j += 1
        return made + a[i:] + b[j:]

    runs = [[int(x)] for (x,) in rows]
    while len(runs) > 1:
        runs = [merge(runs[i], runs[i + 1]) for i in range(0, len(runs), 2)]
    return [str(sum(i * x for i, x in enumerate(runs[0])))]
