from collections.abc import Iterable, Sequence
from random import Random

Tree = tuple["Tree", int, "Tree"] | None


def rows(random: Random) -> Sequence[Sequence[object]]:
    return [(random.randrange(10**9),) for _ in range(150_000)]


def solve(rows: Iterable[list[str]]) -> list[str]:
    def insert(tree: Tree, k: int) -> Tree:
        if tree is None:
            return (None, k, None)
        left, key, right = tree
        return (insert(left, k), key, right) if k < key else (left, key, insert(right, k)) if k > key else tree

    def height(tree: Tree) -> int:
        return 0 if tree is None else 1 + max(height(tree[0]), height(tree[2]))

    tree: Tree = None
    for (key,) in rows:
        tree = insert(tree, int(key))
    return [str(height(tree))]
