from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise
from random import Random


def rows(random: Random) -> Sequence[Sequence[object]]:
    return [(" ".join(f"w{int(800 ** random.random())}" for _ in range(10)),) for _ in range(150_000)]


def solve(rows: Iterable[list[str]]) -> list[str]:
    counts: Counter[tuple[str, str]] = Counter()
    for (text,) in rows:
        counts.update(pairwise(text.split()))
    return [f"{max(counts.values())}:{len(counts)}"]
