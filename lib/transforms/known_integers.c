#include "lib/transforms/known_integers.h"

#include "lib/ops/build.h"

// Bounds on the effort for one tensor.
enum { MOST_KNOWN_ELEMENTS = 1 << 20, MOST_KNOWN_OPS = 64 };

typedef struct {
  Program *program;
  GHashTable *known; // an array for each value
  int budget;
} IntegerEvaluator;

static bool holds(const char *predicate, int64_t x, int64_t y) {
  if (x == y)
    return predicate[0] == 'e' || (predicate[0] != 'n' && predicate[1] == 'e');
  return predicate[0] == 'n' || predicate[0] == (x < y ? 'l' : 'g');
}

// Stands for a result that is not computed here. No type's check lets it pass.
#define NOT_KNOWN INT64_MAX

static int64_t apply(OpKind kind, const char *predicate, const int64_t *x) {
  switch (kind) {
  case OP_BROADCAST:
  case OP_RESHAPE:
  case OP_CAST:
    return x[0];
  case OP_NEG:
    return -x[0];
  case OP_ABS:
    return ABS(x[0]);
  case OP_SIGN:
    return (x[0] > 0) - (x[0] < 0);
  case OP_ADD:
    return x[0] + x[1];
  case OP_SUB:
    return x[0] - x[1];
  case OP_MUL:
    return x[0] * x[1];
  case OP_DIV:
    return x[1] ? x[0] / x[1] : NOT_KNOWN;
  case OP_REM:
    return x[1] ? x[0] % x[1] : NOT_KNOWN;
  case OP_MIN:
    return MIN(x[0], x[1]);
  case OP_MAX:
    return MAX(x[0], x[1]);
  case OP_AND:
    return x[0] & x[1];
  case OP_OR:
    return x[0] | x[1];
  case OP_XOR:
    return x[0] ^ x[1];
  case OP_COMPARE:
    return holds(predicate, x[0], x[1]);
  case OP_WHERE:
    return x[0] ? x[1] : x[2];
  default:
    return NOT_KNOWN;
  }
}

static bool fits(DType type, int64_t number) {
  int bits = type == SHARDC_I1 ? 1 : MIN(dtype_bits(type) - dtype_is_signed(type), 31);
  int64_t bound = INT64_C(1) << bits;
  return number < bound && number >= (dtype_is_signed(type) ? -bound : 0);
}

static GArray *evaluate(IntegerEvaluator *e, Value value) {
  GArray *known = g_hash_table_lookup(e->known, value.ptr);
  if (known)
    return known;
  Op op = defining_op(value);
  OpKind kind = op_kind(op);
  Shape shape = shape_of(e->program, value);
  Size count = shape_elements(&shape);
  bool is_source = kind == OP_CONSTANT || kind == OP_IOTA;
  if (dtype_is_float(shape.type) || size_symbols(count) || count > MOST_KNOWN_ELEMENTS ||
      --e->budget < 0 || (!is_source && apply(kind, "eq", (int64_t[]){1, 1, 1}) == NOT_KNOWN) ||
      (kind == OP_IOTA && shape.dims[attr_dim(op, shape.rank)] != count))
    return NULL;
  const GArray *operands[3];
  int arity = operand_count(op);
  for (int i = 0; i < arity; i++)
    if (!(operands[i] = evaluate(e, operand(op, i))) ||
        (operands[i]->len != 1 && operands[i]->len != count))
      return NULL;
  known = g_array_set_size(NEW_ARRAY(int64_t), (guint)count);
  g_hash_table_insert(e->known, (void *)value.ptr, known);
  const char *predicate = attr_string(op, "predicate");
  MlirAttribute dense = attr(op, "value");
  for (int64_t at = 0; at < count; at++) {
    int64_t x[3] = {0};
    for (int i = 0; i < arity; i++)
      x[i] = g_array_index(operands[i], int64_t, operands[i]->len == 1 ? 0 : at);
    int64_t number = kind == OP_IOTA       ? at
                     : kind == OP_CONSTANT ? constant_integer(dense, at)
                                           : apply(kind, predicate, x);
    if (!fits(shape.type, number))
      return NULL;
    g_array_index(known, int64_t, at) = number;
  }
  return known;
}

GArray *known_integers(Program *program, Value integers) {
  g_autoptr(GHashTable) known =
      g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_array_unref);
  GArray *elements = evaluate(&(IntegerEvaluator){program, known, MOST_KNOWN_OPS}, integers);
  return elements ? g_array_ref(elements) : NULL;
}
