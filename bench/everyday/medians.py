from collections import defaultdict
from collections.abc import Iterable, Sequence
from random import Random


def rows(random: Random) -> Sequence[Sequence[object]]:
    return [(f"ward{random.randrange(2000)}", int(random.expovariate(0.01))) for _ in range(1_000_000)]


def solve(rows: Iterable[list[str]]) -> list[str]:
    wards: dict[str, list[int]] = defaultdict(list)
    for ward, hours in rows:
        wards[ward].append(int(hours))
    return [str(sum(sorted(each)[len(each) // 2] for each in wards.values()))]
