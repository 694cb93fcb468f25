import heapq
from collections.abc import Iterable, Sequence
from random import Random


def rows(random: Random) -> Sequence[Sequence[object]]:
    return [(random.randrange(10**6),) for _ in range(1000)]


def solve(rows: Iterable[list[str]]) -> list[str]:
    waited = 0
    for (shop,) in rows:
        seed, now, tills = int(shop), 0, [0, 0, 0]
        for i in range(2000):
            r = (seed * 7919 + i * i * 104_729 + i) % 1009
            start = max(now, tills[0])
            heapq.heapreplace(tills, start + r % 29)
            waited += start - now
            now += r % 11
    return [str(waited)]
