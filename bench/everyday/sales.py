from collections.abc import Iterable, Sequence
from random import Random


def rows(random: Random) -> Sequence[Sequence[object]]:
    table = [("customer", c, random.randrange(500)) for c in range(200_000)]
    table += [("order", random.randrange(200_000), random.randrange(10_000)) for _ in range(1_500_000)]
    return table


def solve(rows: Iterable[list[str]]) -> list[str]:
    region: dict[int, int] = {}
    total: dict[int, int] = {}
    for kind, c, v in rows:
        if kind == "customer":
            region[int(c)] = int(v)
        else:
            r = region[int(c)]
            total[r] = total.get(r, 0) + int(v)
    return [":".join(map(str, max((a, r) for r, a in total.items())))]
