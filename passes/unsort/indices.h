// What --spmd-unsort has to know about vectors of indices.
#pragma once

#include "lib/ops/build.h"

// Replaces each `where` whose condition follows from the ranges of integers, as in the front ends'
// wrapping of negative indices and their floor division.
void drop_decided_selects(Program *program);

// The tensor that has the same elements in the same order, before any casts and reshapes.
Value plain_indices(Program *program, Value indices);
// The k for which the indices are 0, 1, 2, ... each k times in a row; or 0.
int64_t repeat_count(Program *program, Value indices);

// A gather, embedding, scatter or embedding_backward of whole rows by one vector.
typedef struct {
  Value indices;
  Value rows; // that are read from, or the updates
  Value base; // of a scatter; NO_VALUE is zeros
  enum { ROWS_READ, ROWS_SET, ROWS_ADDED } access;
} RowAccess;

bool match_row_access(Op op, RowAccess *access);

// The tensor of which `groups` is the sorted form, because it was made by build_groups_of_runs from
// the counts of that tensor's values; or NO_VALUE.
Value counted_groups(Program *program, Value groups);
