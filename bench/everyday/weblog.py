from collections.abc import Iterable, Sequence
from random import Random


def rows(random: Random) -> Sequence[Sequence[object]]:
    pick = random.randrange
    status = [200] * 8 + [404, 500]
    return [
        (f"10.0.{pick(99)}.{pick(255)} GET /part{pick(300)}/page{pick(900)} {random.choice(status)} {pick(99_999)}",)
        for _ in range(500_000)
    ]


def solve(rows: Iterable[list[str]]) -> list[str]:
    served: dict[str, int] = {}
    for (line,) in rows:
        _, _, path, status, size = line.split(" ")
        if status == "200":
            section = path.split("/")[1]
            served[section] = served.get(section, 0) + int(size)
    most, section = max((n, s) for s, n in served.items())
    return [f'{most}:"{section}"']
