// Rebuilds a head so that it works on some of each rank's rows at a time.
#pragma once

#include "passes/chunk_loss/head.h"

// The rows are `outer` x `inner`, of which only `outer` is sharded. A chunk takes a run of `inner`
// everywhere along `outer`, so every rank has a part in it and nothing is sent to form it.
//
// Rows that `axes` cut unevenly have no such part. Then the head's narrow inputs and outputs are
// gathered along `inner`, and `axes` cut each run anew.
typedef struct {
  const DimSharding *outer;
  Size inner;
  AxisList axes;
  int64_t run;    // the last chunk may have less
  bool wide_sums; // bf16 results are added up in f32, as f16 ones always are
} Chunking;

// Replaces the steps, whose rows are traced. A few chunks of known number stand one after another.
// Otherwise they form a loop, whose last round is filled up with rows that count for nothing.
void build_chunks(const Head *head, const Chunking *chunking);
