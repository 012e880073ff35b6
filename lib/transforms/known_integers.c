#include "lib/transforms/known_integers.h"

#include "lib/ops/elementwise.h"

// Bounds on the effort for one tensor.
enum { MOST_KNOWN_ELEMENTS = 1 << 20, MOST_KNOWN_OPS = 64 };

typedef struct {
  Program *program;
  GHashTable *known; // an array for each value
  int budget;
} IntegerEvaluator;

static bool holds(const char *predicate, double x, double y) {
  if (x == y)
    return predicate[0] == 'e' || (predicate[0] != 'n' && predicate[1] == 'e');
  return predicate[0] == 'n' || predicate[0] == (x < y ? 'l' : 'g');
}

// NaN for an op that is not computed here. An integer result has yet to be truncated.
static double apply(OpKind kind, const char *predicate, const double *x) {
  switch (kind) {
  case OP_BROADCAST:
  case OP_RESHAPE:
  case OP_CAST:
    return x[0];
  case OP_NEG:
    return -x[0];
  case OP_ABS:
    return fabs(x[0]);
  case OP_FLOOR:
    return floor(x[0]);
  case OP_SIGN:
    return (x[0] > 0) - (x[0] < 0);
  case OP_ADD:
    return x[0] + x[1];
  case OP_SUB:
    return x[0] - x[1];
  case OP_MUL:
    return x[0] * x[1];
  case OP_DIV:
    return x[1] != 0 ? x[0] / x[1] : NAN;
  case OP_REM:
    return fmod(x[0], x[1]);
  case OP_MIN:
    return MIN(x[0], x[1]);
  case OP_MAX:
    return MAX(x[0], x[1]);
  case OP_AND:
    return (double)((int64_t)x[0] & (int64_t)x[1]);
  case OP_OR:
    return (double)((int64_t)x[0] | (int64_t)x[1]);
  case OP_XOR:
    return (double)((int64_t)x[0] ^ (int64_t)x[1]);
  case OP_COMPARE:
    return holds(predicate, x[0], x[1]);
  case OP_WHERE:
    return x[0] != 0 ? x[1] : x[2];
  default:
    return NAN;
  }
}

// Makes a number one of the type. False if that takes more than rounding, or it needs 32 bits.
static bool round_into(DType type, double *number) {
  if (type == SHARDC_I1)
    return *number == 0 || *number == 1;
  if (dtype_is_float(type)) {
    *number = as_computed(type, *number);
    return (type == SHARDC_F32 || type == SHARDC_F64) && fabs(*number) < 0x1p31;
  }
  *number = trunc(*number);
  double bound = ldexp(1, MIN(dtype_bits(type) - dtype_is_signed(type), 31));
  return *number < bound && *number >= (dtype_is_signed(type) ? -bound : 0);
}

// Which element of `source` a broadcast to `shape` puts at position `at`.
static int64_t broadcast_origin(const Shape *source, const Shape *shape, int64_t at) {
  int64_t origin = 0, stride = 1;
  for (int from = source->rank - 1, to = shape->rank - 1; from >= 0; from--, to--) {
    origin += at % shape->dims[to] % source->dims[from] * stride;
    stride *= source->dims[from];
    at /= shape->dims[to];
  }
  return origin;
}

// The elements, as doubles.
static GArray *evaluate(IntegerEvaluator *e, Value value) {
  GArray *known = g_hash_table_lookup(e->known, value.ptr);
  if (known)
    return known;
  Op op = defining_op(value);
  OpKind kind = op_kind(op);
  Shape shape = shape_of(e->program, value);
  Size count = shape_elements(&shape);
  bool is_source = kind == OP_CONSTANT || kind == OP_IOTA;
  if (size_symbols(count) || count > MOST_KNOWN_ELEMENTS || --e->budget < 0 ||
      (!is_source && isnan(apply(kind, "eq", (double[]){1, 1, 1}))) ||
      (kind == OP_IOTA && shape.dims[attr_dim(op, shape.rank)] != count))
    return NULL;
  const GArray *operands[3];
  Shape shapes[3];
  int arity = operand_count(op);
  for (int i = 0; i < arity; i++) {
    if (!(operands[i] = evaluate(e, operand(op, i))))
      return NULL;
    shapes[i] = shape_of(e->program, operand(op, i));
  }
  known = g_array_set_size(NEW_ARRAY(double), (guint)count);
  g_hash_table_insert(e->known, (void *)value.ptr, known);
  const char *predicate = attr_string(op, "predicate");
  MlirAttribute dense = attr(op, "value");
  for (int64_t at = 0; at < count; at++) {
    double x[3] = {0};
    for (int i = 0; i < arity; i++)
      x[i] =
          g_array_index(operands[i], double,
                        operands[i]->len == count ? at : broadcast_origin(&shapes[i], &shape, at));
    double number = kind == OP_IOTA       ? (double)at
                    : kind == OP_CONSTANT ? constant_float(dense, at)
                                          : apply(kind, predicate, x);
    if (!round_into(shape.type, &number))
      return NULL;
    g_array_index(known, double, at) = number;
  }
  return known;
}

GArray *known_integers(Program *program, Value integers) {
  g_autoptr(GHashTable) known =
      g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_array_unref);
  GArray *elements = evaluate(&(IntegerEvaluator){program, known, MOST_KNOWN_OPS}, integers);
  if (!elements)
    return NULL;
  GArray *exact = g_array_set_size(NEW_ARRAY(int64_t), elements->len);
  for (guint at = 0; at < elements->len; at++)
    g_array_index(exact, int64_t, at) = (int64_t)g_array_index(elements, double, at);
  return exact;
}
