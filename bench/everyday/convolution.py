from collections.abc import Iterable, Sequence
from random import Random


def rows(random: Random) -> Sequence[Sequence[object]]:
    return [(" ".join(str(random.randrange(256)) for _ in range(400)),) for _ in range(300)]


def solve(rows: Iterable[list[str]]) -> list[str]:
    g = [[int(v) for v in line.split()] for (line,) in rows]
    h, w, near = len(g), len(g[0]), (-1, 0, 1)
    for _ in range(5):
        g = [
            [sum(g[(y + dy) % h][(x + dx) % w] for dy in near for dx in near) // 9 for x in range(w)] for y in range(h)
        ]
    return [str(sum(map(sum, g)))]
