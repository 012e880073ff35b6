#include "passes/export_stablehlo/indices.h"

#include "lib/ir/interfaces.h"

#include <math.h>

// Indices come from a few ops. The bound keeps a search through shared operands short.
enum { MAX_DEPTH = 10 };

static IntegerRange type_range(DType type) {
  double count = ldexp(1, dtype_bits(type));
  return dtype_is_signed(type) ? (IntegerRange){-count / 2, count / 2 - 1}
                               : (IntegerRange){0, count - 1};
}

static IntegerRange range_at(Program *program, Value value, int depth);

// The range of the op's exact result, which its type may not hold.
static IntegerRange unwrapped_range(Program *program, Op op, int depth) {
  OpKind kind = op_kind(op);
  if (kind == OP_IOTA) {
    Shape shape = shape_of(program, result(op, 0));
    return (IntegerRange){0, (double)shape.dims[attr_dim(op, shape.rank)] - 1};
  }
  if (op_has(op, TRAIT_REARRANGES) ||
      (kind == OP_CAST && !dtype_is_float(dtype_of(operand(op, 0)))))
    return range_at(program, operand(op, 0), depth);
  if (kind != OP_ADD && kind != OP_MUL && kind != OP_MIN && kind != OP_MAX)
    return (IntegerRange){-INFINITY, INFINITY};
  IntegerRange x = range_at(program, operand(op, 0), depth);
  IntegerRange y = range_at(program, operand(op, 1), depth);
  if (kind == OP_ADD) {
    // Doubles hold only small integers exactly.
    bool is_exact = range_within(x, -0x1p52, 0x1p52) && range_within(y, -0x1p52, 0x1p52);
    return is_exact ? (IntegerRange){x.least + y.least, x.most + y.most}
                    : (IntegerRange){-INFINITY, INFINITY};
  }
  if (kind == OP_MUL)
    return range_within(x, 0, 0x1p26) && range_within(y, 0, 0x1p26)
               ? (IntegerRange){x.least * y.least, x.most * y.most}
               : (IntegerRange){-INFINITY, INFINITY};
  double (*pick)(double, double) = kind == OP_MIN ? fmin : fmax;
  return (IntegerRange){pick(x.least, y.least), pick(x.most, y.most)};
}

static IntegerRange range_at(Program *program, Value value, int depth) {
  IntegerRange all = type_range(dtype_of(value));
  double number;
  if (is_uniform_constant(value, &number))
    return (IntegerRange){number, number};
  if (depth == MAX_DEPTH)
    return all;
  IntegerRange range = unwrapped_range(program, defining_op(value), depth + 1);
  return range_within(range, all.least, all.most) ? range : all;
}

IntegerRange range_of(Program *program, Value integers) {
  return range_at(program, integers, 0);
}

static bool is_small_constant(Value value, int64_t *integer) {
  double number;
  if (!is_uniform_constant(value, &number) || fabs(number) > INT32_MAX)
    return false;
  *integer = (int64_t)number;
  return true;
}

// An iota, perhaps with dimensions of size 1 added. Stores the dimension along which it counts.
static bool is_counter(Program *program, Value value, int *dim) {
  Shape shape = shape_of(program, value);
  Op op = defining_op(value);
  if (op_kind(op) == OP_IOTA) {
    *dim = attr_dim(op, shape.rank);
    return true;
  }
  if (op_kind(op) != OP_RESHAPE || !is_counter(program, operand(op, 0), dim))
    return false;
  Size count = shape_of(program, operand(op, 0)).dims[*dim];
  for (*dim = 0; *dim < shape.rank; ++*dim)
    if (shape.dims[*dim] == count)
      return count == shape_elements(&shape);
  return false;
}

// Whether the op is a maximum or a minimum that always gives its first operand.
static bool clamps_nothing(Program *program, Op op) {
  if (op_kind(op) != OP_MIN && op_kind(op) != OP_MAX)
    return false;
  IntegerRange x = range_of(program, operand(op, 0)), bound = range_of(program, operand(op, 1));
  return range_within(x, -0x1p52, 0x1p52) &&
         (op_kind(op) == OP_MIN ? x.most <= bound.least : x.least >= bound.most);
}

// Adds a term of a sum of the given rank. Returns false if that would take a second start.
static bool add_term(Program *program, Value term, int rank, int depth, Progression *sum) {
  Op op = defining_op(term);
  if (op_kind(op) == OP_BROADCAST || clamps_nothing(program, op))
    return add_term(program, operand(op, 0), rank, depth, sum);
  int64_t number, step = 1;
  if (is_small_constant(term, &number)) {
    sum->constant += number;
    return true;
  }
  bool is_scaled = op_kind(op) == OP_MUL && is_small_constant(operand(op, 1), &step);
  Value counter = is_scaled ? operand(op, 0) : term;
  int dim;
  if (is_counter(program, counter, &dim)) {
    Shape shape = shape_of(program, counter);
    sum->steps[dim + rank - shape.rank] += shape.dims[dim] > 1 ? step : 0;
    return true;
  }
  Progression both = *sum;
  if (op_kind(op) == OP_ADD && depth < MAX_DEPTH &&
      add_term(program, operand(op, 0), rank, depth + 1, &both) &&
      add_term(program, operand(op, 1), rank, depth + 1, &both)) {
    *sum = both;
    return true;
  }
  if (sum->start.ptr)
    return false;
  sum->start = term;
  return true;
}

Progression progression_of(Program *program, Value indices) {
  Progression sum = {0};
  // Narrow and unsigned indices may wrap on the way to a position that is in range.
  if (dtype_of(indices) != SHARDC_I32 && dtype_of(indices) != SHARDC_I64)
    return (Progression){indices};
  add_term(program, indices, rank_of(indices), 0, &sum);
  return sum;
}
