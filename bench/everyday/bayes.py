from collections import defaultdict
from collections.abc import Iterable, Sequence
from random import Random


def rows(random: Random) -> Sequence[Sequence[object]]:
    words = ["".join(random.choices("abcdefghijKLMN", k=random.randint(3, 11))) for _ in range(30_000)]
    return [(random.choice(["spam", "ham"]), " ".join(random.choices(words, k=40))) for _ in range(50_000)]


def solve(rows: Iterable[list[str]]) -> list[str]:
    counts: dict[str, list[int]] = defaultdict(lambda: [0, 0])
    for label, text in rows:
        for word in text.lower().split():
            counts[word][label != "spam"] += 1
    return [str(sum(spam + 1 > 2 * (ham + 1) for spam, ham in counts.values()))]
