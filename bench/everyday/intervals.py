from collections.abc import Iterable, Sequence
from random import Random


def rows(random: Random) -> Sequence[Sequence[object]]:
    starts = (random.randrange(20_000_000) for _ in range(400_000))
    return [(f"chr{random.randint(1, 8)}", a, a + random.randint(50, 400)) for a in starts]


def solve(rows: Iterable[list[str]]) -> list[str]:
    merged: list[tuple[str, int, int]] = []
    for c, a, b in sorted((c, int(a), int(b)) for c, a, b in rows):
        if merged and merged[-1][0] == c and a <= merged[-1][2]:
            merged[-1] = (c, merged[-1][1], max(merged[-1][2], b))
        else:
            merged.append((c, a, b))
    return [f"{len(merged)}:{sum(b - a for _, a, b in merged)}"]
