// Builds and reads spmd.grouped_matmul and spmd.grouped_outer.
#pragma once

#include "lib/ops/build.h"

enum { GROUPS_OPERAND = 2 };

static inline bool is_grouped(Op op) {
  return op_kind(op) == OP_GROUPED_MATMUL || op_kind(op) == OP_GROUPED_OUTER;
}
// The tensor that has a matrix for each group: the weights, or their gradient.
static inline int matrices_tensor(Op op) {
  return op_kind(op) == OP_GROUPED_MATMUL ? 1 : 3;
}
static inline Value group_matrices(Op op) {
  return tensor_of(op, matrices_tensor(op));
}

// Each row's group, and whether those are known to ascend.
typedef struct {
  Value indices;
  bool are_sorted;
} RowGroups;

Value build_grouped_matmul(Builder *b, Value rows, Value weights, bool is_transposed,
                           RowGroups groups, DType type);
Value build_grouped_outer(Builder *b, Value lhs, Value rhs, RowGroups groups, Size group_count,
                          DType type);

// The groups of `rows` rows that lie in runs of the given sizes: [2, 0, 1] gives [0, 0, 2, 3] for
// four rows.
RowGroups build_groups_of_runs(Builder *b, Value sizes, Size rows);
// How often each of 0 to bins - 1 occurs along the last dimension, as i32.
Value build_counts(Builder *b, Value indices, Size bins);
// The permutations that undo those along the last dimension of a vector or a matrix.
Value build_inverse_order(Builder *b, Value order);
