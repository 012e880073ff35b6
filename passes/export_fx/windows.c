#include "passes/export_fx/windows.h"

#include "lib/ir/constant.h"
#include "lib/sharding/values.h"

enum { MAX_DEPTH = 12 };

// The values start + row * slopes[0] + column * slopes[1] of a matrix of indices.
typedef struct {
  int64_t start, slopes[2];
} Plane;

static bool is_flat(Plane plane) {
  return !plane.slopes[0] && !plane.slopes[1];
}

// The greatest index. No slope is negative.
static int64_t plane_end(Plane plane, const Shape *matrix) {
  return plane.start + (matrix->dims[0] - 1) * plane.slopes[0] +
         (matrix->dims[1] - 1) * plane.slopes[1];
}

static bool combine_planes(OpKind kind, Plane x, Plane y, const Shape *matrix, Plane *plane) {
  if (kind == OP_ADD) {
    *plane = (Plane){x.start + y.start, {x.slopes[0] + y.slopes[0], x.slopes[1] + y.slopes[1]}};
    return true;
  }
  *plane = x;
  if (!is_flat(y))
    return false;
  if (kind != OP_MUL) // a clamp that changes nothing
    return kind == OP_MAX ? x.start >= y.start : plane_end(x, matrix) <= y.start;
  *plane = (Plane){x.start * y.start, {x.slopes[0] * y.start, x.slopes[1] * y.start}};
  return true;
}

// `value` broadcasts to `matrix`.
static bool find_plane(Program *program, Value value, const Shape *matrix, int depth,
                       Plane *plane) {
  Op op = defining_op(value);
  Shape shape = shape_of(program, value);
  OpKind kind = op_kind(op);
  double number;
  Plane x, y;
  *plane = (Plane){0};
  if (depth > MAX_DEPTH || shape.type != SHARDC_I64)
    return false;
  if (is_uniform_constant(value, &number)) {
    plane->start = (int64_t)CLAMP(number, 0, INT32_MAX);
    return (double)plane->start == number;
  }
  switch (kind) {
  case OP_IOTA:
    plane->slopes[attr_dim(op, shape.rank) + 2 - shape.rank] =
        shape.dims[attr_dim(op, shape.rank)] > 1;
    return true;
  case OP_BROADCAST:
    return find_plane(program, operand(op, 0), matrix, depth + 1, plane);
  case OP_RESHAPE: { // of a vector, to a row or a column
    Shape line = {SHARDC_I64, 2, {1, shape_elements(&shape)}};
    if (shape.rank != 2 || MIN(shape.dims[0], shape.dims[1]) != 1 || rank_of(operand(op, 0)) != 1 ||
        !find_plane(program, operand(op, 0), &line, depth + 1, &x))
      return false;
    plane->start = x.start;
    plane->slopes[shape.dims[0] == 1] = x.slopes[1];
    return true;
  }
  case OP_ADD:
  case OP_MUL:
  case OP_MAX:
  case OP_MIN:
    return find_plane(program, operand(op, 0), matrix, depth + 1, &x) &&
           find_plane(program, operand(op, 1), matrix, depth + 1, &y) &&
           combine_planes(kind, x, y, matrix, plane) && plane_end(*plane, matrix) <= INT32_MAX;
  default:
    return false;
  }
}

bool match_windows(Program *program, Op lookup, WindowGrid *windows) {
  Equation equation = equation_of(lookup);
  const char *input = equation.inputs[0], *letters = equation.inputs[1];
  if (equation.count != 2 || strlen(letters) != 2 || strpbrk(letters, input) ||
      strlen(equation.output) != strlen(input) + 1)
    return false;
  Value index = operand(lookup, operand_count(lookup) - 1);
  Shape matrix = shape_of(program, index);
  Plane plane;
  if (!shape_elements(&matrix) || !find_plane(program, index, &matrix, 0, &plane) || plane.start)
    return false;
  for (int i = 0; i < 2; i++)
    plane.slopes[i] = matrix.dims[i] == 1 ? 1 : plane.slopes[i];
  *windows = (WindowGrid){__builtin_ctz(dims_missing_from(input, equation.output)),
                       letters[0],
                       letters[1],
                       matrix.dims[0],
                       matrix.dims[1],
                       plane.slopes[0],
                       plane.slopes[1]};
  return windows->stride && windows->dilation &&
         windows_reach(windows) <= shape_of(program, operand(lookup, 0)).dims[windows->dim];
}
