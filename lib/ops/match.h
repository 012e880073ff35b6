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
} ReshapeRuns;

// False for scalars and empty tensors, which have no runs.
bool reshape_runs(const Shape *from, const Shape *to, ReshapeRuns *runs);
// The operand of a reshape that only merges dimensions, so that run i is dimension i of `value`;
// otherwise NO_VALUE.
Value flattened_from(Program *program, Value value, ReshapeRuns *runs);

unsigned padded_dims(Op pad); // those that it changes, as bits
Op zero_pad(Value value);     // the pad with zeros that defines `value`, or NO_OP

// The one dimension that a slice or a pad changes, unless it is the last; otherwise -1. Last
// dimensions are left alone because they are the weights', and often sharded.
int changed_row_dim(Program *program, Op op);

// Rows of zeros before and after `inner`.
typedef struct {
  Value inner;
  int dim;
  int64_t low, high;
} Margins;

bool match_margins(Program *program, Value value, Margins *margins);
// Pads `x` to `shape` with the same margins, along `dim`.
Value with_margins(Builder *b, Value x, int dim, const Margins *margins, Shape shape);

// A tensor that holds each slice of `source` several times in a row along `dim`, as the keys and
// values of grouped-query attention repeat their heads.
typedef struct {
  Value source;
  int dim;
  Shape parts; // distinct slices, copies
} Repeat;

bool match_repeat(Program *program, Value value, Repeat *repeat);
