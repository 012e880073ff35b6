#include "passes/localize/launcher.h"

#include "lib/sharding/groups.h"
#include "lib/sharding/layouts.h"

typedef struct {
  GroupCall call;
  Value *value; // NULL once it is launched
  DType type;   // that the caller wants back
} GroupRequest;

void request(GroupLauncher *launcher, GroupCall call, Value *value) {
  if (!call.axes.count)
    return;
  Builder *b = launcher->b;
  GroupRequest request = {call, value, dtype_of(*value)};
  request.call.axes = (AxisList){0};
  for (int i = 0; i < call.axes.count; i++)
    axes_add(&b->program->mesh, &request.call.axes, call.axes.axes[i]);
  if (request.type == SHARDC_I1)
    *value = build_cast(b, *value, SHARDC_U8);
  Shape shape = shape_of(b->program, *value);
  bool splits = call.kind == OP_GROUP_REDUCE_SCATTER || call.kind == OP_GROUP_ALL_TO_ALL;
  if ((splits && shape.dims[0] % axes_ranks(&call.axes) != 0) ||
      (call.kind == OP_GROUP_ALL_GATHER && shape.rank == 0))
    *value = build_reshape(b, *value, (Shape){shape.type, 1, {shape_elements(&shape)}});
  if (!launcher->requests)
    launcher->requests = NEW_ARRAY(GroupRequest);
  g_array_append_val(launcher->requests, request);
}

static bool share_launch(const GroupRequest *a, const GroupRequest *b) {
  return a->call.kind == b->call.kind && axes_equal(&a->call.axes, &b->call.axes) &&
         a->call.combiner == b->call.combiner && a->call.sources.ptr == b->call.sources.ptr &&
         dtype_of(*a->value) == dtype_of(*b->value);
}

static void launch(Builder *b, GroupRequest *const *requests, int count) {
  const GroupCall *call = &requests[0]->call;
  g_autofree Value *operands = g_new(Value, count);
  g_autofree Shape *shapes = g_new(Shape, count);
  for (int i = 0; i < count; i++) {
    operands[i] = *requests[i]->value;
    shapes[i] = shape_of(b->program, operands[i]);
    if (call->kind == OP_GROUP_ALL_GATHER)
      shapes[i].dims[0] *= axes_ranks(&call->axes);
    if (call->kind == OP_GROUP_REDUCE_SCATTER)
      shapes[i].dims[0] /= axes_ranks(&call->axes);
  }
  Op op =
      build_op(b, call->kind, operands, count, shapes, count,
               ATTRS({"axes", group_attr(b->program, &call->axes)}, {"sources", call->sources},
                     text_attr(b, "kind", call->combiner ? combiner_name(call->combiner) : NULL)));
  for (int i = 0; i < count; i++) {
    *requests[i]->value = build_cast(b, result(op, i), requests[i]->type);
    requests[i]->value = NULL;
  }
}

void launch_requests(GroupLauncher *launcher) {
  g_autoptr(GArray) requests = g_steal_pointer(&launcher->requests);
  if (!requests)
    return;
  FOR_EACH_ITEM(GroupRequest, first, requests) {
    if (!first->value)
      continue;
    g_autoptr(GPtrArray) alike = g_ptr_array_new();
    FOR_EACH_ITEM(GroupRequest, other, requests) {
      if (other->value && share_launch(first, other))
        g_ptr_array_add(alike, other);
    }
    launch(launcher->b, (GroupRequest *const *)alike->pdata, (int)alike->len);
  }
}

AxisList axes_without(AxisList set, const AxisList *removed) {
  for (int i = 0; i < removed->count; i++)
    axes_remove(&set, removed->axes[i]);
  return set;
}

AxisList dim_axes(const DimSharding *dim) {
  AxisList axes = {0};
  EACH_PART (part, dim)
    for (int i = 0; i < part->axes.count; i++)
      axes_append(&axes, part->axes.axes[i]);
  return axes;
}
