#include "lib/ops/families.h"
#include "lib/ops/magnitude.h"

#include <math.h>

// Operands from `first` on share one element type.
static bool describe_broadcasting(RuleBuilder *r, int first, DType result_type) {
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

static bool on_anything(RuleBuilder *r, Op op G_GNUC_UNUSED) {
  return describe_broadcasting(r, 0, r->shapes[0].type);
}

static bool on_floats(RuleBuilder *r, Op op) {
  return expect_float(r, 0) && on_anything(r, op);
}

static bool on_numbers(RuleBuilder *r, Op op) {
  return r->shapes[0].type == SHARDC_I1 ? op_error(op, "does not take i1") : on_anything(r, op);
}

static bool on_bits(RuleBuilder *r, Op op) {
  return dtype_is_float(r->shapes[0].type) ? op_error(op, "does not take floats")
                                           : on_anything(r, op);
}

static bool on_integers(RuleBuilder *r, Op op) {
  return r->shapes[0].type == SHARDC_I1 ? on_numbers(r, op) : on_bits(r, op);
}

static bool describe_sum(RuleBuilder *r, Op op) {
  r->rule.jointly = 3;
  return on_numbers(r, op);
}

static bool describe_mul(RuleBuilder *r, Op op) {
  r->rule.separately = 3;
  return on_numbers(r, op);
}

static bool describe_div(RuleBuilder *r, Op op) {
  r->rule.separately = dtype_is_float(r->out->type);
  return on_numbers(r, op);
}

bool other_factor_is_finite(Program *program, Op op, int index) {
  return isfinite(magnitude_of(program, operand(op, 1 - index)).most);
}

static bool divisor_is_not_zero(Program *program, Op op, int index G_GNUC_UNUSED) {
  return magnitude_of(program, operand(op, 1)).least > 0;
}

static bool describe_cast(RuleBuilder *r, Op op G_GNUC_UNUSED) {
  r->rule.separately = dtype_is_float(r->shapes[0].type) && r->out->type == SHARDC_F32;
  return describe_broadcasting(r, 0, r->out->type);
}

static bool describe_bitcast(RuleBuilder *r, Op op) {
  DType from = r->shapes[0].type, to = r->out->type;
  if (dtype_bytes(from) != dtype_bytes(to) || from == SHARDC_I1 || to == SHARDC_I1)
    return op_error(op, "cannot read %s as %s", dtype_name(from), dtype_name(to));
  return describe_broadcasting(r, 0, to);
}

static bool describe_compare(RuleBuilder *r, Op op G_GNUC_UNUSED) {
  return expect_choice(r, "predicate", "eq ne lt le gt ge") &&
         describe_broadcasting(r, 0, SHARDC_I1);
}

static bool describe_where(RuleBuilder *r, Op op G_GNUC_UNUSED) {
  r->rule.jointly = operand_bit(1) | operand_bit(2);
  return expect_shape(r, 0, shape_retyped(r->shapes[0], SHARDC_I1)) &&
         describe_broadcasting(r, 1, r->shapes[1].type);
}

static bool expand_lerp(Builder *b, Op op, Value *results) {
  Value start = build_cast(b, operand(op, 0), SHARDC_F32);
  Value span = build_binary(b, OP_SUB, build_cast(b, operand(op, 1), SHARDC_F32), start);
  Value step = build_binary(b, OP_MUL, build_cast(b, operand(op, 2), SHARDC_F32), span);
  results[0] = build_cast(b, build_binary(b, OP_ADD, start, step), dtype_of(result(op, 0)));
  return true;
}

static Domain first_is_positive(Program *program G_GNUC_UNUSED, Op op G_GNUC_UNUSED, int index) {
  return (Domain){.positive = index == 0};
}

#define PLAIN TRAIT_ELEMENTWISE, LOWER_GENERATED
#define UNIT_RANGE TRAIT_ELEMENTWISE | TRAIT_UNIT_RANGE, LOWER_GENERATED
#define COMMUTATIVE TRAIT_ELEMENTWISE | TRAIT_COMMUTATIVE, LOWER_GENERATED

const OpInfo elementwise_ops[] = {
    {OP_NEG, PLAIN, describe_sum, .fold = fold_involution, .gradient = gradient_neg,
     .generator = &neg_generator},
    {OP_ABS, TRAIT_NEVER_NEGATIVE | PLAIN, on_numbers, .gradient = gradient_abs,
     .generator = &abs_generator},
    {OP_SIGN, UNIT_RANGE, on_numbers, .gradient = gradient_none, .generator = &sign_generator},
    {OP_EXP, TRAIT_NEVER_NEGATIVE | PLAIN, on_floats, .gradient = gradient_function,
     .generator = &exp_generator},
    {OP_EXPM1, PLAIN, on_floats, .gradient = gradient_function, .generator = &expm1_generator},
    {OP_LOG, PLAIN, on_floats, .gradient = gradient_log, .generator = &log_generator,
     .domain = first_is_positive},
    {OP_LOG1P, PLAIN, on_floats, .gradient = gradient_function, .generator = &log1p_generator,
     .domain = first_is_positive},
    {OP_LOG2, PLAIN, on_floats, .gradient = gradient_log, .generator = &log2_generator,
     .domain = first_is_positive},
    {OP_LOG10, PLAIN, on_floats, .gradient = gradient_log, .generator = &log10_generator,
     .domain = first_is_positive},
    {OP_SQRT, PLAIN, on_floats, .gradient = gradient_function, .generator = &sqrt_generator,
     .domain = first_is_positive},
    {OP_RSQRT, PLAIN, on_floats, .gradient = gradient_function, .generator = &rsqrt_generator,
     .domain = first_is_positive},
    {OP_CBRT, PLAIN, on_floats, .gradient = gradient_function, .generator = &cbrt_generator},
    {OP_TANH, UNIT_RANGE, on_floats, .gradient = gradient_function, .generator = &tanh_generator},
    {OP_SIGMOID, TRAIT_NEVER_NEGATIVE | UNIT_RANGE, on_floats, .gradient = gradient_function,
     .generator = &sigmoid_generator},
    {OP_ERF, UNIT_RANGE, on_floats, .gradient = gradient_function, .generator = &erf_generator},
    {OP_SIN, UNIT_RANGE, on_floats, .gradient = gradient_function, .generator = &sin_generator},
    {OP_COS, UNIT_RANGE, on_floats, .gradient = gradient_function, .generator = &cos_generator},
    {OP_FLOOR, PLAIN, on_floats, .gradient = gradient_none, .generator = &floor_generator},
    {OP_CEIL, PLAIN, on_floats, .gradient = gradient_none, .generator = &ceil_generator},
    {OP_ROUND, PLAIN, on_floats, .gradient = gradient_none, .generator = &round_generator},
    {OP_POPCOUNT, PLAIN, on_integers, .generator = &popcount_generator},
    {OP_CLZ, PLAIN, on_integers, .generator = &clz_generator},
    {OP_NOT, PLAIN, on_bits, .fold = fold_involution, .generator = &not_generator},
    {OP_CAST, PLAIN, describe_cast, .fold = fold_cast, .gradient = gradient_cast,
     .generator = &cast_generator},
    {OP_BITCAST, PLAIN, describe_bitcast, .gradient = gradient_none,
     .generator = &bitcast_generator},
    {OP_ADD, COMMUTATIVE, describe_sum, .fold = fold_add, .gradient = gradient_add,
     .generator = &add_generator},
    {OP_SUB, PLAIN, describe_sum, .fold = fold_sub, .gradient = gradient_sub,
     .generator = &sub_generator},
    {OP_MUL, COMMUTATIVE, describe_mul, .passes_sum = other_factor_is_finite, .fold = fold_by_one,
     .gradient = gradient_mul, .generator = &mul_generator},
    {OP_DIV, PLAIN, describe_div, .passes_sum = divisor_is_not_zero, .fold = fold_by_one,
     .gradient = gradient_div, .generator = &div_generator},
    {OP_REM, PLAIN, on_numbers, .gradient = gradient_rem, .generator = &rem_generator},
    {OP_POW, PLAIN, on_numbers, .fold = fold_pow, .gradient = gradient_pow,
     .generator = &pow_generator, .domain = first_is_positive},
    {OP_ATAN2, PLAIN, on_floats, .gradient = gradient_atan2, .generator = &atan2_generator},
    {OP_MAX, COMMUTATIVE, on_anything, .fold = fold_max, .gradient = gradient_extremum,
     .generator = &max_generator},
    {OP_MIN, COMMUTATIVE, on_anything, .fold = fold_min, .gradient = gradient_extremum,
     .generator = &min_generator},
    {OP_AND, COMMUTATIVE, on_bits, .fold = fold_and, .generator = &and_generator},
    {OP_OR, COMMUTATIVE, on_bits, .fold = fold_or, .generator = &or_generator},
    {OP_XOR, COMMUTATIVE, on_bits, .generator = &xor_generator},
    {OP_SHIFT_LEFT, PLAIN, on_integers, .generator = &shift_left_generator},
    {OP_SHIFT_RIGHT, PLAIN, on_integers, .generator = &shift_right_generator},
    {OP_SHIFT_RIGHT_SIGNED, PLAIN, on_integers, .generator = &shift_right_signed_generator},
    {OP_COMPARE, PLAIN, describe_compare, .generator = &compare_generator},
    {OP_WHERE, PLAIN, describe_where, .fold = fold_where, .gradient = gradient_where,
     .generator = &where_generator},
    {OP_LERP, TRAIT_ELEMENTWISE, LOWER_NEVER, on_floats, .expand = expand_lerp,
     .gradient = gradient_lerp},
    {OP_FMA, PLAIN, on_floats, .gradient = gradient_fma, .generator = &fma_generator},
    {0},
};
