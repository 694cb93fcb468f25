from collections.abc import Iterable, Sequence
from random import Random


def rows(random: Random) -> Sequence[Sequence[object]]:
    return [(i, random.randrange(200_000), random.randrange(200_000)) for i in range(150_000)]


def solve(rows: Iterable[list[str]]) -> list[str]:
    stars = [(int(x), int(y)) for _, x, y in rows]
    label = list(range(len(stars)))
    cells: dict[tuple[int, int], list[int]] = {}

    def root(i: int) -> int:
        while label[i] != i:
            i = label[i]
        return i

    for i, (x, y) in enumerate(stars):
        for cell in [(x // 300 + dx, y // 300 + dy) for dx in (-1, 0, 1) for dy in (-1, 0, 1)]:
            for j in cells.get(cell, ()):
                if abs(x - stars[j][0]) < 300 and abs(y - stars[j][1]) < 300:
                    a, b = sorted((root(i), root(j)))
                    label[b] = a
        cells.setdefault((x // 300, y // 300), []).append(i)
    return [str(sum(map(root, range(len(stars)))))]
