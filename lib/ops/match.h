// What folds ask about the ops around them.
#pragma once

#include "lib/ops/build.h"

bool is_annotated(Op op);
// The op of this kind that defines `value`, or is its only user; NO_OP if that op is annotated.
Op plain_producer(Value value, OpKind kind);
Op plain_user(Value value, OpKind kind);

// `shape` with leading 1s up to `rank`, as broadcasting reads it.
Shape shape_aligned(Shape shape, int rank);
// The operand of a reshape that only adds leading 1s; otherwise `value`.
Value without_leading_ones(Program *program, Value value);

// A reshape, as runs of dimensions that hold the same elements on both sides: run i is the
// dimensions from[i] to from[i + 1] of the operand, and to[i] to to[i + 1] of the result.
typedef struct {
  int count;
  int from[MAX_RANK + 1], to[MAX_RANK + 1];
} Runs;

// False for scalars and empty tensors, which have no runs.
bool reshape_runs(const Shape *from, const Shape *to, Runs *runs);
// The operand of a reshape that only merges dimensions, so that run i is dimension i of `value`;
// otherwise NO_VALUE.
Value flattened_from(Program *program, Value value, Runs *runs);

unsigned padded_dims(Op pad); // those that it changes, as bits
Op zero_pad(Value value);     // the pad with zeros that defines `value`, or NO_OP
