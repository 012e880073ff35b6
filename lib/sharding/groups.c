#include "lib/sharding/groups.h"

#include "lib/ir/dialect.h"
#include "lib/sharding/notation.h"

AxisList group_axes(Program *program, Op op) {
  AxisList axes = {0};
  parse_axis_list(program, axes_attr_text(attr(op, "axes")), op_location(op), &axes);
  return axes;
}

MlirAttribute group_attr(Program *program, const AxisList *axes) {
  return axes_attr_get(program->context, axis_list_text(program, axes));
}

GroupDims group_dims(Op op) {
  int dim = (int)attr_int(op, "dim", 0);
  switch (op_kind(op)) {
  case OP_GROUP_ALL_GATHER:
    return (GroupDims){-1, dim};
  case OP_GROUP_REDUCE_SCATTER:
    return (GroupDims){dim, -1};
  case OP_GROUP_ALL_TO_ALL:
    return (GroupDims){(int)attr_int(op, "split_dim", 0), dim};
  default:
    return (GroupDims){-1, -1};
  }
}

Shape group_result_shape(Shape operand, GroupDims dims, int members) {
  if (dims.split >= 0)
    operand.dims[dims.split] = size_divide(operand.dims[dims.split], members);
  if (dims.joined >= 0)
    operand.dims[dims.joined] = size_multiply(operand.dims[dims.joined], members);
  return operand;
}

const int64_t *permute_sources(Program *program, Op op) {
  MlirAttribute sources = attr(op, "sources");
  if (!sources.ptr)
    return NULL;
  intptr_t count = mlirDenseArrayGetNumElements(sources);
  g_autofree int64_t *list = g_new(int64_t, count);
  for (intptr_t i = 0; i < count; i++)
    list[i] = mlirDenseI64ArrayGetElement(sources, i);
  return program_intern(program, list, count * sizeof *list);
}

bool verify_sources(Op op, int members) {
  MlirAttribute sources = attr(op, "sources");
  if (mlirDenseArrayGetNumElements(sources) != members)
    return op_error(op, "needs one source for each of %d members", members);
  g_autofree bool *sends = g_new0(bool, members);
  for (int i = 0; i < members; i++) {
    int64_t source = mlirDenseI64ArrayGetElement(sources, i);
    if (source == -1)
      continue;
    if (source < 0 || source >= members || sends[source])
      return op_error(op, "source %d is no member, or stands twice", i);
    sends[source] = true;
  }
  return true;
}

const Layout *port_layout(Program *program, Op function, Side side, int index) {
  Value value = port_value(function, side, index);
  const char *text = extent_attr_text(port_attr(function, side, index, "spmd.extent"));
  if (text)
    return parse_extent(program, text, dtype_of(value), op_location(function));
  op_error(function, "is localized, so each port needs a #spmd.extent as its spmd.extent");
  return NULL;
}

Shape padded_shape(const Layout *layout) {
  Shape shape = {layout->type, layout->rank};
  for (int dim = 0; dim < layout->rank; dim++)
    shape.dims[dim] = dim_local_size(layout->dims[dim], (Place){0});
  return shape;
}
