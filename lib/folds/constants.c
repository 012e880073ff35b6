// Constants: splats become scalars, and elementwise ops on scalars are evaluated.
#include "lib/folds/folds.h"
#include "lib/ops/match.h"

#include <math.h>
#include <string.h>

typedef struct {
  DType type;
  double real;     // any type's value
  int64_t integer; // exact for integer types
} Scalar;

// Keeps the bits that `type` has, and extends them as it does.
static int64_t wrapped(DType type, uint64_t bits) {
  int spare = 64 - (type == SHARDC_I1 ? 1 : 8 * dtype_bytes(type));
  return dtype_is_signed(type) ? (int64_t)(bits << spare) >> spare
                               : (int64_t)(bits << spare >> spare);
}

static Scalar first_element(Op constant) {
  Scalar x = {dtype_of(result(constant, 0))};
  if (dtype_is_float(x.type)) {
    x.real = constant_float(attr(constant, "value"), 0);
  } else {
    x.integer = wrapped(x.type, constant_integer(attr(constant, "value"), 0));
    x.real = dtype_is_signed(x.type) ? (double)x.integer : (double)(uint64_t)x.integer;
  }
  return x;
}

bool fold_constant(Builder *b, Op op, Value *results) {
  Shape shape = shape_of(b->program, result(op, 0));
  MlirAttribute dense = attr(op, "value");
  if (!shape.rank || !shape_elements(&shape) || !mlirAttributeIsADenseElements(dense) ||
      !mlirDenseElementsAttrIsSplat(dense))
    return false;
  Shape scalar = {shape.type};
  MlirAttribute element = mlirDenseElementsAttrSplatGet(shape_type(b->program, &scalar),
                                                        mlirDenseElementsAttrGetSplatValue(dense));
  results[0] = build_broadcast(
      b, build(b, OP_CONSTANT, NO_VALUES, scalar, ATTRS({"value", element})), shape);
  return true;
}

static bool evaluate_float(OpKind kind, double x, double y, double *z) {
  static double (*const unary[OP_KIND_COUNT])(double) = {
      [OP_ABS] = fabs,    [OP_EXP] = exp,    [OP_EXPM1] = expm1, [OP_LOG] = log,
      [OP_LOG1P] = log1p, [OP_SQRT] = sqrt,  [OP_CBRT] = cbrt,   [OP_TANH] = tanh,
      [OP_ERF] = erf,     [OP_SIN] = sin,    [OP_COS] = cos,     [OP_CEIL] = ceil,
      [OP_FLOOR] = floor, [OP_ROUND] = rint, [OP_LOG2] = log2,   [OP_LOG10] = log10};
  switch (kind) {
  case OP_NEG:
    *z = -x;
    return true;
  case OP_RSQRT:
    *z = 1 / sqrt(x);
    return true;
  case OP_ADD:
    *z = x + y;
    return true;
  case OP_SUB:
    *z = x - y;
    return true;
  case OP_MUL:
    *z = x * y;
    return true;
  case OP_DIV:
    *z = x / y;
    return true;
  case OP_POW:
    *z = pow(x, y);
    return true;
  case OP_MAX:
    *z = x > y || isnan(x) ? x : y;
    return true;
  case OP_MIN:
    *z = x < y || isnan(x) ? x : y;
    return true;
  default:
    *z = unary[kind] ? unary[kind](x) : 0;
    return unary[kind];
  }
}

static bool is_less(Scalar x, Scalar y) {
  if (dtype_is_float(x.type))
    return x.real < y.real;
  return dtype_is_signed(x.type) ? x.integer < y.integer
                                 : (uint64_t)x.integer < (uint64_t)y.integer;
}

static bool evaluate_integer(OpKind kind, Scalar first, Scalar second, uint64_t *z) {
  uint64_t x = first.integer, y = second.integer;
  switch (kind) {
  case OP_NEG:
    *z = -x;
    return first.type != SHARDC_I1;
  case OP_ADD:
    *z = x + y;
    return first.type != SHARDC_I1;
  case OP_SUB:
    *z = x - y;
    return first.type != SHARDC_I1;
  case OP_MUL:
    *z = x * y;
    return true;
  case OP_NOT:
    *z = ~x;
    return true;
  case OP_AND:
    *z = x & y;
    return true;
  case OP_OR:
    *z = x | y;
    return true;
  case OP_XOR:
    *z = x ^ y;
    return true;
  case OP_MAX:
    *z = is_less(first, second) ? y : x;
    return true;
  case OP_MIN:
    *z = is_less(first, second) ? x : y;
    return true;
  default:
    return false;
  }
}

static bool evaluate_compare(const char *predicate, Scalar x, Scalar y) {
  bool equal = x.real == y.real && x.integer == y.integer;
  if (!strcmp(predicate, "ne"))
    return !equal;
  return (equal && strchr(predicate, 'e')) || (predicate[0] == 'l' && is_less(x, y)) ||
         (predicate[0] == 'g' && is_less(y, x));
}

// Leaves to the kernels the casts that saturate, and those that a double would round twice.
static Value evaluate_cast(Builder *b, Scalar x, DType type) {
  if (type == SHARDC_I1)
    return build_integer(b, type, x.real != 0);
  if (dtype_is_float(type))
    return dtype_is_float(x.type) || fabs(x.real) < 0x1p53 ? build_scalar(b, type, (float)x.real)
                                                           : NO_VALUE;
  if (!dtype_is_float(x.type))
    return build_integer(b, type, wrapped(type, x.integer));
  bool fits = fabs(x.real) < 0x1p53 && wrapped(type, (int64_t)x.real) == (int64_t)x.real &&
              (x.real >= 0 || dtype_is_signed(type));
  return fits ? build_integer(b, type, (int64_t)x.real) : NO_VALUE;
}

bool evaluate_scalars(Builder *b, Op op, Value *results) {
  if (rank_of(result(op, 0)) || operand_count(op) > 2)
    return false;
  Scalar x[2] = {0};
  for (int i = 0; i < operand_count(op); i++) {
    Op constant = plain_producer(operand(op, i), OP_CONSTANT);
    if (!constant.ptr || !mlirAttributeIsADenseElements(attr(constant, "value")))
      return false;
    x[i] = first_element(constant);
  }
  OpKind kind = op_kind(op);
  DType type = dtype_of(result(op, 0));
  double real;
  uint64_t bits;
  if (kind == OP_CAST)
    results[0] = evaluate_cast(b, x[0], type);
  else if (kind == OP_COMPARE)
    results[0] = build_integer(b, type, evaluate_compare(attr_string(op, "predicate"), x[0], x[1]));
  else if (dtype_is_float(type) && evaluate_float(kind, x[0].real, x[1].real, &real))
    results[0] = build_scalar(b, type, (float)real);
  else if (!dtype_is_float(type) && evaluate_integer(kind, x[0], x[1], &bits))
    results[0] = build_integer(b, type, wrapped(type, bits));
  return results[0].ptr;
}
