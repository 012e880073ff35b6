// Takes the tuples out of the source, so that no converter meets one. Each tuple that is passed
// around becomes its leaves, in order:
//
//   func @f(%t: tuple<A, tuple<B, C>>) {             func @f(%a: A, %b: B, %c: C) {
//     %u = get_tuple_element %t[1]             ->      return %b, %c
//     return %u
//
// First every op and block gives leaves, from which new tuple ops put the old values together. Then
// every user takes the leaves from those ops. What is malformed stays, and is refused for its type.
#include "passes/import/importer.h"

static bool is_named(Op op, const char *name) {
  return op.ptr && g_str_equal(op_name(op), name);
}

// Counts down the types nested in `type`. Aliases can make them many more than the text is long.
static bool fits_budget(MlirType type, int *budget) {
  for (intptr_t i = 0; mlirTypeIsATuple(type) && i < mlirTupleTypeGetNumTypes(type); i++)
    if (--*budget < 0 || !fits_budget(mlirTupleTypeGetType(type, i), budget))
      return false;
  return true;
}

static bool is_tuple(MlirType type) {
  enum { MOST_ELEMENTS = 1 << 16 };
  return mlirTypeIsATuple(type) && fits_budget(type, &(int){MOST_ELEMENTS});
}

static void add_leaf_types(MlirType type, GArray *leaves) {
  if (!is_tuple(type))
    g_array_append_val(leaves, type);
  else
    for (intptr_t i = 0; i < mlirTupleTypeGetNumTypes(type); i++)
      add_leaf_types(mlirTupleTypeGetType(type, i), leaves);
}

// A value of `type` from the next of the leaves.
static Value build_from_leaves(Builder *b, MlirType type, const Value **leaves) {
  if (!is_tuple(type))
    return *(*leaves)++;
  int count = (int)mlirTupleTypeGetNumTypes(type);
  g_autofree Value *elements = g_new(Value, count + 1);
  for (int i = 0; i < count; i++)
    elements[i] = build_from_leaves(b, mlirTupleTypeGetType(type, i), leaves);
  return result(build_named(b, "stablehlo.tuple", elements, count, &type, 1, NO_ATTRS, 0), 0);
}

static void split_arguments(Program *program, MlirBlock block) {
  for (int i = argument_count(block); i-- > 0;) {
    Value tuple = block_argument(block, i);
    if (!is_tuple(type_of(tuple)))
      continue;
    Builder b = {program, block, mlirBlockGetFirstOperation(block), mlirValueGetLocation(tuple)};
    g_autoptr(GArray) types = NEW_ARRAY(MlirType);
    add_leaf_types(type_of(tuple), types);
    g_autofree Value *leaves = g_new(Value, types->len + 1);
    for (guint k = 0; k < types->len; k++)
      leaves[k] =
          mlirBlockInsertArgument(block, i + 1 + k, g_array_index(types, MlirType, k), b.location);
    replace_uses(tuple, build_from_leaves(&b, type_of(tuple), &(const Value *){leaves}));
    mlirBlockEraseArgument(block, i);
  }
}

// XLA hands a custom call the leaves of its tuples, so it means the same without them, unless its
// aliases count on their structure.
static bool may_flatten(Op op) {
  static const char *const names[] = {"func.call",
                                      "func.return",
                                      "stablehlo.custom_call",
                                      "stablehlo.composite",
                                      "sdy.named_computation",
                                      "sdy.return",
                                      NULL};
  MlirAttribute aliases = attr(op, "output_operand_aliases");
  return g_strv_contains(names, op_name(op)) &&
         !(aliases.ptr && mlirAttributeIsAArray(aliases) && mlirArrayAttrGetNumElements(aliases));
}

// The C API cannot list the properties of an unregistered op, so they are named here.
static void copy_attributes(Op from, Op to) {
  static const char *const properties[] = {"callee",
                                           "decomposition",
                                           "name",
                                           "in_shardings",
                                           "out_shardings",
                                           "call_target_name",
                                           "has_side_effect",
                                           "backend_config",
                                           "api_version",
                                           "called_computations",
                                           "operand_layouts",
                                           "result_layouts"};
  for (size_t i = 0; i < G_N_ELEMENTS(properties); i++)
    set_attr(to, properties[i], attr(from, properties[i]));
  for (intptr_t i = 0; i < mlirOperationGetNumDiscardableAttributes(from); i++) {
    MlirNamedAttribute named = mlirOperationGetDiscardableAttribute(from, i);
    set_attr(to, mlirIdentifierStr(named.name).data, named.attribute);
  }
}

static void split_results(Program *program, Op op) {
  g_autoptr(GArray) types = NEW_ARRAY(MlirType);
  for (int i = 0; i < result_count(op); i++)
    add_leaf_types(type_of(result(op, i)), types);
  g_autofree Value *values = g_new(Value, tensor_count(op) + types->len);
  Value *operands = values, *results = values + copy_operands(op, operands);
  Value *leaves = results + result_count(op);
  Builder b = builder_before(program, op);
  Op flat = build_named(&b, op_name(op), operands, operand_count(op), (MlirType *)types->data,
                        (int)types->len, NO_ATTRS, region_count(op));
  copy_attributes(op, flat);
  for (int i = 0; i < region_count(op); i++)
    mlirRegionTakeBody(mlirOperationGetRegion(flat, i), mlirOperationGetRegion(op, i));
  copy_results(flat, leaves);
  const Value *next = leaves;
  for (int i = 0; i < result_count(op); i++)
    results[i] = build_from_leaves(&b, type_of(result(op, i)), &next);
  replace_op(op, results);
}

