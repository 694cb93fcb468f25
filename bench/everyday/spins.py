from collections.abc import Iterable, Sequence
from random import Random


def rows(random: Random) -> Sequence[Sequence[object]]:
    return [(random.randrange(1, 2**31 - 1),) for _ in range(100)]


def solve(rows: Iterable[list[str]]) -> list[str]:
    total = 0
    for (seed,) in rows:
        spins, x = [1] * 64, int(seed)
        for _ in range(20000):
            i = x % 64
            x = x * 48271 % 2147483647
            if spins[i] * (spins[(i + 1) % 64] + spins[i - 1]) <= 0 or x % 100 < 20:
                spins[i] = -spins[i]
            x = x * 48271 % 2147483647
        total += sum(spins)
    return [str(total)]
