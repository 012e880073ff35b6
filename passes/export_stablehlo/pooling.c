// Finds the reduce_window in a sum or an extreme of shifted slices, which is how pooling is
// imported.
//
//   %pairs = max (slice %x at 0), (slice %x at 1)                    windows of 2
//   %y     = max (slice %pairs at 0 step 2), (slice %x at 2 step 2)  windows of 3, with stride 2
#include "passes/export_stablehlo/exporter.h"

// Smaller windows are as cheap as slices. Larger ones are cheaper so, since slices share their
// work.
enum { LEAST_WINDOW = 3, MOST_VISITS = 4096 };

// Element i combines source[start + i * stride + j * dilation] for j below `size`, by dimension.
typedef struct {
  Value source;
  struct {
    int64_t start, stride, size, dilation;
  } dims[MAX_RANK];
} Stencil;

// Extends `first` by `second`, if their windows follow one another along one dimension.
static bool join_stencils(Stencil *first, const Stencil *second, const Shape *shape) {
  int along = -1;
  for (int d = 0; d < shape->rank; d++) {
    bool is_same = first->dims[d].start == second->dims[d].start &&
                   first->dims[d].size == second->dims[d].size &&
                   first->dims[d].dilation == second->dims[d].dilation;
    if ((shape->dims[d] > 1 && first->dims[d].stride != second->dims[d].stride) ||
        (!is_same && along >= 0))
      return false;
    along = is_same ? along : d;
  }
  if (along < 0 || !same_value(first->source, second->source))
    return false;
  int64_t size = first->dims[along].size,
          gap = second->dims[along].start - first->dims[along].start;
  int64_t dilation = gap / size;
  if (gap <= 0 || gap % size || (size > 1 && first->dims[along].dilation != dilation) ||
      (second->dims[along].size > 1 && second->dims[along].dilation != dilation))
    return false;
  first->dims[along].size += second->dims[along].size;
  first->dims[along].dilation = dilation;
  return true;
}

static Stencil stencil_of(Program *program, Value value, OpKind combiner, int *visits) {
  Op op = defining_op(value);
  Shape shape = shape_of(program, value);
  bool may_visit = ++*visits < MOST_VISITS;
  if (may_visit && op_kind(op) == OP_SLICE) {
    Stencil s = stencil_of(program, operand(op, 0), combiner, visits);
    Shape from = shape_of(program, operand(op, 0));
    Ints start = attr_ints(op, "start"), step = attr_ints(op, "step");
    for (int d = 0; d < shape.rank; d++) {
      s.dims[d].start += (start.at[d] + (start.at[d] < 0 ? from.dims[d] : 0)) * s.dims[d].stride;
      s.dims[d].stride *= step.count ? step.at[d] : 1;
    }
    return s;
  }
  if (may_visit && op_kind(op) == combiner && same_type(operand(op, 0), operand(op, 1)) &&
      op_kind(defining_op(operand(op, 1))) == OP_SLICE) {
    Stencil first = stencil_of(program, operand(op, 0), combiner, visits);
    Stencil second = stencil_of(program, operand(op, 1), combiner, visits);
    if (join_stencils(&first, &second, &shape))
      return first;
  }
  Stencil s = {value};
  for (int d = 0; d < shape.rank; d++)
    s.dims[d].stride = s.dims[d].size = s.dims[d].dilation = 1;
  return s;
}

Value build_pooling(Builder *b, Op op) {
  static const char *const kinds[OP_KIND_COUNT] = {
      [OP_ADD] = "sum", [OP_MAX] = "max", [OP_MIN] = "min"};
  const char *kind = kinds[op_kind(op)];
  if (!kind)
    return NO_VALUE;
  Stencil s = stencil_of(b->program, result(op, 0), op_kind(op), &(int){0});
  Shape shape = result_shape(b, op, 0), read = shape_of(b->program, s.source);
  Ints start = {0}, ones = {0}, sizes = {0}, strides = {0}, dilations = {0};
  int64_t window = 1;
  bool crops = false;
  for (int d = 0; d < shape.rank; d++) {
    int64_t span =
        (shape.dims[d] - 1) * s.dims[d].stride + (s.dims[d].size - 1) * s.dims[d].dilation + 1;
    // What lies after the last window may stay, unless another window would fit.
    Size kept = MIN(read.dims[d] - s.dims[d].start, span + s.dims[d].stride - 1);
    crops |= kept < read.dims[d];
    read.dims[d] = kept;
    window *= s.dims[d].size;
    append_int(&start, s.dims[d].start);
    append_int(&ones, 1);
    append_int(&sizes, s.dims[d].size);
    append_int(&strides, s.dims[d].stride);
    append_int(&dilations, s.dims[d].dilation);
  }
  if (window < LEAST_WINDOW)
    return NO_VALUE;
  // XLA itself turns a pad of the source into the windows' padding.
  return build_reduction(
      b, "stablehlo.reduce_window", kind,
      crops ? build_window(b, s.source, start.at, ones.at, read) : s.source, shape,
      ATTRS(list_attr(b, "window_dimensions", &sizes), list_attr(b, "window_strides", &strides),
            list_attr(b, "window_dilations", &dilations)));
}
