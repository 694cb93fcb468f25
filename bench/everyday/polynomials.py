from collections import defaultdict
from collections.abc import Iterable, Sequence
from random import Random


def rows(random: Random) -> Sequence[Sequence[object]]:
    return [(n % 2, random.randrange(100), random.randrange(100), random.randint(-9, 9)) for n in range(3600)]


def solve(rows: Iterable[list[str]]) -> list[str]:
    terms = [tuple(map(int, row)) for row in rows]
    right = [term[1:] for term in terms if term[0] == 1]
    product: dict[tuple[int, int], int] = defaultdict(int)
    for side, i, j, c in terms:
        if side == 0:
            for k, m, d in right:
                product[i + k, j + m] += c * d
    return [str(sum(c * c for c in product.values()))]
