from collections.abc import Iterable, Sequence
from random import Random

CODE = [("dup", 0), ("jz", 9), ("swap", 0), ("push", 7), ("add", 0), ("swap", 0), ("push", -1), ("add", 0), ("jump", 0)]


def rows(random: Random) -> Sequence[Sequence[object]]:
    return [(random.randrange(5000),) for _ in range(300)]


def solve(rows: Iterable[list[str]]) -> list[str]:
    total = 0
    for (n,) in rows:
        pc, stack = 0, [0, int(n)]
        while pc < len(CODE):
            (op, arg), pc = CODE[pc], pc + 1
            if op == "push":
                stack.append(arg)
            elif op == "jump":
                pc = arg
            elif op == "dup":
                stack.append(stack[-1])
            elif op == "add":
                stack.append(stack.pop() + stack.pop())
            elif op == "swap":
                stack[-2:] = stack[-1], stack[-2]
            elif stack.pop() == 0:
                pc = arg
        total += stack[-2]
    return [str(total)]
