// How ops treat the rows of a tensor, which are its first dimension.
#pragma once

#include "lib/ops/build.h"

typedef enum {
  ROWS_MIXED,    // or not known to be any of these:
  ROWS_MAPPED,   // row i of the result is a function of row i of the operands, whatever i is
  ROWS_COMBINED, // the result depends on which rows there are, but not on their order
} RowTreatment;

// What `op` does with the rows of operand `index`. Stores which operands share them, as bits.
RowTreatment row_treatment(Program *program, Op op, int index, unsigned *sharing);
// Whether a broadcast or a constant makes all rows equal.
bool has_equal_rows(Program *program, Value value);
