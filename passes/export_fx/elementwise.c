// Elementwise ops. Where PyTorch's op differs from ours on some values, such as a division of
// integers by zero, the call goes to a function in engine/arithmetic.py.
#include "passes/export_fx/speller.h"

// The ops that are one method of a tensor, which can also work in place.
static const char *const methods[OP_KIND_COUNT] = {
    [OP_NEG] = ".neg",         [OP_ABS] = ".abs",         [OP_EXP] = ".exp",
    [OP_EXPM1] = ".expm1",     [OP_LOG] = ".log",         [OP_LOG1P] = ".log1p",
    [OP_LOG2] = ".log2",       [OP_LOG10] = ".log10",     [OP_SQRT] = ".sqrt",
    [OP_RSQRT] = ".rsqrt",     [OP_TANH] = ".tanh",       [OP_SIGMOID] = ".sigmoid",
    [OP_ERF] = ".erf",         [OP_SIN] = ".sin",         [OP_COS] = ".cos",
    [OP_TAN] = ".tan",         [OP_FLOOR] = ".floor",     [OP_CEIL] = ".ceil",
    [OP_ROUND] = ".round",     [OP_NOT] = ".bitwise_not", [OP_ADD] = ".add",
    [OP_SUB] = ".sub",         [OP_MUL] = ".mul",         [OP_DIV] = ".div",
    [OP_REM] = ".fmod",        [OP_POW] = ".pow",         [OP_XOR] = ".bitwise_xor",
    [OP_AND] = ".bitwise_and", [OP_OR] = ".bitwise_or",   [OP_SHIFT_LEFT] = ".bitwise_left_shift",
};

static DType operand_type(Op op) {
  return dtype_of(operand(op, 0));
}

static bool is_held_signed(DType type) {
  return held_type(type) != type && !dtype_is_fp8(type);
}

static Call *emit_binary(CallListing *listing, Shape shape, const char *method, Call *x, Call *y) {
  return as_in_place(emit(listing, shape, method, "%v, %o", x, y));
}

Call *emit_order_flip(CallListing *listing, Call *x, DType type) {
  if (!is_held_signed(type))
    return x;
  int64_t top_bit = (int64_t)(UINT64_C(1) << (dtype_bits(type) - 1));
  return as_in_place(emit(listing, x->shape, ".bitwise_xor", "%v, %s", x,
                          integer_literal(listing->program, type, top_bit)));
}

static Call *spell_method(Speller *s, Op op) {
  const char *method = methods[op_kind(op)];
  Call *x = operand_call(s, op, 0);
  if (operand_count(op) == 1)
    return as_in_place(emit(s->listing, spelled_shape(s, op), method, "%v", x));
  Call *y = operand_call(s, op, 1);
  bool commutes = op_has(op, TRAIT_COMMUTATIVE), swaps = commutes && x->literal;
  Call *call = emit_binary(s->listing, spelled_shape(s, op), method, swaps ? y : x, swaps ? x : y);
  call->in_place = commutes ? OVER_EITHER : OVER_FIRST;
  return call;
}

static Call *emit_function(Speller *s, Op op, const char *target) {
  g_autofree Call **inputs = operand_calls(s, op);
  return emit(s->listing, spelled_shape(s, op), target, "%V", inputs, operand_count(op));
}

static Call *spell_function(Speller *s, Op op) {
  g_autofree char *target = g_strconcat("shardc.", op_short_name(op), NULL);
  return emit_function(s, op, program_intern_text(s->program, target));
}

static Call *spell_atan2(Speller *s, Op op) {
  return emit_function(s, op, "torch.atan2");
}

static Call *spell_add(Speller *s, Op op) {
  Call *fused = spell_as_addmm(s, op);
  return fused ? fused : spell_method(s, op);
}

static Call *spell_abs(Speller *s, Op op) {
  return is_held_signed(operand_type(op)) ? operand_call(s, op, 0) : spell_method(s, op);
}

static Call *spell_sign(Speller *s, Op op) {
  DType type = operand_type(op);
  if (!is_held_signed(type))
    return emit_function(s, op, dtype_is_float(type) ? "shardc.sign" : ".sign");
  Call *x = operand_call(s, op, 0);
  return emit_convert(s->listing, emit_convert(s->listing, x, SHARDC_I1), type);
}

static Call *spell_division(Speller *s, Op op) {
  DType type = operand_type(op);
  Call *x = operand_call(s, op, 0), *y = operand_call(s, op, 1);
  bool divides = op_kind(op) == OP_DIV;
  bool is_safe = !is_held_signed(type) && y->literal && !strchr("-0", *y->literal);
  if (dtype_is_float(type) || (is_safe && !divides))
    return spell_method(s, op);
  if (is_safe)
    return emit(s->listing, spelled_shape(s, op), ".div", "%v, %o; 'rounding_mode': 'trunc'", x, y);
  return emit(s->listing, spelled_shape(s, op), divides ? "shardc.quotient" : "shardc.remainder",
              "%v, %v, %b", x, y, is_held_signed(type));
}

static Call *spell_pow(Speller *s, Op op) {
  DType type = operand_type(op);
  if (dtype_is_float(type))
    return spell_method(s, op);
  return emit_function(s, op, is_held_signed(type) ? "shardc.unsigned_pow" : ".pow");
}

static Call *spell_extremum(Speller *s, Op op) {
  DType type = operand_type(op);
  Shape shape = spelled_shape(s, op);
  bool is_max = op_kind(op) == OP_MAX;
  Call *x = emit_order_flip(s->listing, operand_call(s, op, 0), type);
  Call *y = emit_order_flip(s->listing, operand_call(s, op, 1), type);
  Call *best = y->literal && type != SHARDC_I1
                   ? emit_binary(s->listing, shape, is_max ? ".clamp_min" : ".clamp_max", x, y)
                   : emit(s->listing, shape, is_max ? ".maximum" : ".minimum", "%v, %v", x, y);
  return emit_order_flip(s->listing, best, type);
}

