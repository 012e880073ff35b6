// Joins each stored value's group with those of its producers, and of other readers of its inputs.
//
// A group has one place in the function, after its producers and before its consumers. Two groups
// join only if one can move to the other's place, so no cycle can form.
#include "passes/fuse/graph.h"

static Group *group_new(FusionGraph *graph, Vertex *vertex) {
  Program *program = graph->program;
  Expression expression = expression_of(graph, vertex);
  Group *group = g_new(Group, 1);
  *group = (Group){g_ptr_array_new(), vertex, value_extent(program, result(vertex->op, 0)),
                   .code = expression.code, .reads = (int)expression.reads->len};
  if (vertex->generator->role == ROLE_REDUCE) {
    group->rows = group->size;
    group->size = value_extent(program, operand(vertex->op, 0));
    group->reduces_columns = !reduces_rows(program, vertex->op);
  }
  group->never_joins = is_root(vertex->generator->role) || extent_is(group->size, 0);
  group->is_read = g_hash_table_contains(graph->early_reads, vertex->op.ptr);
  g_ptr_array_add(group->members, vertex);
  g_ptr_array_add(graph->groups, group);
  vertex->reads = expression.reads;
  vertex->group = group;
  return group;
}

static bool loops_agree(const Program *program, const Group *a, const Group *b) {
  if (!a->rows == !b->rows)
    return a->size == b->size && a->rows == b->rows && a->reduces_columns == b->reduces_columns;
  const Group *reduces = a->rows ? a : b, *maps = a->rows ? b : a;
  if (maps->size == reduces->rows)
    return true;
  int64_t size = extent_bound(program, reduces->size), rows = extent_bound(program, reduces->rows);
  return maps->size == reduces->size && !reduces->reduces_columns &&
         (size <= FEW_ELEMENTS || (rows >= ENOUGH_ROWS && size / rows >= LONG_ROW));
}

// Whether `late` reads `early` only in order. Sets `can_hoist` if all other inputs of `late` exist
// at the place of `early`.
static bool reads_agree(const FusionGraph *graph, const Group *early, const Group *late,
                        bool *can_hoist) {
  *can_hoist = true;
  for (guint i = 0; i < late->members->len; i++) {
    FOR_EACH_ITEM(const Input, read, ((const Vertex *)late->members->pdata[i])->reads) {
      const Vertex *source = source_of(graph, read->value);
      if (!source || source->group == late)
        continue;
      if (source->group != early)
        *can_hoist &= (source->group ? source->group->place : source)->time < early->place->time;
      else if (!read->in_order)
        return false;
    }
  }
  return true;
}

static void try_join(FusionGraph *graph, Group *own, Group *other) {
  if (!other || other == own || own->never_joins || other->never_joins)
    return;
  Group *early = own->place->time < other->place->time ? own : other;
  Group *late = early == own ? other : own;
  bool can_hoist;
  if (late->place->calls_before - early->place->calls_before > NEAR_CALLS ||
      !same_block(own->place->op, other->place->op) || own->code + other->code > MOST_KERNEL_CODE ||
      own->reads + other->reads > MOST_KERNEL_READS || !loops_agree(graph->program, own, other) ||
      !reads_agree(graph, early, late, &can_hoist) || (early->is_read && !can_hoist))
    return;
  own->place = early->is_read ? early->place : late->place;
  if (other->rows) {
    own->size = other->size;
    own->rows = other->rows;
    own->reduces_columns = other->reduces_columns;
  }
  own->is_read |= other->is_read;
  own->code += other->code;
  own->reads += other->reads;
  for (guint i = 0; i < other->members->len; i++)
    ((Vertex *)other->members->pdata[i])->group = own;
  g_ptr_array_extend(own->members, other->members, NULL, NULL);
  g_ptr_array_set_size(other->members, 0);
}

static void mark_read(const FusionGraph *graph, Value value, const Group *reader) {
  Group *group = group_of(graph, value);
  if (group && group != reader)
    group->is_read = true;
}

// `last_readers` has the latest stored vertex that reads each value at least once per element.
static void add_member(FusionGraph *graph, Vertex *vertex, GHashTable *last_readers) {
  Program *program = graph->program;
  Group *group = group_new(graph, vertex);
  int64_t domain = extent_bound(program, group->size);
  FOR_EACH_ITEM(const Input, read, vertex->reads) {
    try_join(graph, group, group_of(graph, read->value));
  }
  FOR_EACH_ITEM(const Input, read, vertex->reads) {
    if (extent_bound(program, value_extent(program, read->value)) < domain)
      continue;
    const Vertex *sibling = g_hash_table_lookup(last_readers, read->value.ptr);
    try_join(graph, group, sibling ? sibling->group : NULL);
    g_hash_table_insert(last_readers, (void *)read->value.ptr, vertex);
  }
  FOR_EACH_ITEM(const Input, read, vertex->reads) {
    mark_read(graph, read->value, group);
  }
}

void form_groups(FusionGraph *graph) {
  g_autoptr(GHashTable) last_readers = g_hash_table_new(NULL, NULL);
  FOR_EACH_POINTER(Vertex, vertex, *graph->vertices) {
    if (vertex->is_stored)
      add_member(graph, vertex, last_readers);
    for (int j = 0; !vertex->generator && j < operand_count(vertex->op); j++)
      mark_read(graph, operand(vertex->op, j), NULL);
  }
}
