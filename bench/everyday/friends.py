from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from random import Random


def rows(random: Random) -> Sequence[Sequence[object]]:
    ends = ((random.randrange(10_000), random.randrange(1, 60)) for _ in range(110_000))
    return list({(a, a + gap) for a, gap in ends})


def solve(rows: Iterable[list[str]]) -> list[str]:
    friends: dict[int, list[int]] = defaultdict(list)
    for a, b in rows:
        friends[int(a)].append(int(b))
        friends[int(b)].append(int(a))
    common = Counter((a, b) for each in friends.values() for a in each for b in each if a < b)
    return [str(max(common.values()))]
