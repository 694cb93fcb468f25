from collections import deque
from collections.abc import Iterable, Sequence
from random import Random


def rows(random: Random) -> Sequence[Sequence[object]]:
    return [(x, y) for x in range(600) for y in range(600) if x + y < 9 or random.random() < 0.75]


def solve(rows: Iterable[list[str]]) -> list[str]:
    free = {(int(x), int(y)) for x, y in rows}
    distance, queue = {(0, 0): 0}, deque([(0, 0)])
    while queue:
        x, y = here = queue.popleft()
        for there in ((x + 1, y), (x - 1, y), (x, y + 1), (x, y - 1)):
            if there in free and there not in distance:
                distance[there] = distance[here] + 1
                queue.append(there)
    return [str(sum(distance.values()))]
