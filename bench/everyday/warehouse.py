from collections import defaultdict
from collections.abc import Iterable, Sequence
from random import Random


def rows(random: Random) -> Sequence[Sequence[object]]:
    prices = [("price", f"SKU-{item:06}", random.randint(1, 500)) for item in range(40_000)]
    kinds = ["in", "out"]
    return prices + [
        (random.choice(kinds), f"SKU-{random.randrange(40_000):06}", random.randint(1, 50)) for _ in range(10**6)
    ]


def solve(rows: Iterable[list[str]]) -> list[str]:
    prices = {}
    stock: dict[str, int] = defaultdict(int)
    for kind, item, count in rows:
        if kind == "price":
            prices[item] = int(count)
        else:
            stock[item] += int(count) if kind == "in" else -int(count)
    return [str(sum(n * prices[item] for item, n in stock.items() if n > 0))]
