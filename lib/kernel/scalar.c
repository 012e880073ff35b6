#include "lib/kernel/scalar.h"

#include <string.h>

int type_bits(ScalarType type) {
  static const int bits[] = {1, 8, 16, 32, 64, 16, 32, 64};
  return bits[type];
}

static guint node_hash(gconstpointer key) {
  Scalar node = key;
  guint hash = g_int64_hash(&node->detail) * 61 + node->opcode * 8 + node->type;
  for (int i = 0; i < 3 && node->args[i]; i++)
    hash = hash * 1000003 + (guint)node->args[i]->id;
  return hash;
}

static gboolean node_equal(gconstpointer a, gconstpointer b) {
  return memcmp(a, b, offsetof(ScalarNode, id)) == 0;
}

GHashTable *node_set_new(void) {
  return g_hash_table_new(node_hash, node_equal);
}

Scalar make_node(Body *body, ScalarNode node) {
  for (int i = 0; i < 3; i++) {
    Scalar arg = node.args[i];
    if (!arg)
      continue;
    body->malformed |= node.nest && arg->nest && node.nest != arg->nest;
    node.nest = MAX(node.nest, arg->nest);
    node.level = MAX(node.level, arg->level);
    node.stage = MAX(node.stage, arg->stage);
  }
  if (node.opcode == S_REDUCE) {
    body->malformed |= node.nest && node.nest != node.over;
    node.nest = ITEM_NEST;
    node.level = LEVEL_ITEM;
    node.stage++;
  }
  ScalarNode *known = g_hash_table_lookup(body->unique, &node);
  if (known)
    return known;
  node.id = (int)body->nodes->len;
  known = g_memdup2(&node, sizeof node);
  g_ptr_array_add(body->nodes, known);
  g_hash_table_add(body->unique, known);
  return known;
}

Scalar integer(Body *body, ScalarType type, int64_t value) {
  int spare = 64 - type_bits(type);
  return make_node(body, (ScalarNode){.detail = (int64_t)((uint64_t)value << spare) >> spare,
                                      .opcode = S_CONSTANT,
                                      .type = type});
}

Scalar real(Body *body, ScalarType type, double value) {
  ScalarNode node = {.opcode = S_CONSTANT, .type = type};
  memcpy(&node.detail, &value, sizeof value);
  return make_node(body, node);
}

Scalar constant_like(Body *body, Scalar x, double value) {
  return type_is_float(x->type) ? real(body, x->type, value)
                                : integer(body, x->type, (int64_t)value);
}

double real_value(Scalar constant) {
  double value;
  memcpy(&value, &constant->detail, sizeof value);
  return value;
}

Scalar unary(Body *body, Opcode opcode, Scalar x) {
  return make_node(body, (ScalarNode){{x}, .opcode = opcode, .type = x->type});
}

static bool is_integer(Scalar x, int64_t value) {
  return x->opcode == S_CONSTANT && x->detail == value;
}

// Index arithmetic is built without regard for ones and zeros. Returns NULL if nothing folds.
static Scalar fold_index(Body *body, Opcode opcode, Scalar x, Scalar y) {
  bool known = x->opcode == S_CONSTANT && y->opcode == S_CONSTANT;
  uint64_t a = (uint64_t)x->detail, b = (uint64_t)y->detail;
  switch (opcode) {
  case S_ADD:
    if (known)
      return integer(body, I64, (int64_t)(a + b));
    return is_integer(x, 0) ? y : is_integer(y, 0) ? x : NULL;
  case S_SUB:
    return known ? integer(body, I64, (int64_t)(a - b)) : is_integer(y, 0) ? x : NULL;
  case S_MUL:
    if (known)
      return integer(body, I64, (int64_t)(a * b));
    if (is_integer(x, 0) || is_integer(y, 1))
      return x;
    return is_integer(y, 0) || is_integer(x, 1) ? y : NULL;
  case S_UDIV:
    return known && b ? integer(body, I64, (int64_t)(a / b)) : is_integer(y, 1) ? x : NULL;
  case S_UMAX:
    return known ? (a > b ? x : y) : NULL;
  default:
    return NULL;
  }
}

