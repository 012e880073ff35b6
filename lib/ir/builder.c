#include "lib/ir/builder.h"

Builder builder_before(Program *program, Op op) {
  return (Builder){program, parent_block(op), op, op_location(op)};
}

Builder builder_after(Program *program, Op op) {
  return (Builder){program, parent_block(op), op_next(op), op_location(op)};
}

static Op insert(Builder *b, Op op) {
  mlirBlockInsertOwnedOperationBefore(b->block, b->before, op);
  return op;
}

Op build_named(Builder *b, const char *name, const Value *operands, int operand_count,
               const MlirType *types, int type_count, const Attr *attrs, int attr_count,
               int regions) {
  MlirOperationState state = mlirOperationStateGet(ref(name), b->location);
  if (operand_count)
    mlirOperationStateAddOperands(&state, operand_count, operands);
  if (type_count)
    mlirOperationStateAddResults(&state, type_count, types);
  for (int i = 0; i < attr_count; i++) {
    if (!attrs[i].value.ptr)
      continue;
    MlirNamedAttribute named = mlirNamedAttributeGet(
        mlirIdentifierGet(b->program->context, ref(attrs[i].name)), attrs[i].value);
    mlirOperationStateAddAttributes(&state, 1, &named);
  }
  for (int i = 0; i < regions; i++) {
    MlirRegion region = mlirRegionCreate();
    mlirOperationStateAddOwnedRegions(&state, 1, &region);
  }
  return insert(b, mlirOperationCreate(&state));
}

static MlirWalkResult remap_operands(Op op, void *mapping) {
  for (int i = 0; i < operand_count(op); i++) {
    const void *replacement = g_hash_table_lookup(mapping, operand(op, i).ptr);
    if (replacement)
      mlirOperationSetOperand(op, i, (Value){replacement});
  }
  return MlirWalkResultAdvance;
}

Op build_clone(Builder *b, Op op, GHashTable *mapping) {
  Op copy = insert(b, mlirOperationClone(op));
  mlirOperationWalk(copy, remap_operands, mapping, MlirWalkPreOrder);
  for (int i = 0; i < result_count(op); i++)
    g_hash_table_insert(mapping, (void *)result(op, i).ptr, (void *)result(copy, i).ptr);
  return copy;
}
