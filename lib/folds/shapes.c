// Broadcasts, reshapes, transposes, and the shapes of reductions.
#include "lib/folds/folds.h"
#include "lib/ops/build.h"
#include "lib/ops/match.h"

bool fold_broadcast(Builder *b, Op op, Value *results) {
  Value x = operand(op, 0);
  Shape from = shape_of(b->program, x), to = shape_of(b->program, result(op, 0));
  from = shape_aligned(from, to.rank);
  if (same_dims(&from, &to)) {
    results[0] = build_reshape(b, x, to);
    return true;
  }
  Op inner = plain_producer(x, OP_BROADCAST);
  Value source = inner.ptr ? operand(inner, 0) : without_leading_ones(b->program, x);
  if (same_value(source, x))
    return false;
  results[0] = build_broadcast(b, source, to);
  return true;
}

// Possible where each run of dimensions is repeated as a whole or not at all.
static bool reshape_before_broadcast(Builder *b, Op broadcast, Shape to, Value *results) {
  Value x = operand(broadcast, 0);
  Shape from = shape_of(b->program, result(broadcast, 0));
  Shape source = shape_aligned(shape_of(b->program, x), from.rank), small = to;
  Runs runs;
  if (!rank_of(x)) {
    results[0] = build_broadcast(b, x, to);
    return true;
  }
  if (!reshape_runs(&from, &to, &runs))
    return false;
  for (int run = 0; run < runs.count; run++) {
    bool repeats = false, varies = false;
    for (int dim = runs.from[run]; dim < runs.from[run + 1]; dim++) {
      repeats |= source.dims[dim] != from.dims[dim];
      varies |= source.dims[dim] != 1;
    }
    if (repeats && varies)
      return false;
    for (int dim = runs.to[run]; repeats && dim < runs.to[run + 1]; dim++)
      small.dims[dim] = 1;
  }
  results[0] = build_broadcast(b, build_reshape(b, x, small), to);
  return true;
}

static bool reshape_within_reduce(Builder *b, Op reduce, Shape to, Value *results) {
  Shape input = shape_of(b->program, operand(reduce, 0));
  unsigned mask = attr_dim_mask(reduce, input.rank);
  Shape kept = shape_reduced(input, mask, true), dropped = shape_reduced(input, mask, false);
  bool moves_into_region = !mlirBlockEqual(mlirOperationGetBlock(reduce), b->block);
  if (moves_into_region || !only_user(result(reduce, 0)).ptr ||
      !(same_dims(&to, &kept) || same_dims(&to, &dropped)))
    return false;
  results[0] = result(rebuild_op(b, reduce, VALUES(operand(reduce, 0)), &to), 0);
  return true;
}

bool fold_reshape(Builder *b, Op op, Value *results) {
  Value x = operand(op, 0);
  Shape from = shape_of(b->program, x), to = shape_of(b->program, result(op, 0));
  Op inner = plain_producer(x, OP_RESHAPE);
  if (inner.ptr || same_dims(&from, &to)) {
    results[0] = build_reshape(b, inner.ptr ? operand(inner, 0) : x, to);
    return true;
  }
  Op broadcast = plain_producer(x, OP_BROADCAST), reduce = plain_producer(x, OP_REDUCE);
  return (broadcast.ptr && reshape_before_broadcast(b, broadcast, to, results)) ||
         (reduce.ptr && reshape_within_reduce(b, reduce, to, results));
}

static bool moves_only_ones(const Ints *dims, const Shape *to) {
  int64_t last = -1;
  for (int i = 0; i < dims->count; i++) {
    if (to->dims[i] == 1)
      continue;
    if (dims->at[i] < last)
      return false;
    last = dims->at[i];
  }
  return true;
}

bool fold_transpose(Builder *b, Op op, Value *results) {
  Value x = operand(op, 0);
  Shape to = shape_of(b->program, result(op, 0));
  Ints dims = attr_ints(op, "dims");
  Op inner = plain_producer(x, OP_TRANSPOSE), broadcast = plain_producer(x, OP_BROADCAST);
  if (inner.ptr) {
    Ints first = attr_ints(inner, "dims");
    for (int i = 0; i < dims.count; i++)
      dims.at[i] = first.at[dims.at[i]];
    results[0] = build_transpose(b, operand(inner, 0), dims.at);
  } else if (moves_only_ones(&dims, &to)) {
    results[0] = build_reshape(b, x, to);
  } else if (broadcast.ptr) {
    Value source = operand(broadcast, 0);
    source = build_reshape(b, source, shape_aligned(shape_of(b->program, source), to.rank));
    results[0] = build_broadcast(b, build_transpose(b, source, dims.at), to);
  } else {
    return false;
  }
  return true;
}

bool fold_reduce(Builder *b, Op op, Value *results) {
  Value x = operand(op, 0);
  Shape from = shape_of(b->program, x), to = shape_of(b->program, result(op, 0));
  unsigned mask = attr_dim_mask(op, from.rank);
  Shape kept = shape_reduced(from, mask, true);
  if (same_dims(&from, &kept)) {
    results[0] = build_reshape(b, x, to);
    return true;
  }
  Ints dims = attr_ints(op, "dims");
  bool ordered = true;
  for (int i = 0; i < dims.count; i++)
    ordered &= dims.at[i] > (i ? dims.at[i - 1] : -1);
  if (ordered)
    return sum_without_pad(b, op, results);
  results[0] = build_reduce(b, attr_string(op, "kind"), x, mask, to.rank == from.rank);
  return true;
}
