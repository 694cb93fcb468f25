from collections.abc import Iterable, Sequence
from random import Random


def rows(random: Random) -> Sequence[Sequence[object]]:
    return [(random.randrange(50, 100),) for _ in range(23)]


def solve(rows: Iterable[list[str]]) -> list[str]:
    weights = [int(w) for (w,) in rows]
    target, count = sum(weights) // 3, 0
    stack: list[tuple[list[int], list[int]]] = [(weights, [])]
    while stack:
        left, chosen = stack.pop()
        if not left:
            count += sum(chosen) == target
            continue
        stack.append((left[1:], chosen))
        if sum(chosen) + left[0] <= target:
            stack.append((left[1:], chosen + left[:1]))
    return [str(count)]
