from collections.abc import Iterable, Sequence
from random import Random


def rows(random: Random) -> Sequence[Sequence[object]]:
    return [("".join(random.choice("XF+") for _ in range(4)),) for _ in range(900)]


def solve(rows: Iterable[list[str]]) -> list[str]:
    total = 0
    for (plant,) in rows:
        for _ in range(7):
            plant = "".join(["F[+X]F[-X]+X" if c == "X" else "FF" if c == "F" else c for c in plant])
        total += plant.count("X") + len(plant)
    return [str(total)]
