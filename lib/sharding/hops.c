#include "lib/sharding/hops.h"

#include "lib/ir/interfaces.h"
#include "lib/sharding/reshard.h"
#include "lib/sharding/values.h"

static MlirAttribute axis_names(const Program *program, unsigned mesh_axes) {
  MlirAttribute names[MAX_MESH_AXES];
  int count = 0;
  for (int axis = 0; axis < program->mesh.count; axis++)
    if (mesh_axes >> axis & 1)
      names[count++] = string_attr(program->context, program->mesh.names[axis]);
  return mlirArrayAttrGet(program->context, count, names);
}

Value build_hop(Builder *b, OpKind kind, Value value, const Layout *layout, const char *reason) {
  Program *program = b->program;
  Attr attrs[] = {{"axes"}, {"reason"}};
  if (kind != OP_LOCAL_SLICE) {
    attrs[0].value =
        axis_names(program, reshard_axes(&program->mesh, value_layout(program, value), layout));
    attrs[1].value = string_attr(program->context, reason);
  }
  MlirType type = mlirValueGetType(value);
  Op op = build_named(b, kind_name(kind), VALUES(value), &type, 1, attrs, 2, 0);
  set_result_layouts(program, op, &layout);
  return result(op, 0);
}
