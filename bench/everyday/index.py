from collections.abc import Iterable, Sequence
from random import Random


def rows(random: Random) -> Sequence[Sequence[object]]:
    return [(n, " ".join(f"Word{int(30_000 ** random.random())}" for _ in range(12))) for n in range(200_000)]


def solve(rows: Iterable[list[str]]) -> list[str]:
    seen: dict[str, list[int]] = {}
    for number, text in rows:
        n = int(number)
        for word in text.lower().split():
            seen.setdefault(word, []).append(n)
    return [":".join(map(str, max((len(at), sum(at)) for at in seen.values())))]
