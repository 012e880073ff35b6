// Matrix products in which each row belongs to a group. Rows come in any order.
#pragma once

#include "runtime/core/rank.h"

// The matmul:        result[r, :] = lhs[r, :] @ rhs[group of r]      rhs is [group_count, k, n]
// The outer product: result[g] = sum of lhs[r, :]^T rhs[r, :] over the rows of group g
typedef struct {
  int64_t rows, k, n; // none is 0
  // The rank holds these groups, at least one. A row of any other gives zeros, or adds nothing.
  int64_t first_group, group_count;
  Buffer lhs, rhs, groups, result; // the result has the operands' type or is f32
  bool is_transposed;              // the matmul's rhs is [group_count, n, k]
  bool is_interior;                // the matmul need not write the rows of other groups
  int rhs_parameter;               // the parameter that rhs is, or -1
} GroupedStep;
