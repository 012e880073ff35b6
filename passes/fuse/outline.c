// Copies each group's ops into an spmd.kernel, whose results then stand for the group's values.
#include "lib/ops/build.h"
#include "passes/fuse/graph.h"

typedef struct {
  const FusionGraph *graph;
  const Group *group;
  Builder inside;
  GHashTable *mapping; // from values of the function to those in the kernel
  GArray *operands;
} Outline;

static Value add_operand(Outline *o, Value value) {
  g_array_append_val(o->operands, value);
  return mlirBlockAddArgument(o->inside.block, type_of(value), mlirValueGetLocation(value));
}

static Value copy_value(Outline *o, Value value) {
  Value known = mapped_value(o->mapping, value);
  if (known.ptr)
    return known;
  const Vertex *vertex = vertex_of(o->graph, value);
  if (!vertex || (!vertex->is_inlined && vertex->group != o->group)) {
    known = add_operand(o, value);
    map_value(o->mapping, value, known);
    return known;
  }
  // What is updated in place gets an operand of its own, even if the kernel also reads it.
  bool updates = vertex->generator->role == ROLE_UPDATE;
  Value updated = updates ? add_operand(o, operand(vertex->op, 0)) : NO_VALUE;
  for (int i = updates; i < operand_count(vertex->op); i++)
    copy_value(o, operand(vertex->op, i));
  Op copy = build_clone(&o->inside, vertex->op, o->mapping);
  if (updates)
    mlirOperationSetOperand(copy, 0, updated);
  return result(copy, 0);
}

static bool is_aligned(const FusionGraph *graph, const Group *group, Value value) {
  if (group->never_joins || group->reduces_columns || group->size == group->rows ||
      value_extent(graph->program, value) != group->size)
    return false;
  for (guint i = 0; i < group->members->len; i++) {
    FOR_EACH_ITEM(const Input, read, ((const Vertex *)group->members->pdata[i])->reads) {
      if (same_value(read->value, value) && !read->in_order)
        return false;
    }
  }
  return true;
}

static MlirAttribute aligned_attr(const Outline *o) {
  g_autofree int64_t *aligned = g_new(int64_t, o->operands->len + 1);
  int count = 0;
  for (guint i = 0; i < o->operands->len; i++)
    if (is_aligned(o->graph, o->group, g_array_index(o->operands, Value, i)))
      aligned[count++] = i;
  return count ? ints_attr(o->graph->program->context, aligned, count) : NO_ATTR;
}

static int by_time(gconstpointer a, gconstpointer b) {
  return (*(Vertex *const *)a)->time - (*(Vertex *const *)b)->time;
}

// Appends each exported value to `replacements`, followed by the result that replaces it.
static void outline(const FusionGraph *graph, const Group *group, GArray *replacements) {
  g_ptr_array_sort(group->members, by_time);
  const Vertex *last = group->members->pdata[group->members->len - 1];
  Builder b = builder_before(graph->program, group->place->op);
  b.location = op_location(last->op);
  g_autoptr(GHashTable) mapping = g_hash_table_new(NULL, NULL);
  g_autoptr(GArray) operands = NEW_ARRAY(Value);
  Builder inside = {b.program, mlirBlockCreate(0, NULL, NULL), NO_OP, b.location};
  Outline o = {graph, group, inside, mapping, operands};

  g_autofree Value *originals = g_new(Value, group->members->len);
  g_autofree Value *yielded = g_new(Value, group->members->len);
  g_autofree MlirType *types = g_new(MlirType, group->members->len);
  int count = 0;
  FOR_EACH_POINTER(const Vertex, member, *group->members) {
    originals[count] = result(member->op, 0);
    yielded[count] = copy_value(&o, originals[count]);
    types[count] = type_of(originals[count]);
    count += member->is_exported;
  }
  build_op(&o.inside, OP_YIELD, yielded, count, NULL, 0, NO_ATTRS);
  Op kernel = build_named(&b, kind_name(OP_KERNEL), (Value *)operands->data, (int)operands->len,
                          types, count, ATTRS({"aligned", aligned_attr(&o)}), 1);
  mlirRegionAppendOwnedBlock(mlirOperationGetRegion(kernel, 0), o.inside.block);
  for (int i = 0; i < count; i++)
    g_array_append_vals(replacements, (Value[]){originals[i], result(kernel, i)}, 2);
}

static void mark_exports(const FusionGraph *graph) {
  FOR_EACH_POINTER(const Vertex, vertex, *graph->vertices) {
    for (guint j = 0; vertex->reads && j < vertex->reads->len; j++) {
      Vertex *source = source_of(graph, g_array_index(vertex->reads, Input, j).value);
      if (source && source->group != vertex->group)
        source->is_exported = true;
    }
  }
}

// A kernel may be placed after reshapes of its results, so those move behind it.
static void pull_views_after(Value value) {
  FOR_EACH_USE(use, value) {
    Op user = use_owner(use);
    if (op_kind(user) == OP_RESHAPE) {
      mlirOperationMoveAfter(user, defining_op(value));
      pull_views_after(result(user, 0));
    }
  }
}

void outline_groups(FusionGraph *graph) {
  mark_exports(graph);
  g_autoptr(GArray) replacements = NEW_ARRAY(Value);
  FOR_EACH_POINTER(const Group, group, *graph->groups) {
    if (group->members->len)
      outline(graph, group, replacements);
  }
  for (guint i = 0; i < replacements->len; i += 2) {
    Value value = g_array_index(replacements, Value, i + 1);
    replace_uses(g_array_index(replacements, Value, i), value);
    pull_views_after(value);
  }
}
