// Elementwise ops that are one spmd op, or a few that work on bits.
#include "passes/import/importer.h"

#include <math.h>
#include <string.h>

static DType integer_of(int bits, bool is_signed) {
  DType type = 0;
  while (dtype_bits(type) != bits ||
         dtype_info(type)->kind != (is_signed ? DTYPE_SIGNED : DTYPE_UNSIGNED))
    type++;
  return type;
}

static bool check_same_types(Source *s, int first) {
  for (int i = first + 1; i < s->count; i++)
    if (dtype_of(s->inputs[i]) != dtype_of(s->inputs[first]))
      return op_error(s->op, "mixes %s and %s", dtype_name(dtype_of(s->inputs[first])),
                      dtype_name(dtype_of(s->inputs[i])));
  return true;
}

bool convert_unary(Importer *im, Source *s) {
  s->results[0] = build_unary(im->b, s->kind, s->inputs[0]);
  return true;
}

bool convert_binary(Importer *im, Source *s) {
  OpKind kind = s->kind;
  if (s->shape.type == SHARDC_I1 && (kind == OP_ADD || kind == OP_MAX))
    kind = OP_OR;
  if (s->shape.type == SHARDC_I1 && (kind == OP_MUL || kind == OP_MIN))
    kind = OP_AND;
  s->results[0] = build_binary(im->b, kind, s->inputs[0], s->inputs[1]);
  return check_same_types(s, 0);
}

// As in XLA, x + 0 and x - 0 become x, although -0 + 0 is 0 in IEEE 754.
static bool convert_sum(Importer *im, Source *s) {
  for (int i = s->kind == OP_SUB; i < 2; i++) {
    double number;
    if (dtype_is_float(s->shape.type) && is_uniform_constant(s->inputs[i], &number) &&
        number == 0) {
      s->results[0] = s->inputs[!i];
      return check_same_types(s, 0);
    }
  }
  return convert_binary(im, s);
}

static bool convert_square(Importer *im, Source *s) {
  s->results[0] = build_binary(im->b, OP_MUL, s->inputs[0], s->inputs[0]);
  return true;
}

static bool convert_fma(Importer *im, Source *s) {
  s->results[0] = build_fma(im->b, s->inputs[0], s->inputs[1], s->inputs[2]);
  return check_same_types(s, 0);
}

static bool convert_cast(Importer *im, Source *s) {
  // A mean is only recognised if its divisor is spelled as the size.
  Value size = dtype_is_float(s->shape.type)
                   ? build_known_size(im, operand(s->op, 0), s->shape.type)
                   : NO_VALUE;
  s->results[0] = size.ptr ? size : build_cast(im->b, s->inputs[0], s->shape.type);
  return true;
}

// Of a real number. A complex one makes it a custom op.
static bool convert_imaginary_part(Importer *im, Source *s) {
  s->results[0] = build_scalar(im->b, s->shape.type, 0);
  return true;
}

static bool convert_select(Importer *im, Source *s) {
  s->results[0] = build_where(im->b, s->inputs[0], s->inputs[1], s->inputs[2]);
  return check_same_types(s, 1);
}

static bool convert_clamp(Importer *im, Source *s) {
  Value raised = build_binary(im->b, OP_MAX, s->inputs[1], s->inputs[0]);
  s->results[0] = build_binary(im->b, OP_MIN, raised, s->inputs[2]);
  return check_same_types(s, 0);
}

Value build_total_order_key(Builder *b, Value x) {
  int bits = dtype_bits(dtype_of(x));
  Value key = build_bitcast(b, x, integer_of(bits, true));
  Value negative = with_integer(b, OP_SHIFT_RIGHT_SIGNED, key, bits - 1);
  return build_binary(b, OP_XOR, key, with_integer(b, OP_SHIFT_RIGHT, negative, 1));
}

static bool convert_compare(Importer *im, Source *s) {
  static const char *const predicates[] = {"eq", "ne", "lt", "le", "gt", "ge"};
  Value x = s->inputs[0], y = s->inputs[1];
  if (!check_same_types(s, 0))
    return false;
  if (dtype_is_float(dtype_of(x)) && strcmp(enum_word(s->op, "compare_type"), "TOTALORDER") == 0) {
    x = build_total_order_key(im->b, x);
    y = build_total_order_key(im->b, y);
  }
  const char *direction = enum_word(s->op, "comparison_direction");
  for (size_t i = 0; i < G_N_ELEMENTS(predicates); i++)
    if (g_ascii_strcasecmp(direction, predicates[i]) == 0) {
      s->results[0] = build_compare(im->b, predicates[i], x, y);
      return true;
    }
  return malformed(s->op, "comparison_direction");
}

