#include "runtime/geometry/window.h"

#include "runtime/geometry/util.h"

#include <stdlib.h>

static bool is_modest(int64_t a, int64_t b) {
  double product = (double)a * (double)b;
  return product > -0x1p56 && product < 0x1p56;
}

bool window_is_valid(const SlidingWindow *w, int64_t positions, int64_t length) {
  return positions > 0 && length > 0 && w->size > 0 && w->stride != 0 && w->dilation > 0 &&
         w->input_dilation > 0 && w->only.start >= 0 && w->only.count >= 0 &&
         w->only.count <= positions - w->only.start && is_modest(positions, w->stride) &&
         is_modest(w->size, w->dilation) && is_modest(length, w->input_dilation) &&
         is_modest(w->low, 1);
}

int64_t window_step(const SlidingWindow *window) {
  return window->size == 1 && window->input_dilation == 1 ? llabs(window->stride) : 1;
}

Span run_within(Span run, int64_t step, int64_t low, int64_t high) {
  int64_t first = larger(0, ceil_divide(low - run.start, step));
  int64_t end = smaller(run.count, ceil_divide(high - run.start, step));
  return end > first ? (Span){run.start + first * step, end - first} : (Span){0};
}

static Span reading_positions(const SlidingWindow *window, Span positions) {
  Span only = window->only;
  return only.count ? run_within(positions, 1, only.start, only.start + only.count) : positions;
}

Span window_reads(const SlidingWindow *window, Span positions, int64_t length) {
  positions = reading_positions(window, positions);
  if (!positions.count)
    return positions;
  int64_t a = positions.start * window->stride - window->low;
  int64_t b = a + (positions.count - 1) * window->stride;
  int64_t first = ceil_divide(smaller(a, b), window->input_dilation);
  int64_t last = floor_divide(larger(a, b) + window_extent(window) - 1, window->input_dilation);
  int64_t step = window_step(window);
  return run_within((Span){first, floor_divide(last - first, step) + 1}, step, 0, length);
}

Span window_readers(const SlidingWindow *window, Span elements, int64_t count) {
  if (!elements.count)
    return elements;
  // The bounds on position * stride.
  int64_t least =
      elements.start * window->input_dilation + window->low - (window_extent(window) - 1);
  int64_t most = (elements.start + elements.count - 1) * window->input_dilation + window->low;
  int64_t stride = llabs(window->stride);
  int64_t first = ceil_divide(window->stride > 0 ? least : -most, stride);
  int64_t last = floor_divide(window->stride > 0 ? most : -least, stride);
  return reading_positions(window, run_within((Span){0, count}, 1, first, last + 1));
}
