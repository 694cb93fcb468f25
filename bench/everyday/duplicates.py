from collections.abc import Iterable, Sequence
from random import Random


def rows(random: Random) -> Sequence[Sequence[object]]:
    def address() -> str:
        user = f"{random.choice(['Ann', 'ann', 'Bo', 'cy'])}{random.choice(['.', ''])}no{random.randrange(20_000)}"
        return f"{user}@{random.choice(['Example.org', 'example.org', 'example.net'])}"

    return [(address(), random.randint(1990, 2025)) for _ in range(600_000)]


def solve(rows: Iterable[list[str]]) -> list[str]:
    latest: dict[str, int] = {}
    for email, year in rows:
        user, host = email.strip().lower().split("@")
        key = user.replace(".", "") + "@" + host
        latest[key] = max(latest.get(key, 0), int(year))
    return [f"{len(latest)}:{sum(latest.values())}"]
