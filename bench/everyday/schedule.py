from collections import defaultdict
from collections.abc import Iterable, Sequence
from random import Random


def rows(random: Random) -> Sequence[Sequence[object]]:
    pick = random.randrange
    return [(t, pick(max(0, t - 500), t), pick(1, 10)) for t in range(1, 200_000) for _ in range(3)]


def solve(rows: Iterable[list[str]]) -> list[str]:
    waits: dict[int, int] = defaultdict(int)
    later: dict[int, list[tuple[int, int]]] = defaultdict(list)
    for task, earlier, days in rows:
        waits[int(task)] += 1
        later[int(earlier)].append((int(task), int(days)))
    starts: dict[int, int] = defaultdict(int)
    ready = [0]
    while ready:
        ended = ready.pop()
        for follower, gap in later[ended]:
            starts[follower] = max(starts[follower], starts[ended] + gap)
            waits[follower] -= 1
            if not waits[follower]:
                ready.append(follower)
    return [str(max(starts.values()))]
