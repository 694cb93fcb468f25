import heapq
from collections import defaultdict
from collections.abc import Iterable, Sequence
from random import Random


def rows(random: Random) -> Sequence[Sequence[object]]:
    return [(random.randrange(50_000), random.randrange(50_000), random.randrange(365)) for _ in range(700_000)]


def solve(rows: Iterable[list[str]]) -> list[str]:
    met = defaultdict(list)
    for a, b, when in rows:
        met[int(a)].append((int(when), int(b)))
    ill, heap = {}, [(0, person) for person in range(5)]
    while heap:
        since, person = heapq.heappop(heap)
        if person not in ill:
            ill[person] = since
            for contact in met[person]:
                if contact[0] >= since and contact[1] not in ill:
                    heapq.heappush(heap, contact)
    return [str(sum(ill.values()))]
