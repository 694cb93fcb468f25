from collections import Counter
from collections.abc import Iterable, Sequence
from random import Random


def rows(random: Random) -> Sequence[Sequence[object]]:
    return [("".join(random.choices("etaoinshr", k=random.randint(4, 9))),) for _ in range(400_000)]


def solve(rows: Iterable[list[str]]) -> list[str]:
    families = Counter("".join(sorted(word)) for (word,) in rows)
    return [f"{len(families)}:{max(families.values())}"]
