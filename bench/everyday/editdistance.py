from collections.abc import Iterable, Sequence
from random import Random


def rows(random: Random) -> Sequence[Sequence[object]]:
    return [["".join(random.choices("ACGT", k=100)) for _ in "ab"] for _ in range(400)]


def solve(rows: Iterable[list[str]]) -> list[str]:
    total = 0
    for a, b in rows:
        above = list(range(len(b) + 1))
        for i, c in enumerate(a):
            made = [i + 1]
            for j, d in enumerate(b):
                made.append(min(above[j + 1] + 1, made[j] + 1, above[j] + (c != d)))
            above = made
        total += above[-1]
    return [str(total)]