Scalar binary(Body *body, Opcode opcode, Scalar x, Scalar y) {
  Scalar folded = x->type == I64 ? fold_index(body, opcode, x, y) : NULL;
  return folded ? folded : make_node(body, (ScalarNode){{x, y}, .opcode = opcode, .type = x->type});
}

Scalar binary_with(Body *body, Opcode opcode, Scalar x, double y) {
  return binary(body, opcode, x, constant_like(body, x, y));
}

Scalar muladd(Body *body, Scalar x, Scalar y, Scalar z) {
  return make_node(body, (ScalarNode){{x, y, z}, .opcode = S_MULADD, .type = x->type});
}

Scalar compare(Body *body, Predicate predicate, Scalar x, Scalar y) {
  return make_node(body, (ScalarNode){{x, y}, predicate, S_COMPARE, I1});
}

Scalar compare_with(Body *body, Predicate predicate, Scalar x, double y) {
  return compare(body, predicate, x, constant_like(body, x, y));
}

Scalar choose(Body *body, Scalar condition, Scalar x, Scalar y) {
  if (!condition || x == y)
    return x;
  return make_node(body, (ScalarNode){{condition, x, y}, .opcode = S_SELECT, .type = x->type});
}

Scalar both(Body *body, Scalar guard, Scalar condition) {
  if (!guard || !condition)
    return guard ? guard : condition;
  return binary(body, S_AND, guard, condition);
}

Scalar convert(Body *body, Opcode opcode, ScalarType type, Scalar x) {
  if (x->type == type)
    return x;
  bool undoes = (opcode == S_TRUNCATE && x->opcode == S_EXTEND) ||
                (opcode == S_BITCAST && x->opcode == S_BITCAST);
  if (undoes && x->args[0]->type == type)
    return x->args[0];
  return make_node(body, (ScalarNode){{x}, .opcode = opcode, .type = type});
}

Scalar resize(Body *body, ScalarType type, Scalar x, bool is_signed) {
  Opcode widen = is_signed || type_is_float(type) ? S_EXTEND : S_ZERO_EXTEND;
  return convert(body, type < x->type ? S_TRUNCATE : widen, type, x);
}

int size_count(const Body *body) {
  return (int)body->parts->len * FIELDS;
}

int count_slot(const Body *body, const Part *part) {
  guint index = 0;
  g_ptr_array_find(body->parts, part, &index);
  return (int)index * FIELDS + FIELD_COUNT;
}

static Scalar part_field(Body *body, const Part *part, int field) {
  part = part_intern(body->program, part->size, &part->axes);
  guint index;
  if (!g_ptr_array_find(body->parts, part, &index)) {
    index = body->parts->len;
    g_ptr_array_add(body->parts, (gpointer)part);
  }
  return make_node(body,
                   (ScalarNode){.detail = index * FIELDS + field, .opcode = S_SIZE, .type = I64});
}

Scalar part_start(Body *body, const Part *part) {
  return axes_ranks(&part->axes) > 1 ? part_field(body, part, FIELD_START) : integer(body, I64, 0);
}

Scalar part_count(Body *body, const Part *part) {
  return part_field(body, part, FIELD_COUNT);
}

Scalar extent_value(Body *body, Extent extent) {
  Scalar value = integer(body, I64, extent->constant);
  const Part *parts[MAX_EXTENT_PARTS];
  for (int i = 0, count = extent_parts(body->program, extent, parts); i < count; i++)
    value = binary(body, S_MUL, part_count(body, parts[i]), value);
  return value;
}

Scalar whole_size(Body *body, const DimSharding *sharding) {
  Size size = 1;
  for (int i = 0; i < sharding->count; i++)
    size = size_multiply(size, sharding->parts[i].size);
  return extent_value(body, size_extent(body->program, size));
}
