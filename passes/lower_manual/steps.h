// What the files of --spmd-lower-manual share.
#pragma once

#include "lib/ops/build.h"

// x's memory under another layout; x itself if it has that layout.
Value build_view(Builder *b, Value x, const Layout *layout);

// A branch or a loop whose condition differs along the `varying` mesh axes.
typedef struct {
  Op op;
  unsigned varying;
} DivergentOp;

// Rewrites the op, if it has collectives, so that every rank enters each of them.
void keep_ranks_in_step(Program *program, DivergentOp divergent);
