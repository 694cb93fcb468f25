from collections.abc import Iterable, Sequence
from random import Random


def rows(random: Random) -> Sequence[Sequence[object]]:
    return [("".join(random.choices("01", k=500)),) for _ in range(60)]


def solve(rows: Iterable[list[str]]) -> list[str]:
    alive, total = {"110", "101", "011", "010", "001"}, 0
    for (s,) in rows:
        n = len(s)
        for _ in range(100):
            s = "".join(["1" if s[i - 1] + s[i] + s[(i + 1) % n] in alive else "0" for i in range(n)])
        total += s.count("1")
    return [str(total)]
