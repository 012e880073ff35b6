#include "passes/import/replica_groups.h"

#include "lib/sharding/layouts.h"
#include "lib/sharding/manual.h"
#include "lib/sharding/notation.h"

#include <inttypes.h>

bool require_manual_region(Importer *im, Op op) {
  Program *program = im->b->program;
  if (!im->manual.is_inside)
    return op_error(op, "stands outside an sdy.manual_computation, where tensors are whole and no "
                        "device has one of its own");
  Mesh mesh = program->mesh;
  if (mesh_has_axes(im->manual.mesh) &&
      !parse_mesh(program, im->manual.mesh.axes, op_location(op), &mesh))
    return false;
  return mesh.ranks == program->mesh.ranks ||
         op_error(op, "is for a mesh of %d devices, but the program runs on %d", mesh.ranks,
                  program->mesh.ranks);
}

int device_of_rank(const Importer *im, int rank) {
  return im->manual.devices ? im->manual.devices[rank] : rank;
}

int replica_count(const Importer *im) {
  MlirAttribute given = attr(module_op(im->b->program), "mhlo.num_replicas");
  int64_t count =
      given.ptr && mlirAttributeIsAInteger(given) ? mlirIntegerAttrGetValueInt(given) : 1;
  return count > 1 && im->b->program->mesh.ranks % count == 0 ? (int)count : 1;
}

static bool has_channel(Op op) {
  const char *text = opaque_text(attr(op, "channel_handle"));
  if (!text) // a custom call has its channel among its options
    return attr_flag(op, "call_target_name");
  return g_ascii_strtoll(text + strcspn(text, G_CSET_DIGITS "-"), NULL, 10) > 0;
}

// Under shardc.jit there is only one replica.
bool connects_only_replicas(Importer *im, Op op) {
  bool is_collective = attr_flag(op, "replica_groups") || attr_flag(op, "source_target_pairs");
  return is_collective && !im->manual.is_inside && !runs_on_xla(im) && !has_channel(op) &&
         !opaque_text(attr(op, "replica_groups"));
}

// What the numbers in the lists are. Device r * partitions + p is partition p of replica r.
typedef enum {
  IDS_OF_REPLICAS,       // each partition has its own groups
  IDS_OF_WHOLE_REPLICAS, // a group has all partitions of its replicas
  IDS_OF_PARTITIONS,     // each replica has its own groups
  IDS_OF_DEVICES,
} IdKind;

static IdKind id_kind(Op op) {
  const char *name = op_name(op);
  if (!has_channel(op))
    return IDS_OF_REPLICAS;
  if (attr_flag(op, "use_global_device_ids"))
    return IDS_OF_DEVICES;
  bool has_that_flag = g_str_equal(name, "stablehlo.all_reduce") ||
                       g_str_equal(name, "stablehlo.all_gather") ||
                       g_str_equal(name, "stablehlo.reduce_scatter");
  return has_that_flag ? IDS_OF_WHOLE_REPLICAS : IDS_OF_PARTITIONS;
}

// Lists of ids, `size` to a row. Later they are ranks.
typedef struct {
  GArray *ids; // of int
  int size;
} IdLists;

static void append_id(IdLists *lists, int64_t id) {
  g_array_append_vals(lists->ids, &(int){(int)id}, 1);
}