// The narrower type has one more dimension, low bits first: 3 x i32 becomes 3x4 x i8.
static bool convert_bitcast(Importer *im, Source *s) {
  Builder *b = im->b;
  Shape from = source_shape(im, operand(s->op, 0)), to = s->shape;
  int from_bits = dtype_bits(from.type), to_bits = dtype_bits(to.type);
  if (from_bits == to_bits) {
    s->results[0] = build_bitcast(b, s->inputs[0], to.type);
    return check_shape(im, s->op, "a result", to, shape_retyped(from, to.type));
  }
  bool splits = from_bits > to_bits;
  Shape wide = splits ? from : to, narrow = splits ? to : from;
  int narrow_bits = dtype_bits(narrow.type), pieces = dtype_bits(wide.type) / narrow_bits;
  if (narrow.type == SHARDC_I1 || wide.rank == MAX_RANK)
    return op_error(s->op, "cannot convert between these types");
  if (!check_shape(im, s->op, "a tensor", narrow,
                   shape_appended(shape_retyped(wide, narrow.type), pieces)))
    return false;
  DType word = integer_of(dtype_bits(wide.type), false), piece = integer_of(narrow_bits, false);
  Value shifts = with_integer(b, OP_MUL, build_iota(b, (Shape){word, 1, {pieces}}, 0), narrow_bits);
  Value x = build_broadcast(b, s->inputs[0], from);
  if (splits) {
    x = build_reshape(b, build_bitcast(b, x, word), shape_appended(from, 1));
    x = build_cast(b, build_binary(b, OP_SHIFT_RIGHT, x, shifts), piece);
  } else {
    x = build_binary(b, OP_SHIFT_LEFT, build_cast(b, build_bitcast(b, x, piece), word), shifts);
    x = build_reduce(b, "sum", x, 1U << to.rank, false);
  }
  s->results[0] = build_bitcast(b, x, to.type);
  return true;
}

static bool check_floats(Source *s) {
  return check_same_types(s, 0) &&
         (dtype_is_float(dtype_of(s->inputs[0])) || op_error(s->op, "needs floats"));
}

// Rounds to nearest even on the bits of an f32, then overflows to infinity and underflows to zero.
static bool convert_reduce_precision(Importer *im, Source *s) {
  Builder *b = im->b;
  int64_t exponent, mantissa;
  if (!check_floats(s) || !read_int(s->op, "exponent_bits", &exponent) ||
      !read_int(s->op, "mantissa_bits", &mantissa))
    return false;
  if (exponent < 1 || mantissa < 0)
    return op_error(s->op, "needs at least one exponent bit, and no fewer than zero mantissa bits");
  DType type = dtype_of(s->inputs[0]);
  bool rounds = mantissa < dtype_info(type)->mantissa_bits;
  bool narrows = exponent < dtype_info(type)->exponent_bits;
  s->results[0] = s->inputs[0];
  if (!rounds && !narrows)
    return true;
  DType wide = dtype_computed(type);
  Value x = build_cast(b, s->inputs[0], wide), y = x;
  if (rounds) {
    int64_t dropped = dtype_info(wide)->mantissa_bits - mantissa, unit = INT64_C(1) << dropped;
    Value bits = build_bitcast(b, x, integer_of(dtype_bits(wide), true));
    Value odd = with_integer(b, OP_AND, with_integer(b, OP_SHIFT_RIGHT, bits, dropped), 1);
    bits = build_binary(b, OP_ADD, bits, with_integer(b, OP_ADD, odd, unit / 2 - 1));
    y = build_bitcast(b, with_integer(b, OP_AND, bits, -unit), wide);
  }
  if (narrows) {
    int bias = (1 << (exponent - 1)) - 1;
    Value size = build_unary(b, OP_ABS, y);
    Value over = build_compare(b, "ge", size, build_scalar(b, wide, ldexp(2, bias)));
    Value under = build_compare(b, "lt", size, build_scalar(b, wide, ldexp(2, -bias)));
    y = build_where(b, under, build_with_scalar(b, OP_MUL, y, 0), y);
    y = build_where(b, over, build_with_scalar(b, OP_MUL, y, INFINITY), y);
  }
  s->results[0] = build_cast(b, build_where(b, build_compare(b, "ne", x, x), x, y), type);
  return true;
}

static bool convert_high_product(Importer *im, Source *s) {
  Builder *b = im->b;
  DType type = dtype_of(s->inputs[0]);
  if (!check_same_types(s, 0))
    return false;
  if (dtype_is_float(type) || type == SHARDC_I1)
    return op_error(s->op, "needs integers");
  if (dtype_bits(type) == 64)
    return convert_to_custom(im, s);
  DType wide = integer_of(2 * dtype_bits(type), dtype_is_signed(type));
  Value x = build_cast(b, s->inputs[0], wide), y = build_cast(b, s->inputs[1], wide);
  Value product = build_binary(b, OP_MUL, x, y);
  s->results[0] = build_cast(b, with_integer(b, OP_SHIFT_RIGHT, product, dtype_bits(type)), type);
  return true;
}

