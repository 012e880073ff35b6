// Copying and combining the boxes of an exchange in host memory.
#pragma once

#include "runtime/core/backend.h"

// The box's rows are its runs along the last dimension.
typedef struct {
  const Box *box;
  int64_t source, target, length; // of the current row
  int64_t index[MAX_BOX_RANK];
} BoxRow;

static inline BoxRow box_first_row(const Box *box) {
  return (BoxRow){box, box->source, box->target, box->size[box->rank - 1]};
}

// Past the last row, `length` is 0.
static inline void box_next_row(BoxRow *row) {
  const Box *box = row->box;
  for (int dim = box->rank - 2; dim >= 0; dim--) {
    row->source += box->source_stride[dim];
    row->target += box->target_stride[dim];
    if (++row->index[dim] < box->size[dim])
      return;
    row->source -= box->size[dim] * box->source_stride[dim];
    row->target -= box->size[dim] * box->target_stride[dim];
    row->index[dim] = 0;
  }
  row->length = 0;
}

#define EACH_BOX_ROW(row, box) for (BoxRow row = box_first_row(box); row.length; box_next_row(&row))

// The types are equal, or both floats.
void box_copy(const Box *box, Buffer target, Buffer source);

// A piece of the elements of an all-reduce, of whole records, for one of `members` to combine.
Span reduction_piece(const Transfer *transfer, int position, int members);
