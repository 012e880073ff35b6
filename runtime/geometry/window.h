// Which elements of a dimension an op reads for each of its positions. Slices, pads, reversal,
// pooling and convolution all fit this one form.
#pragma once

#include "runtime/geometry/layout.h"

// Position i reads, for each k below `size`, the element
//
//   (i * stride + k * dilation - low) / input_dilation
//
// and padding where that is a fraction or lies outside the dimension. x[5::2] has stride 2 and low
// -5. The reversal of 10 elements has stride -1 and low -9.
typedef struct {
  int64_t size, stride, dilation, input_dilation, low;
  Span only; // the positions that read at all, as for a piece of a concatenation; {0} is all
} SlidingWindow;

// A window of one element.
static inline SlidingWindow strided_window(int64_t start, int64_t stride) {
  return (SlidingWindow){1, stride, 1, 1, -start};
}

// Whether each position i reads just element i - low.
static inline bool window_is_shift(const SlidingWindow *window) {
  return window->size == 1 && window->stride == 1 && window->dilation == 1 &&
         window->input_dilation == 1 && !window->only.start && !window->only.count;
}

// The distance from the first element that a position reads to the last, plus one.
static inline int64_t window_extent(const SlidingWindow *window) {
  return (window->size - 1) * window->dilation + 1;
}

// Whether the fields are in range, and small enough that no arithmetic on them overflows.
bool window_is_valid(const SlidingWindow *window, int64_t positions, int64_t length);

// The distance between the elements that are read. Only a window of one element skips any.
int64_t window_step(const SlidingWindow *window);
// What some positions read of a dimension of `length`: ascending elements, window_step apart.
Span window_reads(const SlidingWindow *window, Span positions, int64_t length);
// A range that has all positions, of `count`, which read any of these adjacent elements.
Span window_readers(const SlidingWindow *window, Span elements, int64_t count);

// Those of the elements start, start + step, ... that lie from `low` to before `high`.
Span run_within(Span run, int64_t step, int64_t low, int64_t high);

// Divisions of any number by a positive one.
static inline int64_t floor_divide(int64_t a, int64_t b) {
  return a / b - (a % b < 0);
}
static inline int64_t ceil_divide(int64_t a, int64_t b) {
  return -floor_divide(-a, b);
}
