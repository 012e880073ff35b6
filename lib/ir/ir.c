#include "lib/ir/ir.h"

#include <mlir-c/Diagnostics.h>

bool error_at(MlirLocation location, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  g_autofree char *message = g_strdup_vprintf(format, arguments);
  va_end(arguments);
  mlirEmitError(location, message);
  return false;
}

bool op_error(Op op, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  g_autofree char *message = g_strdup_vprintf(format, arguments);
  va_end(arguments);
  return error_at(op_location(op), "'%s' %s", op_name(op), message);
}

MlirLocation innermost_place(MlirLocation location) {
  MlirLocation place = {NULL};
  if (mlirLocationIsAFileLineColRange(location))
    return location;
  if (mlirLocationIsAName(location))
    return innermost_place(mlirLocationNameGetChildLoc(location));
  if (mlirLocationIsACallSite(location)) {
    place = innermost_place(mlirLocationCallSiteGetCallee(location));
    return place.ptr ? place : innermost_place(mlirLocationCallSiteGetCaller(location));
  }
  if (!mlirLocationIsAFused(location))
    return place;
  unsigned count = mlirLocationFusedGetNumLocations(location);
  g_autofree MlirLocation *parts = g_new(MlirLocation, count);
  mlirLocationFusedGetLocations(location, parts);
  for (unsigned i = 0; i < count && !place.ptr; i++)
    place = innermost_place(parts[i]);
  return place;
}

char *location_text(MlirLocation location) {
  MlirLocation place = innermost_place(location);
  if (!place.ptr)
    return g_strdup("unknown");
  int column = mlirLocationFileLineColRangeGetStartColumn(place);
  return g_strdup_printf(column ? "%s:%d:%d" : "%s:%d",
                         mlirIdentifierStr(mlirLocationFileLineColRangeGetFilename(place)).data,
                         mlirLocationFileLineColRangeGetStartLine(place), column);
}

Op defining_op(Value value) {
  return mlirValueIsAOpResult(value) ? mlirOpResultGetOwner(value) : NO_OP;
}

void append_to_string(MlirStringRef text, void *string) {
  g_string_append_len(string, text.data, (gssize)text.length);
}

Op value_owner(Value value) {
  Op op = defining_op(value);
  return op.ptr ? op : mlirBlockGetParentOperation(mlirBlockArgumentGetOwner(value));
}

int value_number(Value value) {
  return (int)(mlirValueIsAOpResult(value) ? mlirOpResultGetResultNumber(value)
                                           : mlirBlockArgumentGetArgNumber(value));
}

int op_depth(Op op) {
  int depth = 0;
  while ((op = parent_op(op)).ptr)
    depth++;
  return depth;
}

MlirBlock defining_block(Value value) {
  Op op = defining_op(value);
  return op.ptr ? parent_block(op) : mlirBlockArgumentGetOwner(value);
}

Op only_user(Value value) {
  MlirOpOperand use = mlirValueGetFirstUse(value);
  if (mlirOpOperandIsNull(use) || !mlirOpOperandIsNull(mlirOpOperandGetNextUse(use)))
    return NO_OP;
  return use_owner(use);
}

static MlirWalkResult append_op(Op op, void *ops) {
  g_array_append_val((GArray *)ops, op);
  return MlirWalkResultAdvance;
}

GArray *collect_ops(Op root) {
  GArray *ops = NEW_ARRAY(Op);
  mlirOperationWalk(root, append_op, ops, MlirWalkPreOrder);
  return g_array_remove_index(ops, 0);
}

GArray *block_ops(MlirBlock block) {
  GArray *ops = NEW_ARRAY(Op);
  FOR_EACH_OP(op, block) {
    g_array_append_val(ops, op);
  }
  return ops;
}

GArray *ops_of_kind(Program *program, OpKind kind) {
  GArray *ops = collect_ops(module_op(program));
  guint count = 0;
  for (guint i = 0; i < ops->len; i++)
    if (op_kind(g_array_index(ops, Op, i)) == kind)
      g_array_index(ops, Op, count++) = g_array_index(ops, Op, i);
  return g_array_set_size(ops, count);
}

void replace_op(Op op, const Value *values) {
  for (int i = 0; i < result_count(op); i++)
    if (is_used(result(op, i)))
      replace_uses(result(op, i), values[i]);
  mlirOperationDestroy(op);
}

bool has_used_result(Op op) {
  for (int i = 0; i < result_count(op); i++)
    if (is_used(result(op, i)))
      return true;
  return false;
}

