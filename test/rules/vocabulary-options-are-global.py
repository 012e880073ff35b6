# Indices, weights and reductions speak of the whole vocabulary, wherever its rows lie.
# RUN: %python %s %t

import itertools

import numpy as np
from differential.cases import Suite, along, integers, normal

suite = Suite({"x": 4})
by_row, by_column = along(2, x=0), along(2, x=1)


def indices_into(size, policy):
    """Both ends of each rank's rows, repeats, and indices beyond the ends if they are allowed."""
    block = -(-size // 4)
    ends = [min(rank * block + d, size - 1) for rank in range(4) for d in (0, block - 1)]
    return [*ends, *integers(0, size, 4), 3, 3, *([-1, size, size + 1] if policy else [1, 2, 4])]


def add_lookup(size, indices, policy):
    case = suite.case("embedding", size, policy)
    ids = case.input(indices, "i64")
    case.op("embedding", case.input(normal(size, 3), sharding=by_row), ids, out_of_range=policy)
    case = suite.case("embedding_backward", size, policy)
    operands = case.input(normal(len(indices), 3)), case.input(indices, "i32")
    policy = "drop" if policy in ("zero", "fill") else policy
    options = {"padding_idx": size - 1, "out_of_range": policy, "sharded": by_row}
    case.op("embedding_backward", *operands, shape=(size, 3), **options)


def add_loss(size, targets, weighted=False, **options):
    case = suite.case("loss", size, *options.values())
    inputs = case.input(normal(len(targets), size), sharding=by_column), case.input(targets, "i32")
    weights = [case.input(1 + normal(size) ** 2, sharding=along(1, x=0))] if weighted else []
    loss, lse = case.op("cross_entropy", *inputs, *weights, **options)
    grad = case.input(normal(*loss.shape))
    case.op("cross_entropy_backward", *inputs, lse, grad, *weights, sharded=by_column, **options)


# With 5 rows the last rank has none.
for size, policy in [(50257, None), *itertools.product([5], [None, "zero", "clamp", "fill"])]:
    add_lookup(size, indices_into(size, policy), policy)
    add_loss(size, indices_into(size, policy), reduction="none", out_of_range=policy)

for reduction, weighted, smoothing in itertools.product(
    ["none", "sum", "mean"], [0, 1], [None, 0.1]
):
    options = {"reduction": reduction, "label_smoothing": smoothing}
    add_loss(13, indices_into(13, None), weighted, ignore_index=3, **options)
add_loss(13, [-100, 0, 12], reduction="mean", ignore_index=-100)
add_loss(13, indices_into(13, "zero"), True, reduction="mean", out_of_range="zero")

# By default these are errors, although 13 to 15 would lie in the last rank's block.
for index in (-1, 13, 16):
    add_lookup(13, [0, index], None)
    add_loss(13, [0, index], reduction="sum")

case = suite.case("masked_shard")
logits = np.where(np.arange(13) < 4, -np.inf, normal(2, 13))
inputs = case.input(logits, sharding=by_column), case.input([4, 12], "i32")
case.op("cross_entropy", *inputs, reduction="none")
suite.run()
