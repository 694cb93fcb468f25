from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import pairwise
from random import Random


def rows(random: Random) -> Sequence[Sequence[object]]:
    pick = random.randrange
    events = [("trade", pick(100), pick(10**6), 0, pick(1, 51)) for _ in range(400_000)]
    for stock in range(100):
        times = [0, *sorted(random.sample(range(1, 10**6), 2000)), 10**6]
        events += [("quote", stock, start, end, random.randint(90, 110)) for start, end in pairwise(times)]
    random.shuffle(events)
    return events


def solve(rows: Iterable[list[str]]) -> list[str]:
    quotes: dict[str, list[tuple[int, int]]] = defaultdict(list)
    trades = []
    for kind, stock, start, _, amount in rows:
        if kind == "quote":
            quotes[stock].append((int(start), int(amount)))
        else:
            trades.append((stock, int(start), int(amount)))
    for each in quotes.values():
        each.sort()
    return [str(sum(n * quotes[stock][bisect_right(quotes[stock], (t, 10**9)) - 1][1] for stock, t, n in trades))]
