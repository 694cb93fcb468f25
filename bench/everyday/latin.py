from collections.abc import Iterable, Sequence
from random import Random


def ways(cells: list[int]) -> int:
    if 0 not in cells:
        return 1
    at = cells.index(0)
    free = [d for d in range(1, 7) if not any(d in (cells[at // 6 * 6 + k], cells[k * 6 + at % 6]) for k in range(6))]
    return sum(ways([*cells[:at], d, *cells[at + 1 :]]) for d in free)


def rows(random: Random) -> Sequence[Sequence[object]]:
    def square() -> str:
        order = random.sample(range(6), 6)
        return "s" + "".join(str((order[at // 6] + at) % 6 + 1) if at < 15 else "0" for at in range(36))

    return [(square(),) for _ in range(60)]


def solve(rows: Iterable[list[str]]) -> list[str]:
    return [str(sum(ways([int(cell) for cell in text[1:]]) for (text,) in rows))]
