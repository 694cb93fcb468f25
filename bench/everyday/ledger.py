from collections.abc import Iterable, Sequence
from random import Random


def rows(random: Random) -> Sequence[Sequence[object]]:
    table = [(a, n, random.randint(-100, 100)) for a in range(5000) for n in range(160)]
    random.shuffle(table)
    return table


def solve(rows: Iterable[list[str]]) -> list[str]:
    balances = [100] * 5000
    for a, _, amount in sorted((int(a), int(n), int(amount)) for a, n, amount in rows):
        if balances[a] + amount >= 0:
            balances[a] += amount
    return [str(sum(balances))]
