from collections.abc import Iterable, Sequence
from random import Random


def rows(random: Random) -> Sequence[Sequence[object]]:
    return [(2003, random.randrange(1000, 9000))]


def solve(rows: Iterable[list[str]]) -> list[str]:
    ((n, salt),) = [map(int, row) for row in rows]

    def merit(post: int, a: int) -> int:
        return (a * 7919 + post * salt) % 100003 * n + a

    holders: dict[int, tuple[int, int]] = {}
    free = [(a, 0) for a in range(n)]
    while free:
        a, k = free.pop()
        post = (a * a % 97 + k * (1 if a % 2 == 0 else 3)) % n
        if post not in holders:
            holders[post] = a, k
            continue
        if merit(post, a) > merit(post, holders[post][0]):
            holders[post], (a, k) = (a, k), holders[post]
        free.append((a, k + 1))
    return [str(sum(k for _, k in holders.values()))]
