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
