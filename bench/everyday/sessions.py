from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import pairwise
from random import Random


def rows(random: Random) -> Sequence[Sequence[object]]:
    return [(f"user{random.randrange(5000)}", random.randrange(300_000)) for _ in range(700_000)]


def solve(rows: Iterable[list[str]]) -> list[str]:
    times: dict[str, list[int]] = defaultdict(list)
    for user, second in rows:
        times[user].append(int(second))
    return [str(sum(1 + sum(b - a > 1800 for a, b in pairwise(sorted(each))) for each in times.values()))]
