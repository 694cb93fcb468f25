from collections.abc import Iterable, Sequence
from random import Random

Term = int | str | tuple[str, "Term", "Term"]


def derivative(term: Term) -> Term:
    if not isinstance(term, tuple):
        return int(term == "x")
    operator, left, right = term
    if operator == "+":
        return "+", derivative(left), derivative(right)
    return "+", ("*", derivative(left), right), ("*", left, derivative(right))


def value(term: Term) -> int:
    if not isinstance(term, tuple):
        return term if isinstance(term, int) else 1
    operator, left, right = term
    return value(left) + value(right) if operator == "+" else value(left) * value(right)


def rows(random: Random) -> Sequence[Sequence[object]]:
    return [[random.randint(1, 9) for _ in range(3)] for _ in range(12)]


def solve(rows: Iterable[list[str]]) -> list[str]:
    total = 0
    for row in rows:
        a, b, c = map(int, row)
        left = ("*", ("+", "x", a), ("*", "x", ("+", "x", b)))
        term: Term = ("*", left, ("*", ("*", "x", "x"), ("*", "x", ("+", "x", c))))
        for _ in range(6):
            term = derivative(term)
        total += value(term)
    return [str(total)]
