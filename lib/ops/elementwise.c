#include "lib/ops/elementwise.h"

#include "lib/ops/match.h"

bool describe_broadcasting(RuleBuilder *r, int first, DType result_type) {
  Shape joint = {result_type};
  for (int i = 0; i < r->rule.operands; i++) {
    if (i > first && !expect_shape(r, i, shape_retyped(r->shapes[i], r->shapes[first].type)))
      return false;
    if (!shape_broadcast(&joint, &r->shapes[i]))
      return op_error(r->op, "operand %d (%s) does not broadcast with operand %d (%s)", i,
                      shape_text(r->program, &r->shapes[i]), i - 1,
                      shape_text(r->program, &r->shapes[i - 1]));
  }
  Factors factors = rule_factors(r, &joint, 0);
  if (!expect_shape(r, r->rule.operands, joint))
    return false;
  for (int tensor = 0; tensor <= r->rule.operands; tensor++)
    rule_map_trailing(r, tensor, factors);
  return true;
}

bool on_anything(RuleBuilder *r, Op op G_GNUC_UNUSED) {
  return describe_broadcasting(r, 0, r->shapes[0].type);
}

bool on_floats(RuleBuilder *r, Op op) {
  return expect_float(r, 0) && on_anything(r, op);
}

bool on_numbers(RuleBuilder *r, Op op) {
  return r->shapes[0].type == SHARDC_I1 ? op_error(op, "does not take i1") : on_anything(r, op);
}

bool on_bits(RuleBuilder *r, Op op) {
  return dtype_is_float(r->shapes[0].type) ? op_error(op, "does not take floats")
                                           : on_anything(r, op);
}

bool on_integers(RuleBuilder *r, Op op) {
  return r->shapes[0].type == SHARDC_I1 ? on_numbers(r, op) : on_bits(r, op);
}

int64_t wrapped(DType type, uint64_t bits) {
  int spare = 64 - dtype_bits(type);
  return dtype_is_signed(type) ? (int64_t)(bits << spare) >> spare
                               : (int64_t)(bits << spare >> spare);
}

static Number first_element(Op constant) {
  DType type = dtype_of(result(constant, 0));
  MlirAttribute dense = attr(constant, "value");
  return (Number){constant_float(dense, 0),
                  dtype_is_float(type) ? 0 : wrapped(type, constant_integer(dense, 0))};
}

bool is_less(DType type, Number x, Number y) {
  if (dtype_is_float(type))
    return x.real < y.real;
  return dtype_is_signed(type) ? (int64_t)x.bits < (int64_t)y.bits : x.bits < y.bits;
}

Value float_result(const Constants *in, double real) {
  return dtype_is_float(in->type) ? build_scalar(in->b, in->type, as_computed(in->type, real))
                                  : NO_VALUE;
}

Value number_result(const Constants *in, double real, uint64_t bits) {
  return dtype_is_float(in->type) ? float_result(in, real)
                                  : build_integer(in->b, in->type, wrapped(in->type, bits));
}

static bool evaluate_scalars(Builder *b, Op op, Value *results) {
  if (rank_of(result(op, 0)) || operand_count(op) > 2)
    return false;
  Constants in = {b, op, dtype_of(operand(op, 0))};
  for (int i = 0; i < operand_count(op); i++) {
    Op constant = plain_producer(operand(op, i), OP_CONSTANT);
    if (!constant.ptr || !mlirAttributeIsADenseElements(attr(constant, "value")))
      return false;
    *(i == 0 ? &in.x : &in.y) = first_element(constant);
  }
  const OpInfo *info = op_info(op);
  if (info->evaluate)
    results[0] = info->evaluate(&in);
  else if (info->c_function)
    results[0] = float_result(&in, info->c_function(in.x.real));
  return results[0].ptr;
}

enum { MAX_OPERANDS = 3 };

static Value rebuilt(Builder *b, Op op, const Value *operands) {
  Shape shape = joint_shape(b, dtype_of(result(op, 0)), operands, operand_count(op));
  return result(rebuild_op(b, op, operands, operand_count(op), &shape), 0);
}

bool replace_broadcast(Builder *b, Op op, Value value, Value *results) {
  results[0] = build_broadcast(b, value, result_shape(b, op, 0));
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
  return found && replace_broadcast(b, op, rebuilt(b, op, operands), results);
}

// A linear layer flattens its tokens, adds a bias and unflattens: this lets the reshapes meet.
static bool sink_flattening(Builder *b, Op op, Value *results) {
  ReshapeRuns runs;
  Value source = NO_VALUE;
  for (int i = 0; i < operand_count(op) && !source.ptr; i++)
    if (only_user(operand(op, i)).ptr)
      source = flattened_from(b->program, operand(op, i), &runs);
  if (!source.ptr)
    return false;
  Shape shape = result_shape(b, op, 0), unflattened = shape_of(b->program, source);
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

bool is_constant_of(Value value, double number) {
  double found;
  return plain_producer(value, OP_CONSTANT).ptr && is_uniform_constant(value, &found) &&
         found == number;
}

bool drop_identity(Builder *b, Op op, double identity, Value *results) {
  return is_constant_of(operand(op, 1), identity) &&
         replace_broadcast(b, op, operand(op, 0), results);
}

bool drop_repetition(Op op, Value *results) {
  results[0] = operand(op, 0);
  return same_value(operand(op, 0), operand(op, 1));
}

bool fold_involution(Builder *b G_GNUC_UNUSED, Op op, Value *results) {
  Op inner = plain_producer(operand(op, 0), op_kind(op));
  if (inner.ptr)
    results[0] = operand(inner, 0);
  return inner.ptr;
}

Value wide_operand(const Pullback *p, int index) {
  return widened(p->b, operand(p->op, index));
}

Value wide_result(const Pullback *p) {
  return widened(p->b, result(p->op, 0));
}

Value chain_rule(const Pullback *p, Value slope) {
  return build_cast(p->b, times(p->b, widened(p->b, p->dy[0]), slope), dtype_of(p->dy[0]));
}
