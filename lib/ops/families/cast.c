// Changes of element type.
#include "lib/ops/elementwise.h"
#include "lib/ops/families/families.h"
#include "lib/ops/match.h"

#include <math.h>

static bool describe_cast(RuleBuilder *r, Op op G_GNUC_UNUSED) {
  r->rule.separately =
      dtype_is_float(r->out->type) && r->out->type == dtype_computed(r->shapes[0].type);
  return describe_broadcasting(r, 0, r->out->type);
}

static bool pad_after_cast(Builder *b, Op op, Value *results) {
  Margins margins;
  if (!only_user(operand(op, 0)).ptr || !match_margins(b->program, operand(op, 0), &margins))
    return false;
  Shape shape = result_shape(b, op, 0);
  results[0] =
      with_margins(b, build_cast(b, margins.inner, shape.type), margins.dim, &margins, shape);
  return true;
}

static bool keeps_every_value(DType from, DType to) {
  if (from == SHARDC_I1)
    return true;
  return dtype_is_float(from) == dtype_is_float(to) && dtype_bytes(to) > dtype_bytes(from) &&
         (dtype_is_signed(to) || !dtype_is_signed(from));
}

static bool fold_cast(Builder *b, Op op, Value *results) {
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

// Leaves to the kernels the casts that saturate, and those that a double would round twice.
static Value evaluate_cast(const Constants *in) {
  Builder *b = in->b;
  Number x = in->x;
  DType type = dtype_of(result(in->op, 0));
  if (type == SHARDC_I1)
    return build_integer(b, type, x.real != 0);
  if (dtype_is_float(type))
    return dtype_is_float(in->type) || fabs(x.real) < 0x1p53
               ? build_scalar(b, type, as_computed(type, x.real))
               : NO_VALUE;
  if (!dtype_is_float(in->type))
    return build_integer(b, type, wrapped(type, x.bits));
  bool fits = fabs(x.real) < 0x1p53 && wrapped(type, (int64_t)x.real) == (int64_t)x.real &&
              (x.real >= 0 || dtype_is_signed(type));
  return fits ? build_integer(b, type, (int64_t)x.real) : NO_VALUE;
}

static void gradient_cast(Pullback *p) {
  p->dx[0] = build_cast(p->b, p->dy[0], dtype_of(operand(p->op, 0)));
}

static Scalar saturate(Body *b, Scalar x, DType to) {
  ScalarType type = computed_type(to);
  bool has_sign = dtype_is_signed(to);
  int bits = type_bits(type) - has_sign;
  int64_t most = (int64_t)(UINT64_MAX >> (64 - bits));
  Scalar value = convert(b, has_sign ? S_TO_SIGNED : S_TO_UNSIGNED, type, x);
  value = choose(b, compare_with(b, GE, x, ldexp(1, bits)), integer(b, type, most), value);
  value = choose(b, compare_with(b, LE, x, has_sign ? -ldexp(1, bits) : 0),
                 integer(b, type, has_sign ? ~most : 0), value);
  return choose(b, compare(b, NE, x, x), integer(b, type, 0), value);
}

static Scalar cast_body(Operands in) {
  Body *b = in.body;
  DType to = dtype_of(result(in.op, 0));
  bool has_sign = dtype_is_signed(in.type);
  if (to == SHARDC_I1)
    return compare_with(b, NE, in.x, 0);
  if (!dtype_is_float(to))
    return is_float(in) ? saturate(b, in.x, to) : resize(b, computed_type(to), in.x, has_sign);
  // An f64 reaches a 16-bit float by way of f32, as in PyTorch.
  ScalarType type = computed_type(to);
  return round_to(b, to,
                  is_float(in)
                      ? resize(b, type, in.x, true)
                      : convert(b, has_sign ? S_TO_FLOAT : S_UNSIGNED_TO_FLOAT, type, in.x));
}

static bool describe_bitcast(RuleBuilder *r, Op op) {
  DType from = r->shapes[0].type, to = r->out->type;
  if (dtype_bytes(from) != dtype_bytes(to) || from == SHARDC_I1 || to == SHARDC_I1)
    return op_error(op, "cannot read %s as %s", dtype_name(from), dtype_name(to));
  return describe_broadcasting(r, 0, to);
}

static Scalar bitcast_body(Operands in) {
  return element_of_bits(in.body, dtype_of(result(in.op, 0)), element_bits(in.body, in.type, in.x));
}

const OpInfo cast_ops[] = {
    ELEMENTWISE(OP_CAST, 0, describe_cast, 1, cast_body, .fold = fold_cast,
                .evaluate = evaluate_cast, .gradient = gradient_cast),
    ELEMENTWISE(OP_BITCAST, 0, describe_bitcast, 1, bitcast_body, .gradient = gradient_none),
    {0},
};
