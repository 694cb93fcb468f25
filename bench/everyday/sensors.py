from collections.abc import Iterable, Sequence
from math import floor
from random import Random


def rows(random: Random) -> Sequence[Sequence[object]]:
    return [(f"s{random.randrange(200)}", t, round(random.gauss(20, 5), 2)) for t in range(900_000)]


def solve(rows: Iterable[list[str]]) -> list[str]:
    hours: dict[tuple[str, int], tuple[float, float]] = {}
    for sensor, second, text in rows:
        key, value = (sensor, int(second) // 3600), float(text)
        low, high = hours.get(key, (value, value))
        hours[key] = (min(low, value), max(high, value))
    return [str(floor(1000 * max(high - low for low, high in hours.values()) + 0.5))]
