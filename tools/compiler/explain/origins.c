#include "tools/compiler/explain/origins.h"

#include "lib/ir/dialect.h"
#include "lib/ir/regions.h"
#include "lib/ops/ops.h"
#include "lib/sharding/layouts.h"
#include "tools/compiler/explain/plan.h"

static unsigned axis_mask(const Mesh *mesh, const DimSharding *dim) {
  unsigned mask = 0;
  for (int i = 0; i < dim->count; i++)
    mask |= mesh_axes_of(mesh, &dim->parts[i].axes);
  return mask;
}

// The mesh axes that both layouts use in the same place; none if their shapes differ.
static unsigned common_axes(Program *program, const Layout *a, const Layout *b) {
  const Mesh *mesh = &program->mesh;
  unsigned mask = mesh_axes_of(mesh, &a->pending) & mesh_axes_of(mesh, &b->pending);
  for (int i = 0; i < MAX(a->rank, b->rank); i++) {
    if (a->rank != b->rank || dim_whole_size(a->dims[i], program->symbols.max) !=
                                  dim_whole_size(b->dims[i], program->symbols.max))
      return 0;
    mask |= axis_mask(mesh, a->dims[i]) & axis_mask(mesh, b->dims[i]);
  }
  return mask;
}

// ---- Before propagation

typedef struct Note {
  const Annotation *annotation;
  MlirLocation written_at;
  struct Note *next; // of the same location
} Note;

struct Annotations {
  GHashTable *by_location; // the first Note of each marked location
  GHashTable *by_result;   // the Note of each "function/index"
  GPtrArray *notes;
};

static Note *note_create(Annotations *annotations, const Annotation *annotation, MlirLocation at) {
  Note *note = g_memdup2(&(Note){annotation, at}, sizeof *note);
  g_ptr_array_add(annotations->notes, note);
  return note;
}

// Layers share their source lines, so the value gets a unique location that prints as its old one.
static void note_value(Annotations *annotations, Value value, const Annotation *annotation,
                       MlirLocation written_at) {
  MlirLocation location = mlirValueGetLocation(value);
  Note *note = note_create(annotations, annotation, written_at);
  note->next = g_hash_table_lookup(annotations->by_location, location.ptr);
  if (!note->next) {
    MlirContext context = mlirLocationGetContext(location);
    location =
        mlirLocationFusedGet(context, 1, &location, int_attr(context, annotations->notes->len));
    if (mlirValueIsABlockArgument(value))
      mlirBlockArgumentSetLocation(value, location);
    else
      mlirOperationSetLocation(defining_op(value), location);
  }
  g_hash_table_insert(annotations->by_location, (void *)location.ptr, note);
}

static char *result_key(Op function, int index) {
  return g_strdup_printf("%s/%d", function_name(function), index);
}

static void note_function(Annotations *annotations, Program *program, Op function) {
  for (int i = 0; i < port_count(function, SIDE_ARGUMENT); i++) {
    const Annotation *annotation = port_annotation(program, function, SIDE_ARGUMENT, i);
    Value argument = port_value(function, SIDE_ARGUMENT, i);
    if (annotation)
      note_value(annotations, argument, annotation, mlirValueGetLocation(argument));
  }
  for (int i = 0; i < port_count(function, SIDE_RESULT); i++) {
    const Annotation *annotation = port_annotation(program, function, SIDE_RESULT, i);
    if (annotation)
      g_hash_table_insert(annotations->by_result, result_key(function, i),
                          note_create(annotations, annotation, op_location(function)));
  }
  FOR_EACH_NESTED_OP(op, function) {
    for (int i = 0; i < result_count(op) && attr(op, "sharding").ptr; i++) {
      const Annotation *annotation = value_annotation(program, result(op, i));
      MlirLocation location = op_location(op);
      if (annotation)
        note_value(annotations, result(op, i), annotation, location);
      // A constraint that already holds is erased, so its operand gets the note too.
      if (annotation && op_kind(op) == OP_CONSTRAINT)
        note_value(annotations, operand(op, 0), annotation, location);
    }
  }
}

Annotations *annotations_note(Program *program) {
  Annotations *annotations = g_new(Annotations, 1);
  *annotations = (Annotations){g_hash_table_new(NULL, NULL),
                               g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
                               g_ptr_array_new_with_free_func(g_free)};
  FOR_EACH_ENTRY(function, program) {
    note_function(annotations, program, function);
  }
  return annotations;
}

void annotations_destroy(Annotations *annotations) {
  g_hash_table_unref(annotations->by_location);
  g_hash_table_unref(annotations->by_result);
  g_ptr_array_unref(annotations->notes);
  g_free(annotations);
}

// ---- After the collectives are inserted

int origins_node(const Origins *origins, Value value) {
  return GPOINTER_TO_INT(g_hash_table_lookup(origins->numbering, value.ptr));
}

static TracedValue *node_at(const Origins *origins, int index) {
  return &g_array_index(origins->nodes, TracedValue, index);
}

static void add_node(Origins *origins, Program *program, Value value) {
  TracedValue node = {value, value_layout(program, value)};
  for (int axis = 0; axis < MAX_MESH_AXES; axis++)
    node.origin[axis] = ORIGIN_NONE;
  g_hash_table_insert(origins->numbering, (void *)value.ptr, GINT_TO_POINTER(origins->nodes->len));
  g_array_append_val(origins->nodes, node);
}

