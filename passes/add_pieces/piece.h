// Finds the piece in a term that is zeros everywhere else: a pad, or a scatter onto zeros, perhaps
// behind further pads, transposes, reversals, reshapes, local slices and a cast. The IR is
// partitioned.
#pragma once

#include "lib/ops/build.h"
#include "lib/ops/equation.h"

// Where a piece lies along one dimension of its term.
typedef struct {
  char letter;        // the piece's dimension that runs along this one; 0 if it takes one position
  bool has_positions; // element i lies at start + i * step of the global tensor
  int64_t start, step;
  Value indices; // a scatter's indices; if set, they replace the fields above
  Term index_term;
} DimPosition;

// A term that is zero but for `updates`, whose dimensions `letters` names.
typedef struct {
  Value updates;
  Term letters;
  DimPosition dims[MAX_RANK];
  MlirAttribute out_of_range;
  bool may_collide; // several updates may land on one element
} SparseTerm;

// The term, or what it is a reshape of, if that is mostly zeros; otherwise NO_VALUE.
Value sparse_form(Program *program, Value term, SparseTerm *piece);
// Adds the piece to `sum`, which has the shape of its sparse form.
Value build_piece_scatter(Builder *b, Value sum, const SparseTerm *piece);
