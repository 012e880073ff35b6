// sdy.manual_computation, and the ops by which a device learns where it is.
#include "lib/ops/manual.h"
#include "lib/ir/dialect.h"
#include "lib/sharding/layouts.h"
#include "lib/sharding/manual.h"
#include "lib/sharding/notation.h"
#include "passes/import/replica_groups.h"

// Reads the `device_ids` of the mesh whose text starts here. *devices stays NULL if it has none.
static bool read_device_order(Importer *im, Op op, const char *mesh, const int **devices) {
  const char *at = find_unquoted(mesh, ']') + 1;
  if (!accept_word(&at, ",") || !accept_word(&at, "device_ids") || !accept_word(&at, "=") ||
      !accept_word(&at, "["))
    return true;
  int count = im->b->program->mesh.ranks;
  g_autofree int *ids = g_new0(int, count);
  g_autofree bool *is_taken = g_new0(bool, count);
  for (int rank = 0; rank < count; rank++) {
    char *end;
    int64_t id = g_ascii_strtoll(at, &end, 10);
    if (end == at || id < 0 || id >= count || is_taken[id])
      return op_error(op, "needs a mesh whose device_ids are 0 to %d in some order", count - 1);
    is_taken[ids[rank] = (int)id] = true;
    at = end;
    accept_word(&at, ",");
  }
  *devices = program_intern(im->b->program, ids, count * sizeof *ids);
  return true;
}

// The first sharding on a mesh with axes gives the region its mesh.
static bool read_region_mesh(Importer *im, Op op, ManualScope *scope) {
  static const char *const names[] = {"in_shardings", "out_shardings"};
  for (size_t i = 0; i < G_N_ELEMENTS(names); i++) {
    const char *at = opaque_text(attr(op, names[i]));
    for (at = at ? find_unquoted(at, '[') : ""; *(at = find_unquoted(at, '<'));) {
      const char *start = ++at;
      ShardyMesh mesh;
      if (!read_mesh(im, &at, op_location(op), &mesh))
        return false;
      if (!mesh_has_axes(mesh))
        continue;
      scope->mesh = mesh;
      scope->devices = NULL;
      return read_device_order(
          im, op, mesh.declaration.ptr ? opaque_text(attr(mesh.declaration, "mesh")) : start,
          &scope->devices);
    }
  }
  if (!scope->mesh.axes)
    scope->mesh = (ShardyMesh){im->mesh ? im->mesh : "[]"};
  return true;
}

static bool read_manual_axes(Importer *im, Op op, ShardyMesh mesh, AxisList *axes) {
  Program *program = im->b->program;
  const char *text = opaque_text(attr(op, "manual_axes"));
  if (!text || !strchr(text, '{'))
    return malformed(op, "manual_axes");
  text = strchr(text, '{');
  g_autofree char *list = g_strndup(text, find_unquoted(text, '}') - text + 1);
  g_autoptr(GString) ours = g_string_new("");
  AxisList listed = {0};
  if (!view_axes(im, mesh, list, op_location(op), ours) ||
      !parse_axis_list(program, ours->str, op_location(op), &listed))
    return false;
  for (int i = 0; i < listed.count; i++)
    axes_add(&program->mesh, axes, listed.axes[i]);
  AxisList whole = whole_axes(&program->mesh, mesh_axes_of(&program->mesh, axes));
  return axes_ranks(axes) == axes_ranks(&whole) ||
         op_error(op,
                  "is manual along %s of the mesh %s, which are no whole axes of the program's "
                  "mesh, %s; use one mesh for both",
                  list, mesh.axes, mesh_text(program, NULL));
}

bool enter_manual_scope(Importer *im, Op op, AxisList *axes) {
  *axes = (AxisList){0};
  if (!read_region_mesh(im, op, &im->manual) || !read_manual_axes(im, op, im->manual.mesh, axes))
    return false;
  im->manual.axes |= mesh_axes_of(&im->b->program->mesh, axes);
  im->manual.is_inside = true;
  return true;
}

bool count_manual_shards(Importer *im, Op op, Side side, const AxisList *manual, Ints *counts) {
  Program *program = im->b->program;
  int count = side == SIDE_ARGUMENT ? operand_count(op) : result_count(op);
  g_autofree MlirAttribute *shardings = g_new0(MlirAttribute, count + 1);
  im->b->location = op_location(op);
  if (!import_shardings(im, op, side == SIDE_ARGUMENT ? "in_shardings" : "out_shardings", side,
                        shardings))
    return false;
  for (int i = 0; i < count; i++) {
    MlirType type = carrier_type(type_of(side == SIDE_ARGUMENT ? operand(op, i) : result(op, i)));
    counts[i] = (Ints){0};
    if (!shardings[i].ptr || !mlirTypeIsARankedTensor(type) ||
        mlirShapedTypeGetRank(type) > MAX_RANK)
      continue;
    Shape any = {SHARDC_F32, (int)mlirShapedTypeGetRank(type)}; // the sizes are not known yet
    for (int dim = 0; dim < any.rank; dim++)
      any.dims[dim] = program->mesh.ranks;
    Annotation given;
    if (!parse_sharding(program, sharding_attr_text(shardings[i]), &any, op_location(op), &given))
      return false;
    const Layout *shards =
        manual_part(program, op, given.layout, mesh_axes_of(&program->mesh, manual));
    if (!shards)
      return false;
    for (int dim = 0; dim < any.rank; dim++)
      counts[i].at[counts[i].count++] = axes_ranks(&shards->dims[dim]->parts[0].axes);
  }
  return true;
}

