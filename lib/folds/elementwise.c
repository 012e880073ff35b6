// Elementwise ops: the shapes that they work on, and their exact identities.
#include "lib/folds/folds.h"
#include "lib/ops/build.h"
#include "lib/ops/match.h"

#include <math.h>

enum { MAX_OPERANDS = 3 };

static Value rebuilt(Builder *b, Op op, const Value *operands) {
  Shape shape = {dtype_of(result(op, 0))};
  for (int i = 0; i < operand_count(op); i++) {
    Shape other = shape_of(b->program, operands[i]);
    shape_broadcast(&shape, &other);
  }
  return result(rebuild_op(b, op, operands, operand_count(op), &shape), 0);
}

// Replaces `op` by a value that may still have to be broadcast.
static bool becomes(Builder *b, Op op, Value value, Value *results) {
  results[0] = build_broadcast(b, value, shape_of(b->program, result(op, 0)));
  return true;
}

static bool sink_broadcasts(Builder *b, Op op, Value *results) {
  Value operands[MAX_OPERANDS];
  bool found = false;
  for (int i = 0; i < operand_count(op); i++) {
    Op broadcast = plain_producer(operand(op, i), OP_BROADCAST);
    operands[i] =
        broadcast.ptr ? operand(broadcast, 0) : without_leading_ones(b->program, operand(op, i));
    found |= !same_value(operands[i], operand(op, i));
  }
  return found && becomes(b, op, rebuilt(b, op, operands), results);
}

// A linear layer flattens its tokens, adds a bias and unflattens: this lets the reshapes meet.
static bool sink_flattening(Builder *b, Op op, Value *results) {
  Runs runs;
  Value source = NO_VALUE;
  for (int i = 0; i < operand_count(op) && !source.ptr; i++)
    if (only_user(operand(op, i)).ptr)
      source = flattened_from(b->program, operand(op, i), &runs);
  if (!source.ptr)
    return false;
  Shape shape = shape_of(b->program, result(op, 0)), unflattened = shape_of(b->program, source);
  int untouched = 0; // trailing dimensions
  for (int run = runs.count - 1; runs.from[run + 1] - runs.from[run] == 1; run--)
    untouched++;

  Value operands[MAX_OPERANDS];
  for (int i = 0; i < operand_count(op); i++) {
    operands[i] = operand(op, i);
    if (rank_of(operands[i]) <= untouched)
      continue;
    Shape flat = shape_of(b->program, operands[i]);
    operands[i] = flattened_from(b->program, operands[i], &runs);
    if (!operands[i].ptr)
      return false;
    Shape original = shape_of(b->program, operands[i]);
    if (!same_dims(&flat, &shape) || !same_dims(&original, &unflattened))
      return false;
  }
  results[0] = build_reshape(b, rebuilt(b, op, operands), shape);
  return true;
}

static bool is_constant(Value value) {
  return op_kind(defining_op(value)) == OP_CONSTANT;
}

static bool put_constant_last(Builder *b, Op op, Value *results) {
  if (!op_has(op, TRAIT_COMMUTATIVE) || !is_constant(operand(op, 0)) || is_constant(operand(op, 1)))
    return false;
  results[0] = rebuilt(b, op, (Value[]){operand(op, 1), operand(op, 0)});
  return true;
}

bool fold_elementwise(Builder *b, Op op, Value *results) {
  return sink_broadcasts(b, op, results) || evaluate_scalars(b, op, results) ||
         put_constant_last(b, op, results) || sink_flattening(b, op, results);
}

static bool holds(Value value, double number) {
  double found;
  return plain_producer(value, OP_CONSTANT).ptr && is_uniform_constant(value, &found) &&
         found == number;
}

static bool drop_identity(Builder *b, Op op, double identity, Value *results) {
  return holds(operand(op, 1), identity) && becomes(b, op, operand(op, 0), results);
}

static bool drop_repetition(Op op, Value *results) {
  results[0] = operand(op, 0);
  return same_value(operand(op, 0), operand(op, 1));
}

