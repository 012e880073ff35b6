#include "lib/ir/rebuild.h"

Op build_like(Builder *b, Op model, const Value *operands, int count, const Shape *shapes) {
  Op op = mlirOperationClone(model);
  mlirOperationSetOperands(op, count, operands);
  for (int i = 0; i < result_count(op); i++)
    mlirValueSetType(result(op, i), shape_type(b->program, &shapes[i]));
  set_attr(op, "sharding", (MlirAttribute){NULL});
  mlirBlockInsertOwnedOperationBefore(b->block, b->before, op);
  return op;
}

Value build_constraint(Builder *b, Value x, MlirAttribute sharding) {
  return build(b, OP_CONSTRAINT, VALUES(x), shape_of(b->program, x),
               ATTRS({"sharding", mlirArrayAttrGet(b->program->context, 1, &sharding)}));
}