// A list with a sharding for each operand or result. It stays null if there are none.
static bool read_boundary(Importer *im, Op op, const char *name, Side side, MlirAttribute *list) {
  Program *program = im->b->program;
  int count = side == SIDE_ARGUMENT ? operand_count(op) : result_count(op);
  g_autofree MlirAttribute *shardings = g_new0(MlirAttribute, count + 1);
  if (!import_shardings(im, op, name, side, shardings))
    return false;
  for (int i = 0; i < count; i++) {
    Shape shape = source_shape(im, side == SIDE_ARGUMENT ? operand(op, i) : result(op, i));
    if (!shardings[i].ptr) // a token
      shardings[i] = layout_attr(program, whole_layout(program, &shape));
  }
  *list = count ? mlirArrayAttrGet(program->context, count, shardings) : NO_ATTR;
  return true;
}

static bool convert_manual(Importer *im, Source *s) {
  Builder *b = im->b, outer = *b;
  Op op = s->op;
  ManualScope enclosing = im->manual;
  AxisList axes;
  MlirAttribute from, to;
  Op first = mlirBlockGetFirstOperation(op_block(op, 0));
  if (tensor_count(op) == 0 && !op_next(first).ptr) // Its axes then belong to no mesh.
    return true;
  if (!enter_manual_scope(im, op, &axes) ||
      !read_boundary(im, op, "in_shardings", SIDE_ARGUMENT, &from) ||
      !read_boundary(im, op, "out_shardings", SIDE_RESULT, &to))
    return false;

  MlirBlock source = op_block(op, 0);
  Op end = body_return(source);
  int count = result_count(op);
  if (argument_count(source) != s->count || operand_count(end) != count)
    return op_error(op, "needs a body that takes its operands and returns its results");
  g_autofree MlirType *types = result_types(op);
  Op region = build_named(
      b, kind_name(OP_MANUAL), s->inputs, s->count, types, count,
      ATTRS({"axes", group_attr(b->program, &axes)}, {"from", from}, {"sharding", to}), 1);
  MlirBlock body = enter_region(b, region, 0);
  g_autofree Value *arguments = g_new(Value, s->count + 1);
  for (int i = 0; i < s->count; i++) {
    MlirType type = carrier_type(type_of(block_argument(source, i)));
    if (!type_layout(b->program, type, b->location))
      return false;
    arguments[i] = mlirBlockAddArgument(body, type, b->location);
  }
  for (int i = 0; i < count; i++)
    types[i] = carrier_type(type_of(operand(end, i)));
  if (!convert_region(im, op, 0, arguments, s->count, s->results, types, count))
    return false;
  im->manual = enclosing;
  for (int i = 0; i < count; i++)
    s->results[i] = expand(im, s->results[i], operand(end, i));
  build_op(b, OP_YIELD, s->results, count, NULL, 0, NO_ATTRS);
  *b = outer;
  copy_results(region, s->results);
  return true;
}

// Along the axes that are not manual, a value must be equal on all ranks. So a device counts as the
// first one along those.
static bool convert_device_id(Importer *im, Source *s) {
  if (!require_manual_region(im, s->op))
    return false;
  const Mesh *mesh = &im->b->program->mesh;
  AxisList scope = whole_axes(mesh, im->manual.axes);
  int count = axes_ranks(&scope), partitions = mesh->ranks / replica_count(im);
  bool is_replica = g_str_equal(op_name(s->op), "stablehlo.replica_id"), is_position = true;
  g_autofree int64_t *ids = g_new(int64_t, count);
  for (int position = 0; position < count; position++) {
    int device = device_of_rank(im, axes_member(&scope, 0, position));
    ids[position] = is_replica ? device / partitions : device % partitions;
    is_position &= ids[position] == position;
  }
  s->results[0] = is_position ? build_cast(im->b, build_rank(im->b, &scope), SHARDC_U32)
                              : build_member_value(im->b, SHARDC_U32, &scope, ids);
  return true;
}

const Converter manual_converters[] = {
    {"sdy.manual_computation", convert_manual, ANY, ANY, 1, ANY_TYPE},
    {"stablehlo.partition_id", convert_device_id, 0, 1, 0},
    {"stablehlo.replica_id", convert_device_id, 0, 1, 0},
    {NULL},
};