// Whether a later op tells -0 from 0 in this value, as 1 / x does. The search is short, and ends at
// ops that give the same for both.
static bool shows_sign_of_zero(Value value, int *budget) {
  FOR_EACH_USE(use, value) {
    Op user = mlirOpOperandGetOwner(use);
    OpKind kind = op_kind(user);
    bool is_first = mlirOpOperandGetOperandNumber(use) == 0;
    if (kind == OP_BITCAST || kind == OP_ATAN2 || kind == OP_RSQRT ||
        (kind == OP_DIV && !is_first) || (kind == OP_POW && is_first))
      return true;
    bool passes_sign = op_has(user, TRAIT_ELEMENTWISE | TRAIT_REARRANGES | TRAIT_SELECTS) &&
                       !op_has(user, TRAIT_NEVER_NEGATIVE) &&
                       dtype_is_float(dtype_of(result(user, 0)));
    if (passes_sign && (*budget)-- > 0 && shows_sign_of_zero(result(user, 0), budget))
      return true;
  }
  return false;
}

// x + -0 and x - 0 are x. With the other zero they turn -0 into 0.
static bool drop_zero(Builder *b, Op op, Value *results) {
  double zero;
  if (!holds(operand(op, 1), 0) || !is_uniform_constant(operand(op, 1), &zero))
    return false;
  int budget = 32;
  bool is_exact =
      !dtype_is_float(dtype_of(result(op, 0))) || (signbit(zero) != 0) == (op_kind(op) == OP_ADD);
  return (is_exact || !shows_sign_of_zero(result(op, 0), &budget)) &&
         becomes(b, op, operand(op, 0), results);
}

bool fold_add(Builder *b, Op op, Value *results) {
  return drop_zero(b, op, results) || join_padded_pieces(b, op, results);
}

bool fold_sub(Builder *b, Op op, Value *results) {
  return drop_zero(b, op, results);
}

bool fold_by_one(Builder *b, Op op, Value *results) {
  return drop_identity(b, op, 1, results);
}

bool fold_pow(Builder *b, Op op, Value *results) {
  Value x = operand(op, 0), exponent = operand(op, 1);
  if (holds(exponent, 2))
    return becomes(b, op, build_binary(b, OP_MUL, x, x), results);
  if (!holds(exponent, 3))
    return drop_identity(b, op, 1, results);
  DType type = dtype_of(x);
  x = dtype_is_float(type) ? build_cast(b, x, SHARDC_F32) : x;
  Value cube = build_binary(b, OP_MUL, build_binary(b, OP_MUL, x, x), x);
  return becomes(b, op, build_cast(b, cube, type), results);
}

bool fold_max(Builder *b, Op op, Value *results) {
  return drop_repetition(op, results) || drop_identity(b, op, -INFINITY, results);
}

bool fold_min(Builder *b, Op op, Value *results) {
  return drop_repetition(op, results) || drop_identity(b, op, INFINITY, results);
}

bool fold_and(Builder *b, Op op, Value *results) {
  return drop_repetition(op, results) ||
         (dtype_of(result(op, 0)) == SHARDC_I1 && drop_identity(b, op, 1, results));
}

bool fold_or(Builder *b, Op op, Value *results) {
  return drop_repetition(op, results) || drop_identity(b, op, 0, results);
}

bool fold_involution(Builder *b G_GNUC_UNUSED, Op op, Value *results) {
  Op inner = plain_producer(operand(op, 0), op_kind(op));
  if (inner.ptr)
    results[0] = operand(inner, 0);
  return inner.ptr;
}

static bool keeps_every_value(DType from, DType to) {
  if (from == SHARDC_I1)
    return true;
  return dtype_is_float(from) == dtype_is_float(to) && dtype_bytes(to) > dtype_bytes(from) &&
         (dtype_is_signed(to) || !dtype_is_signed(from));
}

bool fold_cast(Builder *b, Op op, Value *results) {
  Value x = operand(op, 0);
  DType type = dtype_of(result(op, 0));
  Op inner = plain_producer(x, OP_CAST);
  if (inner.ptr && keeps_every_value(dtype_of(operand(inner, 0)), dtype_of(x)))
    x = operand(inner, 0);
  else if (dtype_of(x) != type)
    return pad_after_cast(b, op, results);
  results[0] = build_cast(b, x, type);
  return true;
}

bool fold_where(Builder *b, Op op, Value *results) {
  if (holds(operand(op, 0), 1) || same_value(operand(op, 1), operand(op, 2)))
    return becomes(b, op, operand(op, 1), results);
  return holds(operand(op, 0), 0) && becomes(b, op, operand(op, 2), results);
}
