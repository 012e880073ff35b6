#include "lib/sharding/manual.h"

#include "lib/sharding/layouts.h"
#include "lib/sharding/values.h"

unsigned manual_axes(Program *program, Op op) {
  AxisList axes = group_axes(program, op);
  return mesh_axes_of(&program->mesh, &axes);
}

unsigned all_manual_axes(Program *program) {
  unsigned axes = 0;
  FOR_EACH_NESTED_OP(op, module_op(program)) {
    if (works_on_shares(op))
      axes |= manual_axes(program, op);
  }
  return axes;
}

AxisList whole_axes(const Mesh *mesh, unsigned named) {
  AxisList axes = {0};
  for (int i = 0; i < mesh->count; i++)
    if (named >> i & 1)
      axes_append(&axes, mesh->axes[i]);
  return axes;
}

AxisList used_axes(const Mesh *mesh, const Layout *layout) {
  AxisList axes = layout->pending;
  for (int dim = 0; dim < layout->rank; dim++)
    EACH_PART (part, layout->dims[dim])
      for (int i = 0; i < part->axes.count; i++)
        axes_add(mesh, &axes, part->axes.axes[i]);
  return axes;
}

static AxisList axes_among(const Mesh *mesh, const AxisList *axes, unsigned named) {
  AxisList kept = {0};
  for (int i = 0; i < axes->count; i++)
    if (named >> mesh_axis_of(mesh, axes->axes[i]) & 1)
      axes_append(&kept, axes->axes[i]);
  return kept;
}

const Layout *boundary_shards(Program *program, Op boundary) {
  Value global = tensor_of(boundary, op_kind(boundary) == OP_TO_GLOBAL);
  const Annotation *shards =
      decode_annotation(program, attr(boundary, "shards"), type_of(global), op_location(boundary));
  return shards ? shards->layout : NULL;
}

static bool has_manual_axes_first(const Mesh *mesh, const DimSharding *dim, const AxisList *first,
                                  unsigned manual) {
  for (int i = 1; i < dim->count; i++)
    if (mesh_axes_of(mesh, &dim->parts[i].axes) & manual)
      return false;
  return memcmp(first->axes, dim->parts[0].axes.axes, first->count * sizeof(Axis)) == 0;
}

const Layout *manual_part(Program *program, Op op, const Layout *layout, unsigned manual) {
  const Mesh *mesh = &program->mesh;
  Layout shards = *layout;
  for (int dim = 0; dim < layout->rank; dim++) {
    const DimSharding *given = layout->dims[dim];
    Part part = {dim_size(given), axes_among(mesh, &given->parts[0].axes, manual)};
    if (!has_manual_axes_first(mesh, given, &part.axes, manual)) {
      op_error(op, "needs the manual axes first in dimension %d of <%s>", dim,
               layout_text(program, layout));
      return NULL;
    }
    if (!size_divides(axes_ranks(&part.axes), given->parts[0].size)) {
      op_error(op, "cannot split dimension %d of <%s>, of size %s, into %d equal shards", dim,
               layout_text(program, layout), size_text(program, part.size), axes_ranks(&part.axes));
      return NULL;
    }
    shards.dims[dim] = dim_from_parts(program, &part, 1);
  }
  AxisList pending = axes_among(mesh, &layout->pending, manual);
  return layout_with_pending(program, &shards, layout->combiner, &pending);
}

Shape local_shape(const Layout *shards) {
  Shape shape = layout_shape(shards);
  for (int dim = 0; dim < shape.rank; dim++)
    shape.dims[dim] = size_divide(shape.dims[dim], axes_ranks(&shards->dims[dim]->parts[0].axes));
  return shape;
}

const Layout *global_layout(Program *program, const Layout *local, const Layout *shards,
                            unsigned counted) {
  const Mesh *mesh = &program->mesh;
  Layout global = *shards;
  for (int dim = 0; dim < global.rank; dim++) {
    const AxisList *axes = &shards->dims[dim]->parts[0].axes;
    Part parts[MAX_PARTS + 1] = {{axes_ranks(axes), axes_among(mesh, axes, counted)}};
    memcpy(parts + 1, local->dims[dim]->parts, local->dims[dim]->count * sizeof(Part));
    // Without its manual axes, [{"x", "y"}] is [{"y"}], as it is in an annotation.
    if (!parts[0].axes.count) {
      parts[1].size = size_multiply(parts[1].size, parts[0].size);
      parts[0].size = 1;
    }
    if (!(global.dims[dim] = dim_from_parts(program, parts, local->dims[dim]->count + 1)))
      return NULL;
  }
  AxisList pending = axes_among(mesh, &shards->pending, counted);
  return layout_with_pending(program, &global, shards->combiner, &pending);
}

static bool describe_manual_op(RuleBuilder *r, Op op) {
  const Shape *in = &r->shapes[0], *out = r->out;
  AxisList axes = group_axes(r->program, op);
  GroupDims dims = group_dims(op);
  for (int dim = 0; dim < in->rank; dim++) {
    Size block = size_gcd(in->dims[dim], out->dims[dim]);
    if (dim == dims.split)
      block = size_divide(in->dims[dim], axes_ranks(&axes));
    int factor = rule_factor(r, block, 0);
    for (int tensor = 0; tensor < 2 && factor != WHOLE; tensor++) {
      rule_map_whole(r, tensor, dim, size_divide(r->shapes[tensor].dims[dim], block));
      rule_map(r, tensor, dim, factor);
    }
  }
  return true;
}

static bool describe_ragged_rows(RuleBuilder *r, Op op G_GNUC_UNUSED) {
  Factors columns = rule_factors(r, r->out, 1);
  rule_map_leading(r, 0, columns);
  rule_map_leading(r, 2, columns);
  return true;
}

const Rule *manual_rule(Program *program, Op op) {
  return described_rule(program, op, is_manual_op(op) ? describe_manual_op : describe_ragged_rows);
}
