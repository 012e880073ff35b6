"""Refuses a model whose later calls would differ from the first, which is the one that is traced.

A call may leave attributes changed. That is harmless for a cache of constants, or for a value that
is only kept for inspection, and it is not for a counter. To tell which, each entry is traced again
with the changes in place. It must compute the same, and leave the same behind.
"""

import itertools
from collections.abc import Collection, Hashable, Iterator, Sequence
from typing import Any

import torch
from torch.utils import _pytree

from ..errors import Error
from .capture import Capture, capture
from .effects import Effects, fits
from .fingerprints import Fingerprints, example
from .trace import named

PATHS_SHOWN = 3


def carried_tensors(
    module: torch.nn.Module, calls: Collection[Effects]
) -> Iterator[tuple[torch.nn.Module, str]]:
    """The plain tensor attributes that some call changes and some call reads, with their owners."""
    read = {id(x) for call in calls for x in call.recording.constants.values()}
    changed = {id(c.old) for call in calls for c in call.changes if fits(c.old, c.new)}
    changed |= {id(x) for call in calls for x in call.recording.written_constants()}
    for part in module.modules():
        for name, x in vars(part).items():
            if id(x) in read and id(x) in changed and not x.is_meta:
                yield part, name


def check(module: torch.nn.Module, calls: Collection[Capture], changing: Collection[str]) -> None:
    """`changing` names the stored tensors that some function updates."""
    for first, second in itertools.product(calls, repeat=2):
        if first.effects.changes or first.effects.advanced:
            _check_pair(module, first.effects, second, changing)


def _check_pair(
    module: torch.nn.Module, first: Effects, second: Capture, changing: Collection[str]
) -> None:
    """Compares the second call when it comes after the first with the same call alone."""
    earlier = Fingerprints(first.recording, "earlier", changing, {})
    known: dict[int, Hashable] = {}

    def left_behind(x: Any) -> Any:
        """The changed attributes. Traced tensors, which no other trace can use, become empty."""
        if id(x) not in first.recording.nodes:
            return example(x)
        empty = torch.empty(tuple(map(example, x.shape)), dtype=x.dtype, device=x.device)
        known[id(empty)] = earlier.of(x)
        return empty

    left = [(change.slot, _pytree.tree_map(left_behind, change.new)) for change in first.changes]
    paths = [change.slot.path for change in first.changes] + first.advanced
    try:
        again = capture(module, second.entry, second.casts, left)
        named(again, {})
    except Error as error:
        raise _refusal(paths) from error
    alone, after = second.effects, again.effects
    wanted = Fingerprints(alone.recording, "now", changing, {})
    got = Fingerprints(after.recording, "now", changing, known)
    expected = {change.slot.identity: wanted.of(change.old) for change in first.changes}
    expected |= {change.slot.identity: wanted.of(change.new) for change in alone.changes}
    changes = (change for change in after.changes if not change.only_logs)
    if drifting := [c for c in changes if got.of(c.new) != expected.get(c.slot.identity)]:
        raise _refusal([change.slot.path for change in drifting])
    if after.advanced:
        raise _refusal(after.advanced)
    if got.of(after.results) != wanted.of(alone.results):
        raise _refusal(paths)


def _refusal(paths: Sequence[str]) -> Error:
    paths = list(dict.fromkeys(paths))
    more = f" and {len(paths) - PATHS_SHOWN} more" if len(paths) > PATHS_SHOWN else ""
    return Error(
        f"the model changes {', '.join(paths[:PATHS_SHOWN])}{more}, so a later call would differ"
        " from the traced one: keep such state in a buffer of fixed shape and type, or, if only"
        " the first call changes it, make that call before export"
    )
