from collections.abc import Iterable, Sequence
from random import Random


def rows(random: Random) -> Sequence[Sequence[object]]:
    names = ["Ada", "Blaise", "Charlotte", "Dmitri", "Emmy", "Fyodor", "Grace", "Hypatia", "Ibn Sina"]
    return [(">".join(random.sample(names, 9)),) for _ in range(150_000)]


def solve(rows: Iterable[list[str]]) -> list[str]:
    names = ["Ada", "Blaise", "Charlotte", "Dmitri", "Emmy", "Fyodor", "Grace", "Hypatia", "Ibn Sina"]
    left, ballots = list(names), [ranking.split(">") for (ranking,) in rows]
    while len(left) > 1:
        _, loser = min((sum(ballot[0] == c for ballot in ballots), c) for c in left)
        left.remove(loser)
        ballots = [[c for c in ballot if c != loser] for ballot in ballots]
    return [str(names.index(left[0]))]
