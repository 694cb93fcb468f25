from collections.abc import Iterable, Sequence
from random import Random


def rows(random: Random) -> Sequence[Sequence[object]]:
    return [(random.randrange(5), random.randrange(5)) for _ in range(30)]


def solve(rows: Iterable[list[str]]) -> list[str]:
    jumps = [(1, 2), (2, 1), (-1, 2), (-2, 1), (1, -2), (2, -1), (-1, -2), (-2, -1)]

    def paths(x: int, y: int, seen: list[tuple[int, int]]) -> int:
        if len(seen) == 10:
            return 1
        squares = [(x + dx, y + dy) for dx, dy in jumps if 0 <= x + dx < 5 and 0 <= y + dy < 5]
        return sum(paths(u, v, [*seen, (x, y)]) for u, v in squares if (u, v) not in seen)

    return [str(sum(paths(int(x), int(y), []) for x, y in rows))]
