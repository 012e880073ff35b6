#include "lib/ir/interfaces.h"

// Filled once by register_ops, and never changed.
static const OpInfo *by_kind[OP_KIND_COUNT] = {&(const OpInfo){OP_UNKNOWN, TRAIT_PINNED}};
static GHashTable *by_name;

const char *kind_name(OpKind kind) {
  static const char *const names[OP_KIND_COUNT] = {
      "",
#define OP_KIND(kind, name) [kind] = (name),
#include "lib/ir/kinds.inc"
  };
  return names[kind];
}

void register_ops(const OpInfo *const *families) {
  by_name = g_hash_table_new(g_str_hash, g_str_equal);
  for (; *families; families++) {
    for (const OpInfo *info = *families; info->kind != OP_UNKNOWN; info++) {
      by_kind[info->kind] = info;
      if (!g_hash_table_insert(by_name, (char *)kind_name(info->kind), (OpInfo *)info))
        g_error("%s has two rows in lib/ops/families", kind_name(info->kind));
    }
  }
  for (OpKind kind = 0; kind < OP_KIND_COUNT; kind++)
    if (!by_kind[kind])
      g_error("%s has no row in lib/ops/families", kind_name(kind));
}

const OpInfo *kind_info(OpKind kind) {
  return by_kind[kind];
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
    const OpInfo *info = g_hash_table_lookup(by_name, op_name(op));
    recent[slot].id = id;
    recent[slot].kind = info ? info->kind : OP_UNKNOWN;
  }
  return recent[slot].kind;
}
