from collections.abc import Iterable, Sequence
from random import Random


def rows(random: Random) -> Sequence[Sequence[object]]:
    return [(child, random.randrange(child)) for child in range(1, 150_000)]


def solve(rows: Iterable[list[str]]) -> list[str]:
    parent = {int(child): int(parent) for child, parent in rows}
    pairs = []
    for child, ancestor in parent.items():
        pairs.append((child, ancestor))
        while ancestor in parent:
            ancestor = parent[ancestor]
            pairs.append((child, ancestor))
    return [str(len(pairs))]
