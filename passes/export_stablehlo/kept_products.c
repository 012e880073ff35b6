// On a GPU, XLA splits the sum of a small matrix product, so that its parts fill the device. It
// then adds the parts up anew in each user. A product that waits for the backward pass would so
// wait as four or more parts, each of its own size. Behind a barrier it is added up once.
#include "lib/cost/tuning.h"
#include "passes/export_stablehlo/exporter.h"

static int products_before(GHashTable *counts, Op op) {
  return GPOINTER_TO_INT(g_hash_table_lookup(counts, op.ptr));
}

// Whether the product has several users, of which one is distant.
static bool is_kept(GHashTable *counts, Op product) {
  Value value = result(product, 0);
  while (op_has(only_user(value), TRAIT_REARRANGES))
    value = result(only_user(value), 0);
  if (only_user(value).ptr)
    return false;
  FOR_EACH_USE(use, value) {
    if (products_before(counts, use_owner(use)) - products_before(counts, product) > NEAR_PRODUCTS)
      return true;
  }
  return false;
}

void finish_kept_products(Program *program, MlirBlock block) {
  g_autoptr(GHashTable) counts = g_hash_table_new(NULL, NULL);
  int count = 0;
  FOR_EACH_OP(op, block) {
    g_hash_table_insert(counts, op.ptr, GINT_TO_POINTER(count));
    count += op_kind(op) == OP_EINSUM;
  }
  FOR_EACH_OP(op, block) {
    if (op_kind(op) != OP_EINSUM || !is_kept(counts, op))
      continue;
    Value value = result(op, 0);
    Shape shape = shape_of(program, value);
    if (shape_elements(&shape) > SPLIT_PRODUCT_ELEMENTS)
      continue;
    Builder b = builder_after(program, op);
    route_uses_through(build_forwarding(&b, OP_BARRIER, &value, 1, NO_ATTRS, 0), 0);
  }
}
