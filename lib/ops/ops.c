#include "lib/ops/families.h"

static const OpInfo *const families[] = {
    structure_ops, source_ops,  elementwise_ops, einsum_ops, reduction_ops,
    movement_ops,  lookup_ops,  softmax_ops,     norm_ops,   loss_ops,
    attention_ops, reshard_ops, lowering_ops,
};

typedef struct {
  const OpInfo *by_kind[OP_KIND_COUNT];
  GHashTable *by_name;
} Index;

// Built once from the constant tables, and never changed.
static const Index *op_index(void) {
  static const OpInfo unknown = {OP_UNKNOWN, "", TRAIT_PINNED};
  static Index index;
  static gsize is_built;
  if (g_once_init_enter(&is_built)) {
    index.by_name = g_hash_table_new(g_str_hash, g_str_equal);
    index.by_kind[OP_UNKNOWN] = &unknown;
    for (size_t i = 0; i < G_N_ELEMENTS(families); i++) {
      for (const OpInfo *info = families[i]; info->name; info++) {
        index.by_kind[info->kind] = info;
        g_hash_table_insert(index.by_name, (char *)info->name, (OpInfo *)info);
      }
    }
    g_once_init_leave(&is_built, 1);
  }
  return &index;
}

const OpInfo *kind_info(OpKind kind) {
  return op_index()->by_kind[kind];
}

OpKind op_kind(Op op) {
  // Passes ask this all the time. A registered op's type ID is the same in every context.
  static _Thread_local struct {
    const void *id;
    OpKind kind;
  } recent[1024];
  const void *id = op.ptr ? mlirOperationGetTypeID(op).ptr : NULL;
  if (!id)
    return OP_UNKNOWN;
  size_t slot = (uintptr_t)id * UINT64_C(0x9E3779B97F4A7C15) >> 54;
  if (recent[slot].id != id) {
    const OpInfo *info = g_hash_table_lookup(op_index()->by_name, op_name(op));
    recent[slot].id = id;
    recent[slot].kind = info ? info->kind : OP_UNKNOWN;
  }
  return recent[slot].kind;
}
