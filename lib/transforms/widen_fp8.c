#include "lib/transforms/widen_fp8.h"

#include "lib/ir/interfaces.h"
#include "lib/ops/build.h"

static bool only_moves(Op op) {
  switch (op_kind(op)) {
  case OP_UNKNOWN:
  case OP_CALL:
  case OP_RETURN:
  case OP_YIELD:
  case OP_BARRIER:
  case OP_WAIT:
  case OP_CUSTOM:
  case OP_GRADIENT:
  case OP_CONSTANT:
  case OP_CAST:
  case OP_BITCAST:
  case OP_WHERE:
  case OP_CONCATENATE:
  case OP_PAD:
    return true;
  case OP_SCATTER:
    return attr_is(op, "kind", "set");
  default:
    return region_count(op) || (op_has(op, TRAIT_REARRANGES | TRAIT_SELECTS | TRAIT_RESHARDS |
                                               TRAIT_COLLECTIVE | TRAIT_DIRECTS_GRADIENTS) &&
                                !attr_is(op, "out_of_range", "fill"));
  }
}

static bool is_fp8(Value value) {
  MlirType element = mlirShapedTypeGetElementType(type_of(value));
  return mlirTypeIsAFloat(element) && mlirFloatTypeGetWidth(element) == 8;
}

bool computes_in_fp8(Op op) {
  for (int i = 0; i < tensor_count(op); i++)
    if (is_fp8(tensor_of(op, i)))
      return !only_moves(op);
  return false;
}

void widen_fp8(Builder *b, Op op, Value *results) {
  // bf16 holds every 8-bit float exactly, and a matmul adds up its products in f32.
  DType wide = op_kind(op) == OP_EINSUM ? SHARDC_BF16 : SHARDC_F32;
  g_autofree Value *operands = g_new(Value, operand_count(op) + 1);
  g_autofree Shape *shapes = g_new(Shape, result_count(op));
  for (int i = 0; i < operand_count(op); i++)
    operands[i] = is_fp8(operand(op, i)) ? build_cast(b, operand(op, i), wide) : operand(op, i);
  for (int i = 0; i < result_count(op); i++) {
    shapes[i] = result_shape(b, op, i);
    shapes[i].type = is_fp8(result(op, i)) ? SHARDC_F32 : shapes[i].type;
  }
  Op widened = rebuild_op(b, op, operands, operand_count(op), shapes);
  for (int i = 0; i < result_count(op); i++)
    results[i] = build_cast(b, result(widened, i), dtype_of(result(op, i)));
}
