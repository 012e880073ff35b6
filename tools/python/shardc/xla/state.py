"""Finds the results that are the next values of arguments, such as a training step's state.

They come back in those arguments' shardings. In any other, the next call would be compiled again,
and a donated buffer could not be reused.
"""

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple


class Leaves(NamedTuple):
    tree: Any
    avals: Sequence[Any]

    def signature(self, subtree: Any, leaves: range) -> Any:
        return subtree, tuple((self.avals[i].shape, self.avals[i].dtype) for i in leaves)


def _subtrees(tree: Any, first: int = 0) -> Iterator[tuple[Any, range]]:
    """Each subtree with the numbers of its leaves, parents before their children."""
    yield tree, range(first, first + tree.num_leaves)
    for child in tree.children():
        yield from _subtrees(child, first)
        first += child.num_leaves


def find_updates(arguments: Leaves, results: Leaves, is_donated: Sequence[bool]) -> dict[int, int]:
    """Maps leaves of `results` to those of `arguments`, which are a pair (positional, keywords).

    A container is matched with the first one among the arguments that has the same structure,
    shapes and types. So is a lone array, but only with a donated one: in `step(state, x)` the new
    state matches, and a result that merely has the shape of `x` does not.
    """
    parts: list[tuple[Any, range]] = []
    first = 0
    for group in arguments.tree.children():
        for argument in group.children():
            parts += _subtrees(argument, first)
            first += argument.num_leaves

    candidates: dict[Any, deque[range]] = defaultdict(deque)
    for donated in (True, False):
        for tree, leaves in parts:
            if leaves and is_donated[leaves[0]] == donated and (donated or tree.children()):
                candidates[arguments.signature(tree, leaves)].append(leaves)

    updates: dict[int, int] = {}
    taken: set[int] = set()
    for tree, leaves in _subtrees(results.tree):
        if not leaves or leaves[0] in updates:
            continue
        waiting = candidates[results.signature(tree, leaves)]
        while waiting and not taken.isdisjoint(waiting[0]):
            waiting.popleft()
        if waiting:
            taken.update(waiting[0])
            updates.update(zip(leaves, waiting.popleft(), strict=True))
    return updates
