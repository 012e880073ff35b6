#include "lib/ir/rebuild.h"

Op build_copy(Builder *b, Op model, const Shape *shapes) {
  Op op = mlirOperationClone(model);
  for (int i = 0; shapes && i < result_count(op); i++)
    mlirValueSetType(result(op, i), shape_type(b->program, &shapes[i]));
  set_attr(op, "sharding", (MlirAttribute){NULL});
  mlirBlockInsertOwnedOperationBefore(b->block, b->before, op);
  return op;
}

Op rebuild_op(Builder *b, Op model, const Value *operands, int count, const Shape *shapes) {
  Op op = build_copy(b, model, shapes);
  mlirOperationSetOperands(op, count, operands);
  return op;
}

Value build_constraint(Builder *b, Value x, MlirAttribute sharding) {
  return build(b, OP_CONSTRAINT, VALUES(x), shape_of(b->program, x),
               ATTRS({"sharding", mlirArrayAttrGet(b->program->context, 1, &sharding)}));
}