static bool read_devices(Importer *im, Op op, MlirAttribute given, bool are_pairs, IdLists *lists) {
  int devices = im->b->program->mesh.ranks, replicas = replica_count(im);
  int partitions = devices / replicas;
  if (!given.ptr || !mlirAttributeIsADenseIntElements(given) ||
      mlirShapedTypeGetRank(mlirAttributeGetType(given)) != 2)
    return op_error(op, "needs a matrix of device ids");
  int64_t count = mlirElementsAttrGetNumElements(given), largest = -1;
  int width = (int)mlirShapedTypeGetDimSize(mlirAttributeGetType(given), 1);
  if (are_pairs && count && width != 2)
    return malformed(op, "source_target_pairs");
  for (int64_t i = 0; i < count; i++) {
    int64_t id = constant_integer(given, i);
    if (id < (are_pairs ? 0 : -1) || id >= devices)
      return op_error(op, "names device %" PRId64 ", but the mesh has %d", id, devices);
    largest = MAX(largest, id);
  }
  IdKind kind = id_kind(op);
  int known = kind == IDS_OF_DEVICES ? devices : kind == IDS_OF_PARTITIONS ? partitions : replicas;
  if (largest >= known) { // they can only be meant as devices
    kind = IDS_OF_DEVICES;
    known = devices;
  }
  bool lists_all = count == 0 && !are_pairs;
  if (lists_all)
    count = width = known;
  int copies = devices / known, stride = kind <= IDS_OF_WHOLE_REPLICAS ? partitions : 1;
  lists->size = kind == IDS_OF_WHOLE_REPLICAS ? width * copies : width;
  for (int64_t first = 0; first < count; first += width)
    for (int copy = 0; copy < copies; copy++)
      for (int64_t i = first; i < first + width; i++) {
        int64_t id = lists_all ? i : constant_integer(given, i);
        append_id(lists, id < 0 ? -1 : id * stride + copy * (stride > 1 ? 1 : known));
      }
  g_autofree int *ranks = g_new0(int, devices);
  for (int rank = 0; rank < devices; rank++)
    ranks[device_of_rank(im, rank)] = rank;
  FOR_EACH_ITEM(int, id, lists->ids) {
    *id = *id < 0 ? -1 : ranks[*id];
  }
  return true;
}

// Reads `replica_group_mesh_axes<mesh = @mesh, axes = [#stablehlo.axis_ref<name = "x">, ...]>`.
static bool read_mesh_axes(Importer *im, Op op, const char *text, IdLists *lists) {
  Program *program = im->b->program;
  ShardyMesh mesh = im->manual.mesh;
  const char *name = strstr(text, "mesh = @");
  if (name && !read_mesh(im, &(const char *){name + strlen("mesh = ")}, op_location(op), &mesh))
    return false;
  g_autoptr(GRegex) reference =
      g_regex_new("axis_ref<name = (\"[^\"]*\")(?:,\\D*(\\d+)\\D+(\\d+))?", 0, 0, NULL);
  g_autoptr(GMatchInfo) match = NULL;
  g_autoptr(GString) list = g_string_new("{");
  g_autoptr(GString) ours = g_string_new("");
  for (g_regex_match(reference, text, 0, &match); g_match_info_matches(match);
       g_match_info_next(match, NULL)) {
    g_autofree char *axis = g_match_info_expand_references(
        match, g_match_info_get_match_count(match) > 2 ? "\\1:(\\2)\\3" : "\\1", NULL);
    g_string_append_printf(list, "%s%s", list->len > 1 ? ", " : "", axis);
  }
  g_string_append_c(list, '}');
  AxisList axes = {0};
  if (!view_axes(im, mesh, list->str, op_location(op), ours) ||
      !parse_axis_list(program, ours->str, op_location(op), &axes))
    return false;
  lists->size = axes_ranks(&axes);
  for (int rank = 0; rank < program->mesh.ranks; rank++)
    for (int i = 0; axes_position(&axes, rank) == 0 && i < lists->size; i++)
      append_id(lists, axes_member(&axes, rank, i));
  return true;
}

static bool crosses_free_axis(Importer *im, Op op, int a, int b) {
  const Mesh *mesh = &im->b->program->mesh;
  for (int axis = 0; axis < mesh->count; axis++)
    if (!(im->manual.axes >> axis & 1) &&
        axis_coordinate(mesh->axes[axis], a) != axis_coordinate(mesh->axes[axis], b))
      return !op_error(op, "connects devices along \"%s\", which is not manual here",
                       mesh->names[axis]);
  return false;
}

