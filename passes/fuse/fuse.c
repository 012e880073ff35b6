// --spmd-fuse moves each op that is no runtime call into an spmd.kernel; graph.h lists the steps.
//
//   %a = exp %x                   %s, %y = kernel(%x) { ... }
//   %s = reduce "sum" %a    ->
//   %y = div %a, %s               one loop nest over the rows of %x
#include "lib/ir/regions.h"
#include "lib/sharding/values.h"
#include "passes/fuse/graph.h"
#include "passes/passes.h"

Vertex *vertex_of(const FusionGraph *graph, Value value) {
  return g_hash_table_lookup(graph->by_op, defining_op(value).ptr);
}

Vertex *source_of(const FusionGraph *graph, Value value) {
  Vertex *vertex = vertex_of(graph, value);
  while (vertex && vertex->generator && vertex->generator->role == ROLE_VIEW)
    vertex = vertex_of(graph, operand(vertex->op, 0));
  return vertex;
}

Group *group_of(const FusionGraph *graph, Value value) {
  const Vertex *source = source_of(graph, value);
  return source ? source->group : NULL;
}

bool reduces_rows(Program *program, Op reduce) {
  const Layout *layout = value_layout(program, operand(reduce, 0));
  return dims_are_last(program, layout, attr_dim_mask(reduce, layout->rank));
}

static bool add_vertices(FusionGraph *graph, MlirBlock block, int *calls) {
  FOR_EACH_OP(op, block) {
    const OpInfo *info = op_info(op);
    Vertex *vertex = g_new(Vertex, 1);
    *vertex =
        (Vertex){op, can_generate(op) ? info->generator : NULL, (int)graph->vertices->len, *calls};
    g_ptr_array_add(graph->vertices, vertex);
    g_hash_table_insert(graph->by_op, op.ptr, vertex);
    if (info->generator && !vertex->generator && info->kind != OP_CONSTANT)
      return op_error(op, "must be in its basic form by now; run --spmd-simplify first");
    *calls += info->lowering == LOWER_RUNTIME;
    for (int region = 0; is_control_flow(op) && region < region_count(op); region++)
      if (!add_vertices(graph, op_block(op, region), calls))
        return false;
  }
  return true;
}

static void vertex_free(gpointer data) {
  Vertex *vertex = data;
  g_clear_pointer(&vertex->reads, g_array_unref);
  g_free(vertex);
}

static void group_free(gpointer data) {
  Group *group = data;
  g_ptr_array_unref(group->members);
  g_free(group);
}

static bool fuse_function(Program *program, MlirBlock body) {
  g_autoptr(GPtrArray) vertices = g_ptr_array_new_with_free_func(vertex_free);
  g_autoptr(GPtrArray) groups = g_ptr_array_new_with_free_func(group_free);
  g_autoptr(GHashTable) by_op = g_hash_table_new(NULL, NULL);
  erase_unused_ops(body);
  g_autoptr(GHashTable) early_reads =
      read_before_updates(program, mlirBlockGetParentOperation(body));
  FusionGraph graph = {program, vertices, by_op, groups, early_reads};
  if (!add_vertices(&graph, body, &(int){0}))
    return false;
  choose_stores(&graph);
  form_groups(&graph);
  outline_groups(&graph);
  erase_unused_ops(body);
  return true;
}

bool fuse(Program *program, const Options *options G_GNUC_UNUSED) {
  split_ops(program);
  FOR_EACH_ENTRY(function, program) {
    if (!fuse_function(program, op_block(function, 0)))
      return false;
  }
  return true;
}