static Call *spell_shift_right(Speller *s, Op op) {
  DType type = operand_type(op);
  Shape shape = spelled_shape(s, op);
  Call *x = operand_call(s, op, 0), *y = operand_call(s, op, 1);
  bool is_logical = op_kind(op) == OP_SHIFT_RIGHT;
  if (is_logical == (type == SHARDC_U8))
    return emit_binary(s->listing, shape, ".bitwise_right_shift", x, y);
  int64_t places = y->literal ? g_ascii_strtoll(y->literal, NULL, 10) : 0;
  if (!is_logical || places <= 0 || places >= dtype_bits(type))
    return spell_function(s, op);
  int64_t kept = (int64_t)(UINT64_MAX >> (64 - dtype_bits(type) + places));
  x = emit_binary(s->listing, shape, ".bitwise_right_shift", x, y);
  return as_in_place(emit(s->listing, shape, ".bitwise_and", "%v, %l", x, kept));
}

static Call *spell_compare(Speller *s, Op op) {
  g_autofree char *method = g_strconcat(".", attr_string(op, "predicate"), NULL);
  Call *x = emit_order_flip(s->listing, operand_call(s, op, 0), operand_type(op));
  Call *y = emit_order_flip(s->listing, operand_call(s, op, 1), operand_type(op));
  return emit(s->listing, spelled_shape(s, op), program_intern_text(s->program, method), "%v, %o",
              x, y);
}

static Call *spell_where(Speller *s, Op op) {
  Shape shape = spelled_shape(s, op);
  Call *condition = operand_call(s, op, 0);
  Call *x = operand_call(s, op, 1), *y = operand_call(s, op, 2);
  if (y->literal && same_dims(&x->shape, &shape) && !same_dims(&condition->shape, &shape)) {
    condition = emit(s->listing, condition->shape, ".logical_not", "%v", condition);
    return as_in_place(emit(s->listing, shape, ".masked_fill", "%v, %v, %o", x, condition, y));
  }
  if (x->literal && same_dims(&y->shape, &shape))
    return as_in_place(emit(s->listing, shape, ".masked_fill", "%v, %v, %o", y, condition, x));
  return emit(s->listing, shape, "torch.where", "%v, %v, %v", condition, x, y);
}

static Call *spell_cast(Speller *s, Op op) {
  Call *x = operand_call(s, op, 0);
  Shape shape = spelled_shape(s, op);
  DType from = operand_type(op), to = shape.type;
  if (dtype_is_fp8(from) && !dtype_is_float(to))
    x = emit_convert(s->listing, x, SHARDC_F32);
  if (dtype_is_float(from) && !dtype_is_float(to) && to != SHARDC_I1)
    return emit(s->listing, shape, "shardc.saturate", "%v, %t, %b", x, to, is_held_signed(to));
  if (!is_held_signed(from) || (!dtype_is_float(to) && dtype_bits(to) <= dtype_bits(from)))
    return emit_convert(s->listing, x, to);
  x = as_view(emit(s->listing, x->shape, ".view", "%v, '$%s'", x, dtype_name(from)));
  shape.type = dtype_is_fp8(to) ? SHARDC_F32 : to;
  return emit_convert(s->listing, emit(s->listing, shape, ".to", "%v, %t", x, shape.type), to);
}

static Call *spell_bitcast(Speller *s, Op op) {
  Shape shape = spelled_shape(s, op);
  return as_view(emit(s->listing, shape, ".view", "%v, %t", operand_call(s, op, 0), shape.type));
}

const SpellingRow fx_elementwise_spellings[] = {
    {OP_ADD, spell_add},
    {OP_MUL, spell_method},
    {OP_SUB, spell_method},
    {OP_CAST, spell_cast},
    {OP_NEG, spell_method},
    {OP_EXP, spell_method},
    {OP_EXPM1, spell_method},
    {OP_LOG, spell_method},
    {OP_LOG1P, spell_method},
    {OP_LOG2, spell_method},
    {OP_LOG10, spell_method},
    {OP_SQRT, spell_method},
    {OP_RSQRT, spell_method},
    {OP_TANH, spell_method},
    {OP_SIGMOID, spell_method},
    {OP_ERF, spell_method},
    {OP_SIN, spell_method},
    {OP_COS, spell_method},
    {OP_TAN, spell_method},
    {OP_FLOOR, spell_method},
    {OP_CEIL, spell_method},
    {OP_ROUND, spell_method},
    {OP_NOT, spell_method},
    {OP_XOR, spell_method},
    {OP_AND, spell_method},
    {OP_OR, spell_method},
    {OP_SHIFT_LEFT, spell_method},
    {OP_CBRT, spell_function},
    {OP_CLZ, spell_function},
    {OP_POPCOUNT, spell_function},
    {OP_FMA, spell_function},
    {OP_ATAN2, spell_atan2},
    {OP_ABS, spell_abs},
    {OP_SIGN, spell_sign},
    {OP_DIV, spell_division},
    {OP_REM, spell_division},
    {OP_POW, spell_pow},
    {OP_MAX, spell_extremum},
    {OP_MIN, spell_extremum},
    {OP_SHIFT_RIGHT, spell_shift_right},
    {OP_SHIFT_RIGHT_SIGNED, spell_shift_right},
    {OP_COMPARE, spell_compare},
    {OP_WHERE, spell_where},
    {OP_BITCAST, spell_bitcast},
    {0},
};
