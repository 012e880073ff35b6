"""Collects one function's arguments and results while its body is built."""

import torch

from ..spmd.builder import Builder
from ..spmd.graph import Value, ancestors
from ..spmd.types import Shape, Type
from .ops.call import constant
from .store import Store, Stored

SEED = "random.seed"


class Draft:
    def __init__(self, store: Store) -> None:
        self.b = Builder()
        self.store = store
        self.inputs: dict[str, Value] = {}
        self.outputs: dict[str, Value] = {}
        self.reads: dict[Stored, Value] = {}
        self.writes: dict[Stored, Value] = {}
        self.differentiated: set[Stored] = set()  # the tensors that get a gradient from the loss
        self._streams = 0

    def read(self, stored: Stored) -> Value:
        type = stored.type  # This refuses an unsupported one.
        if stored.is_constant:
            return constant(self.b, stored.values())
        if stored not in self.reads:
            self.reads[stored] = self.b.argument(type)
        return self.reads[stored]

    def write(self, stored: Stored, value: Value) -> None:
        stored.updated = True
        self.read(stored)
        self.writes[stored] = value

    def random(self, shape: Shape) -> Value:
        """The seed is state that counts the calls, so a resumed run draws what it would have.

        A user's checkpoint lacks it, so it starts as 0, which selects PyTorch's initial seed.
        """
        stored = self.store.state(SEED, torch.tensor(0))
        with self.b.outside_regions():
            old = self.read(stored)
            seed = self.b.where(self.b.compare("eq", old, 0), torch.initial_seed() % (1 << 62), old)
            self.write(stored, seed + 1)
        self._streams += 1
        return self.b.op("random", [seed], Type("f32", shape), stream=self._streams)

    def parameters(self) -> dict[Stored, Value]:
        """The stored tensors that the results need."""
        needed = ancestors([*self.outputs.values(), *self.writes.values()])
        return {s: x for s, x in self.reads.items() if x.op in needed or s in self.writes}
