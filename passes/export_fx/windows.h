// Recognises the lookups of sliding windows, as `unfold` makes them. Their index is
// place * stride + offset * dilation: three windows of 2 with a stride of 2 are [[0, 1], [2, 3],
// [4, 5]].
#pragma once

#include "lib/ops/equation.h"

typedef struct {
  int dim;            // of the tensor that the windows lie in
  char place, offset; // the equation's letters for the windows, and for the elements of each
  int64_t count, size, stride, dilation;
} WindowGrid;

// Takes a gather or a scatter. All of its windows must lie inside the tensor.
bool match_windows(Program *program, Op lookup, WindowGrid *windows);

static inline int64_t window_span(const WindowGrid *windows) {
  return (windows->size - 1) * windows->dilation + 1;
}
// How many of the dimension's elements lie before the end of the last window.
static inline int64_t windows_reach(const WindowGrid *windows) {
  return (windows->count - 1) * windows->stride + window_span(windows);
}
