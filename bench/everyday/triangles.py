from collections.abc import Iterable, Sequence
from random import Random


def rows(random: Random) -> Sequence[Sequence[object]]:
    starts = (random.randrange(20_000) for _ in range(400_000))
    return list({(a, a + random.randint(1, 200)) for a in starts})


def solve(rows: Iterable[list[str]]) -> list[str]:
    higher: dict[int, set[int]] = {}
    for a, b in rows:
        higher.setdefault(int(a), set()).add(int(b))
    return [str(sum(len(mine & higher[u]) for mine in higher.values() for u in mine if u in higher))]
