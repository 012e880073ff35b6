#include "passes/recognize/sharded_dims.h"

#include "lib/ir/regions.h"
#include "lib/sharding/layouts.h"
#include "lib/sharding/rule.h"
#include "lib/sharding/values.h"

// The dimensions of one op that have the same key are sharded together.
typedef struct {
  Value value;
  int dim;
  int64_t key;
} TiedDim;

// The key of all dimensions that the op relates in a way that its rule does not state.
enum { UNRELATED = -1 };

static unsigned sharded_dims_of(GHashTable *table, Value value) {
  return GPOINTER_TO_UINT(g_hash_table_lookup(table, value.ptr));
}

// Whether any of them is new.
static bool add_sharded_dims(GHashTable *table, Value value, unsigned dims) {
  unsigned known = sharded_dims_of(table, value);
  g_hash_table_insert(table, (void *)value.ptr, GUINT_TO_POINTER(known | dims));
  return dims & ~known;
}

static void add_annotation(GHashTable *table, Value value, const Annotation *annotation) {
  for (int dim = 0; annotation && dim < annotation->layout->rank; dim++)
    add_sharded_dims(table, value, (unsigned)!dim_is_whole(annotation->layout->dims[dim]) << dim);
}

static void tie(GArray *ties, Value value, int dim, int64_t key) {
  g_array_append_val(ties, ((TiedDim){value, dim, key}));
}

static bool has_factor(const Rule *rule, int tensor, int factor) {
  SlotRange slots = tensor_slots(rule, tensor);
  while (slots.begin < slots.end && slots.begin->factor != factor)
    slots.begin++;
  return slots.begin < slots.end;
}

static void tie_by_rule(GArray *ties, Op op, const Rule *rule) {
  // A lookup's rule does not tie the dimension that it reads to those of its indices.
  bool looks_up = op_kind(op) == OP_GATHER || op_kind(op) == OP_SCATTER;
  int looked_up = op_kind(op) == OP_GATHER ? rule->operands : 1;
  for (const Slot *slot = rule->slots; slot < rule->slots + rule->slot_count; slot++) {
    bool is_stated =
        slot->factor != WHOLE && (!looks_up || (has_factor(rule, 0, slot->factor) &&
                                                has_factor(rule, looked_up, slot->factor)));
    if (slot->size != 1)
      tie(ties, tensor_of(op, slot->tensor), slot->dim, is_stated ? slot->factor : UNRELATED);
  }
  EACH_WINDOW (slot, rule)
    tie(ties, tensor_of(op, slot->tensor), slot->dim, slot->factor);
}

static void tie_by_size(Program *program, GArray *ties, Value value) {
  Shape shape = shape_of(program, value);
  for (int dim = 0; dim < shape.rank; dim++)
    tie(ties, value, dim, size_constant(shape.dims[dim]) * MAX_RANK + dim);
}

// An op without a rule passes values on as they are, perhaps through its regions.
static GArray *tied_dims(Program *program, Op op) {
  GArray *ties = g_array_new(false, false, sizeof(TiedDim));
  const Rule *rule = region_count(op) ? NULL : op_rule(program, op);
  if (rule) {
    tie_by_rule(ties, op, rule);
    return ties;
  }
  for (int i = 0; result_count(op) && i < operand_count(op) + result_count(op); i++)
    tie_by_size(program, ties, tensor_of(op, i));
  for (int region = 0; region < region_count(op); region++) {
    for (int i = 0; i < argument_count(op_block(op, region)); i++)
      tie_by_size(program, ties, block_argument(op_block(op, region), i));
    for (int i = 0; i < operand_count(region_yield(op, region)); i++)
      tie_by_size(program, ties, operand(region_yield(op, region), i));
  }
  return ties;
}

// Whether any dimension is newly sharded.
static bool spread(GHashTable *table, const GArray *ties) {
  g_autoptr(GHashTable) keys = g_hash_table_new(g_int64_hash, g_int64_equal);
  TiedDim *tied = (TiedDim *)ties->data;
  for (guint i = 0; i < ties->len; i++)
    if (sharded_dims_of(table, tied[i].value) >> tied[i].dim & 1)
      g_hash_table_add(keys, &tied[i].key);
  bool changed = false;
  for (guint i = 0; i < ties->len; i++)
    if (g_hash_table_contains(keys, &tied[i].key))
      changed |= add_sharded_dims(table, tied[i].value, 1U << tied[i].dim);
  return changed;
}

static GHashTable *find_sharded_dims(Program *program, Op function) {
  GHashTable *table = g_hash_table_new(NULL, NULL);
  for (Side side = SIDE_ARGUMENT; side <= SIDE_RESULT; side++)
    for (int i = 0; i < port_count(function, side); i++)
      add_annotation(table, port_value(function, side, i),
                     port_annotation(program, function, side, i));
  g_autoptr(GPtrArray) ops = g_ptr_array_new_with_free_func((GDestroyNotify)g_array_unref);
  FOR_EACH_NESTED_OP(op, function) {
    if (op.ptr == function.ptr)
      continue;
    for (int i = 0; i < result_count(op); i++)
      add_annotation(table, result(op, i), value_annotation(program, result(op, i)));
    g_ptr_array_add(ops, tied_dims(program, op));
  }
  for (bool changed = true; changed;) {
    changed = false;
    for (guint i = 0; i < 2 * ops->len; i++) // Forward, and then backward.
      changed |= spread(table, ops->pdata[MIN(i, 2 * ops->len - 1 - i)]);
  }
  return table;
}

bool may_be_sharded(Program *program, ShardedDims *known, Value value, int dim) {
  if (known->shards_any)
    return true;
  if (!known->table)
    known->table = find_sharded_dims(program, known->function);
  return sharded_dims_of(known->table, value) >> dim & 1;
}

void inherit_sharded_dims(ShardedDims *known, Value replacement, Value value) {
  if (!known->table)
    return;
  add_sharded_dims(known->table, replacement, sharded_dims_of(known->table, value));
  g_hash_table_remove(known->table, value.ptr); // A new value may get its address.
}
