"""Cuts a whole tensor into the padded shares of a localized program's port, and joins them again."""

import math
import re

import numpy as np

AXIS = r'"(\w+)"(?::\((\d+)\)(\d+))?'
PART = r"(\d+)(?:\{(.*?)\})?"
COMBINE = {"sum": np.add, "product": np.multiply, "max": np.maximum, "min": np.minimum}


class ReplicasDiffer(Exception):
    pass


def garbage(shape, dtype):
    """What padding holds. It spoils any result that reads it."""
    return np.full(shape, np.iinfo(dtype).max if dtype.kind in "iu" else np.nan, dtype)


class Port:
    """Reads an extent, such as `[10{"x"}, 3*4{"y":(1)2}], sum{"z"}`."""

    def __init__(self, extent, mesh):
        self.mesh, self.ranks = mesh, math.prod(mesh.values())
        dims, self.combiner, pending = re.fullmatch(
            r"\[(.*)\](?:, (\w+)\{(.*)\})?", extent
        ).groups()
        self.pending = self.axes(pending or "")
        self.dims = [
            [(int(size), self.axes(axes)) for size, axes in re.findall(PART, dim)]
            for dim in re.findall(r"(?:\d+(?:\{.*?\})?\*?)+", dims)
        ]
        self.parts = [part for dim in self.dims for part in dim]
        self.shape = tuple(math.prod(size for size, _ in dim) for dim in self.dims)

    def axes(self, text):
        """Each axis as (stride, size): a rank's coordinate is rank // stride % size."""
        names, sizes, found = list(self.mesh), list(self.mesh.values()), []
        for name, major, size in re.findall(AXIS, text):
            span, size = math.prod(sizes[names.index(name) :]), int(size or self.mesh[name])
            found.append((span // int(major or 1) // size, size))
        return found

    def spans(self, rank):
        """Where the rank's elements lie in each part."""
        spans = []
        for count, axes in self.parts:
            start = 0
            for stride, size in axes:
                block = -(-count // size)
                skipped = min(count, block * (rank // stride % size))
                start, count = start + skipped, min(block, count - skipped)
            spans.append(slice(start, start + count))
        return tuple(spans)

    def counts(self, rank):
        return [span.stop - span.start for span in self.spans(rank)]

    def term(self, rank):
        """Which term of the pending reduction the rank holds."""
        return tuple(rank // stride % size for stride, size in self.pending)

    def split(self, whole):
        """Each rank's share. Of a pending sum, the first term is the whole."""
        whole, padded = whole.reshape([size for size, _ in self.parts]), self.counts(0)
        sizes = iter(padded)
        shape = [math.prod(next(sizes) for _ in dim) for dim in self.dims]
        shares = []
        for rank in range(self.ranks):
            share = garbage(padded, whole.dtype)
            held = 0 if self.combiner == "sum" and any(self.term(rank)) else whole[self.spans(rank)]
            share[tuple(map(slice, self.counts(rank)))] = held
            shares.append(share.reshape(shape))
        return shares

    def join(self, shares):
        """The whole tensor. Ranks that hold the same elements must agree on them."""
        terms, first = {}, {}
        for rank, share in enumerate(shares):
            held = share.reshape(self.counts(0))[(*map(slice, self.counts(rank)), ...)]
            other, bits = first.setdefault(
                (self.term(rank), repr(self.spans(rank))), (rank, held.tobytes())
            )
            if held.tobytes() != bits:
                raise ReplicasDiffer(f"ranks {other} and {rank} differ")
            empty = np.zeros([size for size, _ in self.parts], share.dtype)
            terms.setdefault(self.term(rank), empty)[self.spans(rank)] = held
        dtype = shares[0].dtype
        stacked = np.stack(list(terms.values())).astype(dtype if dtype.kind in "iub" else float)
        with np.errstate(all="ignore"):
            total = COMBINE[self.combiner].reduce(stacked) if self.pending else stacked[0]
            return np.asarray(total).astype(dtype).reshape(self.shape)
