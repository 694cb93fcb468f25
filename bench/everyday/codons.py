from collections import Counter
from collections.abc import Iterable, Sequence
from random import Random


def rows(random: Random) -> Sequence[Sequence[object]]:
    return [("".join(random.choices("ACGT", k=150)),) for _ in range(40_000)]


def solve(rows: Iterable[list[str]]) -> list[str]:
    pair = {"A": "T", "C": "G", "G": "C", "T": "A"}
    counts: Counter[str] = Counter()
    for (read,) in rows:
        other = "".join([pair[base] for base in reversed(read)])
        for i in range(len(other) // 3):
            counts[other[3 * i : 3 * i + 3]] += 1
    count, codon = max((count, codon) for codon, count in counts.items())
    return [f'{count}:"{codon}"']