// The op that puts `value` together, if it fits the value's type; otherwise NO_OP.
static Op tuple_op(Value value) {
  Op op = defining_op(value);
  MlirType type = type_of(value);
  bool fits = is_tuple(type) && is_named(op, "stablehlo.tuple") &&
              operand_count(op) == mlirTupleTypeGetNumTypes(type);
  for (int i = 0; fits && i < operand_count(op); i++)
    fits = mlirTypeEqual(type_of(operand(op, i)), mlirTupleTypeGetType(type, i));
  return fits ? op : NO_OP;
}

static void add_leaves(Value value, GArray *leaves) {
  Op tuple = tuple_op(value);
  if (!tuple.ptr)
    g_array_append_val(leaves, value);
  for (int i = 0; tuple.ptr && i < operand_count(tuple); i++)
    add_leaves(operand(tuple, i), leaves);
}

// Gives each leaf the attributes of its port. Shardy annotates only tuples of one tensor.
static void repeat_port_attrs(Op function, Side side, const int *leaf_counts, int ports) {
  const char *name = side == SIDE_ARGUMENT ? "arg_attrs" : "res_attrs";
  g_autoptr(GArray) list = NEW_ARRAY(MlirAttribute);
  if (!attr(function, name).ptr)
    return;
  for (int i = 0; i < ports; i++) {
    MlirAttribute attrs = port_attrs(function, side, i);
    for (int k = 0; k < leaf_counts[i]; k++)
      g_array_append_val(list, attrs);
  }
  set_attr(
      function, name,
      mlirArrayAttrGet(mlirOperationGetContext(function), list->len, (MlirAttribute *)list->data));
}

static bool has_ports(Op op) {
  return op_kind(op) == OP_FUNC && op_block(op, 0).ptr && function_return(op).ptr;
}

static void repeat_argument_attrs(Op function) {
  int ports = port_count(function, SIDE_ARGUMENT);
  g_autofree int *counts = g_new(int, ports + 1);
  for (int i = 0; i < ports; i++) {
    g_autoptr(GArray) types = NEW_ARRAY(MlirType);
    add_leaf_types(type_of(port_value(function, SIDE_ARGUMENT, i)), types);
    counts[i] = (int)types->len;
  }
  repeat_port_attrs(function, SIDE_ARGUMENT, counts, ports);
}

static void split_operands(Op op) {
  g_autoptr(GArray) leaves = NEW_ARRAY(Value);
  g_autofree int *counts = g_new(int, operand_count(op) + 1);
  for (int i = 0; i < operand_count(op); i++) {
    guint before = leaves->len;
    add_leaves(operand(op, i), leaves);
    counts[i] = (int)(leaves->len - before);
  }
  if (has_ports(parent_op(op)) && op.ptr == function_return(parent_op(op)).ptr)
    repeat_port_attrs(parent_op(op), SIDE_RESULT, counts, operand_count(op));
  mlirOperationSetOperands(op, leaves->len, (Value *)leaves->data);
}

static void take_element(Op op) {
  Op tuple = operand_count(op) == 1 && result_count(op) == 1 && region_count(op) == 0
                 ? tuple_op(operand(op, 0))
                 : NO_OP;
  int64_t index = attr_int(op, "index", -1);
  if (!tuple.ptr || index < 0 || index >= operand_count(tuple))
    return;
  Value element = operand(tuple, (int)index);
  if (same_type(element, result(op, 0)) && !same_value(element, result(op, 0)))
    replace_op(op, &element);
}

static bool gives_tuple(Op op) {
  for (int i = 0; i < result_count(op); i++)
    if (is_tuple(type_of(result(op, i))))
      return true;
  return false;
}

void flatten_tuples(Program *program) {
  bool has_tuples = false;
  FOR_EACH_NESTED_OP(op, module_op(program)) {
    if (has_ports(op))
      repeat_argument_attrs(op);
    for (int i = 0; i < region_count(op); i++)
      if (op_block(op, i).ptr && argument_count(op_block(op, i))) {
        split_arguments(program, op_block(op, i));
        has_tuples |= is_named(mlirBlockGetFirstOperation(op_block(op, i)), "stablehlo.tuple");
      }
    if (!gives_tuple(op))
      continue;
    has_tuples = true;
    if (may_flatten(op))
      split_results(program, op);
  }
  if (!has_tuples)
    return;
  g_autoptr(GArray) tuples = NEW_ARRAY(Op);
  FOR_EACH_NESTED_OP(op, module_op(program)) {
    if (is_named(op, "stablehlo.get_tuple_element"))
      take_element(op);
    else if (is_named(op, "stablehlo.tuple") && region_count(op) == 0)
      g_array_append_val(tuples, op);
    else if (may_flatten(op))
      split_operands(op);
  }
  for (guint i = tuples->len; i-- > 0;)
    if (!has_used_result(g_array_index(tuples, Op, i)))
      mlirOperationDestroy(g_array_index(tuples, Op, i));
  FOR_EACH_FUNCTION(function, program) {
    if (has_ports(function))
      function_update_type(function);
  }
}