static void add_nodes(Origins *origins, Program *program, MlirBlock block) {
  for (int i = 0; i < argument_count(block); i++)
    add_node(origins, program, block_argument(block, i));
  FOR_EACH_OP(op, block) {
    for (int i = 0; i < region_count(op); i++)
      add_nodes(origins, program, op_block(op, i));
    for (int i = 0; i < result_count(op); i++)
      add_node(origins, program, result(op, i));
  }
}

static void apply_note(Program *program, TracedValue *node, const Note *note) {
  unsigned axes = note ? common_axes(program, node->layout, note->annotation->layout) : 0;
  if (!note || (!axes && node->layout != note->annotation->layout))
    return;
  if (!node->annotation) {
    node->annotation = sharding_attr_text(annotation_attr(program, note->annotation));
    node->annotated_at = note->written_at;
  }
  for (int axis = 0; axis < MAX_MESH_AXES; axis++) {
    if (axes >> axis & 1)
      node->origin[axis] = ORIGIN_ANNOTATION;
  }
}

// A tie is a set of values that one op links, such as the operands and result of an add.
typedef struct {
  const Origins *origins;
  GPtrArray *ties;    // of arrays of node indices
  GPtrArray *of_node; // of arrays of tie indices
} Ties;

static GArray *index_array(GPtrArray *owner) {
  GArray *array = NEW_ARRAY(int);
  g_ptr_array_add(owner, array);
  return array;
}

static void join_last_tie(Ties *ties, Value value) {
  int tie = (int)ties->ties->len - 1, node = origins_node(ties->origins, value);
  g_array_append_val((GArray *)ties->ties->pdata[tie], node);
  g_array_append_val((GArray *)ties->of_node->pdata[node], tie);
}

// Loops, branches and collectives link operand i only to result i and to its copies in regions.
static void tie_position(Ties *ties, Op op, int index) {
  index_array(ties->ties);
  join_last_tie(ties, result(op, index));
  if (forwards_operands(op) || region_count(op) == 0)
    join_last_tie(ties, operand(op, index));
  for (int region = 0; region < region_count(op); region++) {
    if (region_info(op, region).takes_operands)
      join_last_tie(ties, block_argument(op_block(op, region), index));
    if (region_info(op, region).yields_results)
      join_last_tie(ties, operand(region_yield(op, region), index));
  }
}

static void tie_op(Ties *ties, Op op) {
  if (op_has(op, TRAIT_RESHARDS) || forwards_operands(op) || region_count(op) > 0) {
    for (int i = 0; i < result_count(op); i++)
      tie_position(ties, op, i);
  } else if (result_count(op) > 0) {
    index_array(ties->ties);
    for (int i = 0; i < operand_count(op); i++)
      join_last_tie(ties, operand(op, i));
    for (int i = 0; i < result_count(op); i++)
      join_last_tie(ties, result(op, i));
  }
}

// A breadth-first search from all annotations of the axis at once.
static void trace_axis(Program *program, const Ties *ties, int axis) {
  const Origins *origins = ties->origins;
  g_autoptr(GArray) queue = NEW_ARRAY(int);
  g_autofree bool *visited = g_new0(bool, ties->ties->len + 1);
  for (int i = 0; i < (int)origins->nodes->len; i++) {
    if (node_at(origins, i)->origin[axis] == ORIGIN_ANNOTATION)
      g_array_append_val(queue, i);
  }
  for (guint head = 0; head < queue->len; head++) {
    int from = g_array_index(queue, int, head);
    FOR_EACH_ITEM(int, tie, (GArray *)ties->of_node->pdata[from]) {
      if (visited[*tie])
        continue;
      visited[*tie] = true;
      FOR_EACH_ITEM(int, to, (GArray *)ties->ties->pdata[*tie]) {
        TracedValue *node = node_at(origins, *to);
        if (node->origin[axis] == ORIGIN_NONE &&
            common_axes(program, node->layout, node->layout) >> axis & 1) {
          node->origin[axis] = from;
          g_array_append_val(queue, *to);
        }
      }
    }
  }
}

Origins origins_trace(Program *program, Op function, const Annotations *annotations) {
  Origins origins = {NEW_ARRAY(TracedValue), g_hash_table_new(NULL, NULL)};
  add_nodes(&origins, program, op_block(function, 0));
  FOR_EACH_ITEM(TracedValue, node, origins.nodes) {
    const Note *note =
        g_hash_table_lookup(annotations->by_location, mlirValueGetLocation(node->value).ptr);
    for (; note; note = note->next)
      apply_note(program, node, note);
  }
  for (int i = 0; i < port_count(function, SIDE_RESULT); i++) {
    g_autofree char *key = result_key(function, i);
    TracedValue *node =
        node_at(&origins, origins_node(&origins, port_value(function, SIDE_RESULT, i)));
    apply_note(program, node, g_hash_table_lookup(annotations->by_result, key));
  }

  g_autoptr(GPtrArray) all = g_ptr_array_new_with_free_func((GDestroyNotify)g_array_unref);
  g_autoptr(GPtrArray) of_node = g_ptr_array_new_with_free_func((GDestroyNotify)g_array_unref);
  Ties ties = {&origins, all, of_node};
  while (of_node->len < origins.nodes->len)
    index_array(of_node);
  FOR_EACH_NESTED_OP(op, function) {
    tie_op(&ties, op);
  }
  for (int axis = 0; axis < program->mesh.count; axis++)
    trace_axis(program, &ties, axis);
  return origins;
}

void origins_clear(Origins *origins) {
  g_array_unref(origins->nodes);
  g_hash_table_unref(origins->numbering);
}
