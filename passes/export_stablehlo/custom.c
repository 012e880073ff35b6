// A custom op becomes the StableHLO op that it holds, on local shapes. Values of the types that
// shardc lacks are taken out of their carriers around it, and at the ports; XLA cancels the pairs.
#include "lib/ir/carrier.h"
#include "lib/ir/dialect.h"
#include "lib/sharding/groups.h"
#include "lib/sharding/layouts.h"
#include "lib/sharding/module.h"
#include "passes/export_stablehlo/exporter.h"

static Value build_typed(Builder *b, const char *name, const Value *operands, int count,
                         MlirType type) {
  return result(build_named(b, name, operands, count, &type, 1, NO_ATTRS, 0), 0);
}

// The type of what `carrier` holds, which has the element type and the rank of `whole`.
static MlirType carried_type(Builder *b, Value carrier, MlirType whole) {
  if (carrying_of(whole) == CARRIED_AS_EMPTY)
    return whole;
  Shape shape = shape_of(b->program, carrier);
  return mlirRankedTensorTypeGet(mlirShapedTypeGetRank(whole), shape.dims,
                                 mlirShapedTypeGetElementType(whole), NO_ATTR);
}

static const char *conversion_name(Carrying carrying) {
  return carrying == CARRIED_AS_BITS ? "stablehlo.bitcast_convert" : "stablehlo.convert";
}

static Value build_unpacked(Builder *b, Value carrier, MlirType whole) {
  Carrying carrying = carrying_of(whole);
  MlirType type = carried_type(b, carrier, whole);
  if (carrying == CARRIED_AS_IS)
    return carrier;
  if (carrying == CARRIED_AS_EMPTY)
    return build_typed(b, "stablehlo.create_token", NO_VALUES, type);
  if (carrying != CARRIED_AS_PAIR)
    return build_typed(b, conversion_name(carrying), VALUES(carrier), type);
  Shape shape = shape_of(b->program, carrier);
  shape.rank--;
  Value parts[2];
  for (int i = 0; i < 2; i++)
    parts[i] = build_reshape(b, build_slice(b, carrier, shape.rank, i, 1), shape);
  return build_typed(b, "stablehlo.complex", parts, 2, type);
}

static Value build_packed(Builder *b, Value x) {
  Carrying carrying = carrying_of(type_of(x));
  MlirType type = carrier_type(type_of(x));
  if (carrying == CARRIED_AS_IS)
    return x;
  if (carrying == CARRIED_AS_EMPTY)
    return build_full(b, (Shape){SHARDC_I1, 1}, 0);
  if (carrying != CARRIED_AS_PAIR)
    return build_typed(b, conversion_name(carrying), VALUES(x), type);
  Shape shape = layout_shape(type_layout(b->program, type, b->location));
  shape.rank--;
  Value parts[2];
  for (int i = 0; i < 2; i++) {
    Value part = build_hlo(b, i ? "stablehlo.imag" : "stablehlo.real", VALUES(x), shape, NO_ATTRS);
    parts[i] = build_reshape(b, part, shape_appended(shape, 1));
  }
  return build_concatenate(b, parts, 2, shape.rank);
}

// They go first in the module, where the exporter has already been. Equal names mean one function,
// since all come from one source module.
static void add_called_functions(Program *program, Op first) {
  MlirBlock body = mlirModuleGetBody(program->module);
  for (Op called = first; op_kind(called) == OP_FUNC; called = op_next(called)) {
    bool is_there = false;
    FOR_EACH_FUNCTION(function, program) {
      is_there |= g_str_equal(function_name(function), function_name(called));
    }
    if (!is_there)
      mlirBlockInsertOwnedOperation(body, 0, mlirOperationClone(called));
  }
}

// Whether a value of the held op has the element type and the rank that its carrier implies.
static bool fits_carrier(Value held, Value carrier) {
  MlirType type = carrier_type(type_of(held));
  return mlirTypeIsARankedTensor(type) && mlirShapedTypeGetRank(type) == rank_of(carrier) &&
         mlirTypeEqual(mlirShapedTypeGetElementType(type),
                       mlirShapedTypeGetElementType(type_of(carrier)));
}

