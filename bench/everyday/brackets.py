from collections.abc import Iterable, Sequence
from random import Random


def rows(random: Random) -> Sequence[Sequence[object]]:
    def nested(depth: int) -> str:
        if depth == 0:
            return "ab" if random.random() < 0.995 else ")"
        pair = random.choice(["()", "[]", "{}"])
        return pair[0] + nested(depth - 1) + "+" + nested(depth - 1) + pair[1]

    return [(nested(5),) for _ in range(40_000)]


def solve(rows: Iterable[list[str]]) -> list[str]:
    def check(text: str) -> bool:
        waiting = []
        for c in text:
            if c in "([{":
                waiting.append(")" if c == "(" else "]" if c == "[" else "}")
            elif c in ")]}" and (not waiting or waiting.pop() != c):
                return False
        return not waiting

    return [str(sum(check(text) for (text,) in rows))]
