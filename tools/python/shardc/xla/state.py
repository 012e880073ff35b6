"""Finds the results that are the next values of arguments, such as a training step's state.

They come back in those arguments' shardings. In any other, the next call would be compiled again,
and a donated buffer could not be reused.
"""

from collections import defaultdict, deque
from collections.abc import Iterator
from typing import Any

import jax


def _subtrees(tree: Any, first: int = 0) -> Iterator[tuple[Any, range]]:
    """Each subtree with the numbers of its leaves, parents before their children."""
    yield tree, range(first, first + tree.num_leaves)
    for child in tree.children():
        yield from _subtrees(child, first)
        first += child.num_leaves


def find_updates(arguments: Any, results: Any) -> dict[int, int]:
    """Maps leaves of `results` to those of `arguments`, which are a trace's `args_info`.

    A container is matched with the first one among the arguments that has the same structure,
    shapes and types. So is a lone array, but only with a donated one: in `step(state, x)` the new
    state matches, and a result that merely has the shape of `x` does not.
    """
    inputs = jax.tree.leaves(arguments)
    outputs, result_tree = jax.tree.flatten(results)

    def signature(tree: Any, leaves: range, infos: list[Any]) -> Any:
        return tree, tuple((infos[i].shape, infos[i].dtype) for i in leaves)

    positional, keywords = arguments
    parts, first = [], 0
    for argument in [*positional, *(keywords[name] for name in sorted(keywords))]:
        tree = jax.tree.structure(argument)
        parts += _subtrees(tree, first)
        first += tree.num_leaves

    candidates: dict[Any, deque[range]] = defaultdict(deque)
    for donated in (True, False):
        for tree, leaves in parts:
            if leaves and inputs[leaves[0]].donated == donated and (donated or tree.children()):
                candidates[signature(tree, leaves, inputs)].append(leaves)

    updates: dict[int, int] = {}
    taken: set[int] = set()
    for tree, leaves in _subtrees(result_tree):
        if not leaves or leaves[0] in updates:
            continue
        waiting = candidates[signature(tree, leaves, outputs)]
        while waiting and not taken.isdisjoint(waiting[0]):
            waiting.popleft()
        if waiting:
            taken.update(waiting[0])
            updates.update(zip(leaves, waiting.popleft(), strict=True))
    return updates