int copy_operands(Op op, Value *values) {
  for (int i = 0; i < operand_count(op); i++)
    values[i] = operand(op, i);
  return operand_count(op);
}

int copy_results(Op op, Value *values) {
  for (int i = 0; i < result_count(op); i++)
    values[i] = result(op, i);
  return result_count(op);
}

void route_uses_through(Op op, int index) {
  Value value = operand(op, index);
  replace_uses(value, result(op, index));
  mlirOperationSetOperand(op, index, value);
}

void erase_unused_ops(MlirBlock block) {
  g_autoptr(GArray) ops = block_ops(block);
  for (guint i = ops->len; i-- > 0;) {
    Op op = g_array_index(ops, Op, i);
    // Ops of other dialects may have effects that we do not know.
    if (result_count(op) > 0 && !has_used_result(op) && op_kind(op) != OP_UNKNOWN) {
      mlirOperationDestroy(op);
      continue;
    }
    for (int region = 0; region < region_count(op); region++)
      if (!mlirBlockIsNull(op_block(op, region)))
        erase_unused_ops(op_block(op, region));
  }
}

MlirAttribute attr(Op op, const char *name) {
  return mlirOperationGetAttributeByName(op, ref(name));
}

bool attr_flag(Op op, const char *name) {
  return !mlirAttributeIsNull(attr(op, name));
}

int64_t attr_int(Op op, const char *name, int64_t otherwise) {
  MlirAttribute value = attr(op, name);
  return value.ptr && mlirAttributeIsAInteger(value) ? mlirIntegerAttrGetValueInt(value)
                                                     : otherwise;
}

double attr_float(Op op, const char *name, double otherwise) {
  MlirAttribute value = attr(op, name);
  return value.ptr && mlirAttributeIsAFloat(value) ? mlirFloatAttrGetValueDouble(value) : otherwise;
}

const char *string_value(MlirAttribute value) {
  if (!value.ptr || !mlirAttributeIsAString(value))
    return NULL;
  MlirStringRef text = mlirStringAttrGetValue(value);
  return text.length ? text.data : "";
}

const char *attr_string(Op op, const char *name) {
  return string_value(attr(op, name));
}

bool attr_is(Op op, const char *name, const char *text) {
  return g_strcmp0(attr_string(op, name), text) == 0;
}

Ints attr_ints(Op op, const char *name) {
  MlirAttribute value = attr(op, name);
  Ints ints = {0};
  if (value.ptr && mlirAttributeIsADenseI64Array(value))
    ints.count = (int)mlirDenseArrayGetNumElements(value);
  for (int i = 0; i < MIN(ints.count, MAX_RANK); i++)
    ints.at[i] = mlirDenseI64ArrayGetElement(value, i);
  return ints;
}

// A scalar acts as a vector of one, so its dimensions 0 and -1 are both 0.
static int from_front(int64_t dim, int rank) {
  return (int)(dim < 0 ? dim + MAX(rank, 1) : dim);
}

int attr_dim(Op op, int rank) {
  return from_front(attr_int(op, "dim", 0), rank);
}

unsigned attr_dim_mask(Op op, int rank) {
  Ints dims = attr_ints(op, "dims");
  unsigned mask = 0;
  for (int i = 0; i < dims.count; i++)
    mask |= 1U << from_front(dims.at[i], rank);
  return mask;
}

void set_attr(Op op, const char *name, MlirAttribute value) {
  // Removing by name passes over an op's own attributes; setting those to null clears them.
  if (value.ptr || mlirOperationHasInherentAttributeByName(op, ref(name)))
    mlirOperationSetAttributeByName(op, ref(name), value);
  else
    mlirOperationRemoveAttributeByName(op, ref(name));
}

MlirAttribute int_attr(MlirContext context, int64_t value) {
  return mlirIntegerAttrGet(mlirIntegerTypeGet(context, 64), value);
}

MlirAttribute float_attr(MlirContext context, double value) {
  return mlirFloatAttrDoubleGet(context, mlirF32TypeGet(context), value);
}

MlirAttribute string_attr(MlirContext context, const char *text) {
  return text ? mlirStringAttrGet(context, ref(text)) : NO_ATTR;
}

MlirAttribute ints_attr(MlirContext context, const int64_t *values, int count) {
  return mlirDenseI64ArrayGet(context, count, values);
}

MlirAttribute flag_attr(MlirContext context, bool set) {
  return set ? mlirUnitAttrGet(context) : NO_ATTR;
}
