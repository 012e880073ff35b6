"""Follows each way that code can take through its branches on traced values, and joins the results.

A wrapper that averages the weights `if self.count >= 5` runs twice, once with each answer. The new
weights are then `where(count >= 5, averaged, plain)`. What both runs compute is built only once.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from torch import Tensor
from torch.overrides import TorchFunctionMode

# Each further branch may double the time that tracing takes.
MAX_BRANCHES = 4

T = TypeVar("T")


class Path(TorchFunctionMode):
    """Gives the `answers` to the first conditions, and True to the others."""

    def __init__(self, answers: Sequence[bool]) -> None:
        super().__init__()
        self.answers = [*answers, *[True] * (MAX_BRANCHES - len(answers))]
        self.conditions: list[Tensor] = []
        self._asked: dict[tuple[int, int], tuple[Tensor, bool]] = {}  # by id and version

    def __torch_function__(self, func: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # A fake tensor that was made from constants knows its value.
        if func.__name__ != "__bool__" or getattr(args[0], "constant", True) is not None:
            return func(*args, **kwargs or {})
        x = args[0]
        if (id(x), x._version) not in self._asked:
            if len(self.conditions) == MAX_BRANCHES:
                raise ValueError(f"it branches on more than {MAX_BRANCHES} values: use torch.where")
            self._asked[id(x), x._version] = x, self.answers[len(self.conditions)]
            self.conditions.append(x.reshape(()) != 0)
        return self._asked[id(x), x._version][1]


def joined(
    run: Callable[[Path], T], choose: Callable[[Tensor, T, T], T], answers: Sequence[bool] = ()
) -> T:
    """Joins the results of all paths that begin with the `answers`."""
    result = run(path := Path(answers))
    for index in reversed(range(len(answers), len(path.conditions))):
        other = joined(run, choose, [*path.answers[:index], False])
        result = choose(path.conditions[index], result, other)
    return result
