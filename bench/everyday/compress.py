from collections.abc import Iterable, Sequence
from random import Random


def rows(random: Random) -> Sequence[Sequence[object]]:
    words = ["".join(random.choices("etaoinshr", k=random.randint(2, 7))) for _ in range(50)]
    return [("_".join(random.choices(words, k=2000)),) for _ in range(300)]


def solve(rows: Iterable[list[str]]) -> list[str]:
    count = 0
    for (text,) in rows:
        known: dict[str, int] = {}
        word = ""
        for letter in text:
            longer = word + letter
            if len(longer) == 1 or longer in known:
                word = longer
            else:
                known[longer] = count
                word, count = letter, count + 1
        count += 1
    return [str(count)]