// The op in the text's first block, if it fits `op`; otherwise NO_OP.
static Op find_held_op(MlirModule module, Op op) {
  Op holder = module.ptr ? mlirBlockGetFirstOperation(mlirModuleGetBody(module)) : NO_OP;
  MlirBlock block = holder.ptr && region_count(holder) ? op_block(holder, 0) : (MlirBlock){NULL};
  Op held = block.ptr ? mlirBlockGetFirstOperation(block) : NO_OP;
  bool fits = held.ptr && argument_count(block) == operand_count(op) &&
              result_count(held) == result_count(op);
  for (int i = 0; fits && i < operand_count(op); i++)
    fits = fits_carrier(block_argument(block, i), operand(op, i));
  for (int i = 0; fits && i < result_count(op); i++)
    fits = fits_carrier(result(held, i), result(op, i));
  return fits ? held : NO_OP;
}

static void build_held_op(Builder *b, Op op, Op held, Value *results) {
  g_autoptr(GHashTable) operands = g_hash_table_new(NULL, NULL);
  for (int i = 0; i < operand_count(op); i++) {
    Value argument = block_argument(parent_block(held), i);
    map_value(operands, argument, build_unpacked(b, operand(op, i), type_of(argument)));
  }
  Op copy = build_clone(b, held, operands);
  mlirOperationSetLocation(copy, b->location);
  for (int i = 0; i < result_count(op); i++) {
    mlirValueSetType(result(copy, i), carried_type(b, result(op, i), type_of(result(held, i))));
    results[i] = build_packed(b, result(copy, i));
  }
  add_called_functions(b->program, op_next(parent_op(held)));
}

bool spell_custom(Builder *b, Op op, Value *results) {
  const char *text = attr_string(op, "stablehlo");
  if (!text)
    return error_at(op_location(op), "%s has no form in StableHLO", op_label(op));
  MlirModule module = parse_and_verify(b->program->context, ref(text), ref(op_label(op)));
  Op held = find_held_op(module, op);
  if (held.ptr)
    build_held_op(b, op, held, results);
  if (module.ptr)
    mlirModuleDestroy(module);
  return held.ptr || op_error(op, "has a `stablehlo` that does not fit its operands and results");
}

// ---- Ports

static MlirType carried_at(Op function, Side side, int index) {
  MlirAttribute type = port_attr(function, side, index, CARRIED_ATTRIBUTE);
  return type.ptr && mlirAttributeIsAType(type) ? mlirTypeAttrGetValue(type) : (MlirType){NULL};
}

void unpack_results(Program *program, Op function) {
  Op exit = function_return(function);
  Builder b = builder_before(program, exit);
  for (int i = 0; i < operand_count(exit); i++)
    if (carried_at(function, SIDE_RESULT, i).ptr)
      mlirOperationSetOperand(
          exit, i, build_unpacked(&b, operand(exit, i), carried_at(function, SIDE_RESULT, i)));
}

void pack_arguments(Program *program, Op function) {
  MlirBlock body = op_block(function, 0);
  for (int i = 0; i < argument_count(body); i++) {
    Value argument = block_argument(body, i);
    if (!carried_at(function, SIDE_ARGUMENT, i).ptr)
      continue;
    // A stand-in keeps the argument's users apart from the ops that pack it.
    Builder b = builder_before(program, mlirBlockGetFirstOperation(body));
    Value stand_in = build_typed(&b, "shardc.stand_in", NO_VALUES, type_of(argument));
    replace_uses(argument, stand_in);
    mlirValueSetType(argument, carried_type(&b, argument, carried_at(function, SIDE_ARGUMENT, i)));
    replace_op(defining_op(stand_in), (Value[]){build_packed(&b, argument)});
  }
}

const Layout *carried_port_layout(Program *program, Op function, Side side, int index) {
  const Layout *carrier = port_layout(program, function, side, index);
  MlirType type = carried_at(function, side, index);
  if (!type.ptr || carrying_of(type) != CARRIED_AS_PAIR)
    return carrier;
  Layout layout = *carrier;
  layout.dims[--layout.rank] = NULL;
  return intern_layout(program, &layout);
}