// Adds a row of positions, unless another place along the free axes has given it already. `rows`
// has the row that lists each position, plus 1. A pair lists its source and its target separately.
static bool add_row(Op op, ReplicaGroups *groups, int *rows, bool are_pairs) {
  int total = axes_ranks(&groups->scope), *row = group_members(groups, groups->count);
  if (row[0] < 0)
    return true;
  if (rows[row[0]] &&
      memcmp(row, group_members(groups, rows[row[0]] - 1), groups->size * sizeof *row) == 0)
    return true;
  groups->count++;
  for (int i = 0; i < groups->size && row[i] >= 0; i++) {
    int *listed = &rows[row[i] + (are_pairs ? i * total : 0)];
    if (*listed)
      return op_error(op, "lists a device twice, or groups the devices differently along an axis "
                          "that is not manual");
    *listed = groups->count;
  }
  return true;
}

bool read_replica_groups(Importer *im, Op op, MlirAttribute given, bool are_pairs,
                         ReplicaGroups *groups) {
  g_autoptr(GArray) ranks = NEW_ARRAY(int);
  IdLists lists = {ranks};
  const char *text = opaque_text(given);
  if (!require_manual_region(im, op) ||
      !(text && !are_pairs ? read_mesh_axes(im, op, text, &lists)
                           : read_devices(im, op, given, are_pairs, &lists)))
    return false;
  *groups = (ReplicaGroups){whole_axes(&im->b->program->mesh, im->manual.axes), 0, lists.size,
                            g_new(int, ranks->len + 1)};
  g_autofree int *rows = g_new0(int, 2 * (gsize)axes_ranks(&groups->scope));
  for (guint first = 0; first < ranks->len; first += lists.size) {
    const int *listed = &g_array_index(ranks, int, first);
    int *row = group_members(groups, groups->count), length = 0, leader = -1;
    for (int i = 0; i < lists.size; i++) {
      if (listed[i] < 0)
        continue;
      leader = leader < 0 ? listed[i] : leader;
      if (crosses_free_axis(im, op, leader, listed[i]))
        return false;
      row[length++] = axes_position(&groups->scope, listed[i]);
    }
    while (length < lists.size)
      row[length++] = -1;
    if (!add_row(op, groups, rows, are_pairs))
      return false;
  }
  return true;
}

bool groups_are_even(const ReplicaGroups *groups) {
  for (int group = 0; group < groups->count; group++)
    if (group_members(groups, group)[groups->size - 1] < 0)
      return false;
  return groups->count * groups->size == axes_ranks(&groups->scope);
}

static int member_rank(const ReplicaGroups *groups, int group, int member) {
  return axes_member(&groups->scope, 0, group_members(groups, group)[member]);
}

// The distances between the first group's members give the axes, minor first. On x=2, y=4 the
// group [0, 4, 1, 5] steps by 4 twice, which is "x", and then by 1 twice, which is "y":(2)2.
bool find_group_axes(const Mesh *mesh, const ReplicaGroups *groups, AxisList *axes) {
  *axes = (AxisList){0};
  int first = member_rank(groups, 0, 0);
  for (int step = 1; step < groups->size;) {
    int stride = member_rank(groups, 0, step) - first, size = 2;
    if (stride <= 0)
      return false;
    Axis whole = mesh->axes[mesh_axis_of(mesh, (Axis){stride, 1})];
    int end = whole.stride * whole.size;
    while (size * stride < end && size * step < groups->size &&
           member_rank(groups, 0, size * step) == first + size * stride)
      size++;
    Axis axis = {stride, size};
    if (stride % whole.stride != 0 || end % (stride * size) != 0 || axes_overlap(axes, axis) ||
        !axes_append(axes, axis))
      return false;
    memmove(axes->axes + 1, axes->axes, (axes->count - 1) * sizeof axis);
    axes->axes[0] = axis;
    step *= size;
  }
  if (axes_ranks(axes) != groups->size)
    return false;
  for (int group = 0; group < groups->count; group++)
    for (int member = 0; member < groups->size; member++)
      if (member_rank(groups, group, member) !=
          axes_member(axes, member_rank(groups, group, 0), member))
        return false;
  return true;
}
