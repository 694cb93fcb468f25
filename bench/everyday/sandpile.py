from collections import defaultdict
from collections.abc import Iterable, Sequence
from random import Random


def rows(random: Random) -> Sequence[Sequence[object]]:
    return [(random.randint(-20, 20), random.randint(-20, 20), random.randint(1, 400)) for _ in range(70)]


def solve(rows: Iterable[list[str]]) -> list[str]:
    piles: dict[tuple[int, int], int] = defaultdict(int)
    for row in rows:
        piles[int(row[0]), int(row[1])] += int(row[2])
    unstable = list(piles)
    while unstable:
        x, y = unstable.pop()
        share, piles[x, y] = divmod(piles[x, y], 4)
        for place in ((x + 1, y), (x - 1, y), (x, y + 1), (x, y - 1)) if share else ():
            if abs(place[0]) < 30 and abs(place[1]) < 30:
                piles[place] += share
                if piles[place] >= 4:
                    unstable.append(place)
    return [str(sum(n * (x * x + y * y) for (x, y), n in piles.items()))]
