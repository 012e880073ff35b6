#include "lib/ir/loops.h"

#include "lib/ir/build.h"

#include <math.h>

enum { MAX_DEPTH = 8 };

static Value yielded(Op loop, int region, int index) {
  return operand(mlirBlockGetTerminator(op_block(loop, region)), index);
}

// Which of the loop's carried values this is, within either region; or -1.
static int carried_index(Op loop, Value value) {
  bool carried = mlirValueIsABlockArgument(value) &&
                 mlirBlockGetParentOperation(mlirBlockArgumentGetOwner(value)).ptr == loop.ptr;
  return carried ? (int)mlirBlockArgumentGetArgNumber(value) : -1;
}

static bool holds(DType type, double number) {
  int bits = type == SHARDC_I1 ? 1 : 8 * dtype_bytes(type) - dtype_is_signed(type);
  return number < ldexp(1, bits) && number >= (dtype_is_signed(type) ? -ldexp(1, bits) : 0);
}

// An integer scalar that is the same on every trip. Doubles hold any count that matters exactly.
// Without a program, variable sizes are unknown.
static bool evaluate(Program *program, Op loop, Value value, int depth, double *number) {
  if (depth > MAX_DEPTH || dtype_is_float(dtype_of(value)))
    return false;
  int carried = carried_index(loop, value);
  if (carried >= 0)
    return carried_index(loop, yielded(loop, 1, carried)) == carried &&
           evaluate(program, loop, operand(loop, carried), depth + 1, number);

  Op op = defining_op(value);
  double x[2];
  switch (op_kind(op)) {
  case OP_SIZE_VALUE:
    if (!program)
      return false;
    *number = (double)program->symbols.max[find_symbol(program, attr_string(op, "name"))];
    return true;
  case OP_CAST: // unless it wraps around
    return evaluate(program, loop, operand(op, 0), depth + 1, number) &&
           holds(dtype_of(value), *number);
  case OP_ADD:
  case OP_SUB:
  case OP_MUL:
    if (!evaluate(program, loop, operand(op, 0), depth + 1, &x[0]) ||
        !evaluate(program, loop, operand(op, 1), depth + 1, &x[1]))
      return false;
    *number = op_kind(op) == OP_MUL ? x[0] * x[1] : x[0] + (op_kind(op) == OP_ADD ? x[1] : -x[1]);
    return holds(dtype_of(value), *number);
  default:
    return is_uniform_constant(value, number);
  }
}

// What the body adds to carried value `counter`.
static bool find_step(Program *program, Op loop, int counter, double *step) {
  Op next = defining_op(yielded(loop, 1, counter));
  if (op_kind(next) != OP_ADD && op_kind(next) != OP_SUB)
    return false;
  int side = op_kind(next) == OP_ADD && carried_index(loop, operand(next, 1)) == counter;
  if (carried_index(loop, operand(next, side)) != counter ||
      !evaluate(program, loop, operand(next, !side), 0, step))
    return false;
  *step = op_kind(next) == OP_SUB ? -*step : *step;
  return true;
}

int64_t trip_count(Program *program, Op loop) {
  Op test = defining_op(yielded(loop, 0, 0));
  if (op_kind(test) != OP_COMPARE)
    return -1;
  const char *predicate = attr_string(test, "predicate");
  for (int side = 0; side < 2 && strchr("lg", predicate[0]); side++) {
    int counter = carried_index(loop, operand(test, side));
    double start, end, step;
    if (counter < 0 || !find_step(program, loop, counter, &step) ||
        !evaluate(program, loop, operand(loop, counter), 0, &start) ||
        !evaluate(program, loop, operand(test, !side), 0, &end))
      continue;
    double direction = (predicate[0] == 'l') == (side == 0) ? 1 : -1;
    double distance = direction * (end - start) + (predicate[1] == 'e');
    if (distance <= 0)
      return 0;
    if (direction * step <= 0 || distance >= 0x1p52)
      continue;
    int64_t trips = ((int64_t)distance - 1) / (int64_t)MIN(direction * step, distance) + 1;
    // A counter that wraps around on its last step goes on.
    if (holds(dtype_of(operand(loop, counter)), start + (double)trips * step))
      return trips;
  }
  return -1;
}

int64_t fixed_trip_count(Op loop) {
  return trip_count(NULL, loop);
}