// Compositions work in f32 or f64, so that bf16 and f16 are rounded once.
bool convert_composition(Importer *im, Source *s) {
  if (!check_floats(s))
    return false;
  Value x = build_cast(im->b, s->inputs[0], dtype_computed(dtype_of(s->inputs[0])));
  Value y = converter_of(im, s->op)->compose(im->b, x);
  s->results[0] = dtype_of(y) == SHARDC_I1 ? y : build_cast(im->b, y, dtype_of(s->inputs[0]));
  return true;
}

const Converter elementwise_converters[] = {
    UNARY("stablehlo.negate", OP_NEG),
    UNARY("stablehlo.abs", OP_ABS),
    UNARY("stablehlo.sign", OP_SIGN),
    UNARY("stablehlo.exponential", OP_EXP),
    UNARY("stablehlo.exponential_minus_one", OP_EXPM1),
    UNARY("stablehlo.log", OP_LOG),
    UNARY("stablehlo.log2", OP_LOG2),
    UNARY("stablehlo.log_plus_one", OP_LOG1P),
    UNARY("stablehlo.sqrt", OP_SQRT),
    UNARY("stablehlo.rsqrt", OP_RSQRT),
    UNARY("stablehlo.cbrt", OP_CBRT),
    UNARY("stablehlo.tanh", OP_TANH),
    UNARY("stablehlo.logistic", OP_SIGMOID),
    UNARY("stablehlo.sine", OP_SIN),
    UNARY("stablehlo.cosine", OP_COS),
    UNARY("stablehlo.tan", OP_TAN),
    UNARY("stablehlo.floor", OP_FLOOR),
    UNARY("stablehlo.ceil", OP_CEIL),
    UNARY("stablehlo.round_nearest_even", OP_ROUND),
    UNARY("stablehlo.popcnt", OP_POPCOUNT),
    UNARY("stablehlo.count_leading_zeros", OP_CLZ),
    UNARY("stablehlo.not", OP_NOT),
    UNARY("chlo.erf", OP_ERF),
    UNARY("chlo.tan", OP_TAN),
    UNARY("stablehlo.custom_call @mhlo.erf", OP_ERF),
    UNARY("stablehlo.custom_call @mhlo.tan", OP_TAN),
    {"stablehlo.add", convert_sum, 2, 1, 0, ELEMENTWISE, OP_ADD},
    {"stablehlo.subtract", convert_sum, 2, 1, 0, ELEMENTWISE, OP_SUB},
    BINARY("stablehlo.multiply", OP_MUL),
    BINARY("stablehlo.divide", OP_DIV),
    BINARY("stablehlo.remainder", OP_REM),
    BINARY("stablehlo.power", OP_POW),
    BINARY("stablehlo.atan2", OP_ATAN2),
    BINARY("stablehlo.maximum", OP_MAX),
    BINARY("stablehlo.minimum", OP_MIN),
    BINARY("stablehlo.and", OP_AND),
    BINARY("stablehlo.or", OP_OR),
    BINARY("stablehlo.xor", OP_XOR),
    BINARY("stablehlo.shift_left", OP_SHIFT_LEFT),
    BINARY("stablehlo.shift_right_logical", OP_SHIFT_RIGHT),
    BINARY("stablehlo.shift_right_arithmetic", OP_SHIFT_RIGHT_SIGNED),
    {"stablehlo.fma", convert_fma, 3, 1, 0, ELEMENTWISE},
    {"stablehlo.convert", convert_cast, 1, 1, 0, ELEMENTWISE},
    {"stablehlo.real", convert_cast, 1, 1, 0, ELEMENTWISE},
    {"stablehlo.imag", convert_imaginary_part, 1, 1, 0, ELEMENTWISE},
    {"stablehlo.select", convert_select, 3, 1, 0, ELEMENTWISE},
    {"stablehlo.clamp", convert_clamp, 3, 1, 0, ELEMENTWISE},
    {"stablehlo.compare", convert_compare, 2, 1, 0, ELEMENTWISE},
    {"stablehlo.reduce_precision", convert_reduce_precision, 1, 1, 0, ELEMENTWISE},
    {"stablehlo.bitcast_convert", convert_bitcast, 1, 1, 0, ANY_SHAPE},
    {"chlo.square", convert_square, 1, 1, 0, ELEMENTWISE},
    {"chlo.mulhi", convert_high_product, 2, 1, 0, ELEMENTWISE},
    {NULL},
};
