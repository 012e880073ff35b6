// --spmd-find-weights: marks the state that a function trains, so that it never starts as zeros.
//
// State is trained if its new value is its old one plus a correction that was computed from the old
// one by a matrix product or a gradient:
//
//   w' = 0.99 * w - rate * gradient(loss(w))   trained
//   m' = 0.9 * m + gradient(loss(w))           not trained: the gradient does not depend on m
//   h' = tanh(einsum(h, u) + x)                not trained: the old value is not a term of the new
//
// The gradient of a last layer's bias takes only a sum over the batch, as a running mean does. So a
// reduction counts as a product too, but only in a function that trains other state.
//
// The function becomes a list of edges between values. Facts then spread along the edges, for 64
// state tensors at a time, each of which has one bit of every mask.
#include "lib/ir/function.h"
#include "lib/ir/regions.h"
#include "passes/passes.h"

enum { BATCH = 64 };

// How a value is related to the old value of each state tensor.
typedef struct {
  uint64_t depends;    // in any way
  uint64_t contracted; // by way of a matrix product or a gradient
  uint64_t carries;    // the old value, perhaps scaled, is one of its terms
  uint64_t corrected;  // it carries the old value, and another of its terms is contracted
} Facts;

typedef enum {
  EDGE_FEEDS,
  EDGE_REDUCES,
  EDGE_CONTRACTS,
  EDGE_COPIES,
  EDGE_ADDS,
  EDGE_SCALES
} EdgeKind;

typedef struct {
  EdgeKind kind;
  int from, to;
  int other; // what `from` is added to or scaled by
} Dependence;

typedef struct {
  GHashTable *numbers; // of the values, from 1
  GArray *edges;
  bool reductions_contract;
} ValueGraph;

static int number_of(ValueGraph *graph, Value value) {
  int number = GPOINTER_TO_INT(g_hash_table_lookup(graph->numbers, value.ptr));
  if (!number) {
    number = (int)g_hash_table_size(graph->numbers) + 1;
    g_hash_table_insert(graph->numbers, (void *)value.ptr, GINT_TO_POINTER(number));
  }
  return number;
}

static void add_edge(ValueGraph *graph, EdgeKind kind, Value from, Value to, Value other) {
  Dependence edge = {kind, number_of(graph, from), number_of(graph, to),
                     other.ptr ? number_of(graph, other) : 0};
  g_array_append_val(graph->edges, edge);
}

// The operands of `op` become the results of `owner`, and for a loop its regions' arguments too.
static void add_copies(ValueGraph *graph, Op op, Op owner) {
  for (int i = 0; i < MIN(operand_count(op), result_count(owner)); i++) {
    add_edge(graph, EDGE_COPIES, operand(op, i), result(owner, i), NO_VALUE);
    for (int region = 0; is_loop(owner) && region < region_count(owner); region++)
      add_edge(graph, EDGE_COPIES, operand(op, i), block_argument(op_block(owner, region), i),
               NO_VALUE);
  }
}

static EdgeKind edge_kind(Op op, int index) {
  switch (op_kind(op)) {
  case OP_EINSUM:
  case OP_CONVOLUTION:
  case OP_CONVOLUTION_INPUT_GRADIENT:
  case OP_CONVOLUTION_KERNEL_GRADIENT:
  case OP_GRADIENT:
    return EDGE_CONTRACTS;
  case OP_REDUCE:
    return EDGE_REDUCES;
  case OP_ADD:
  case OP_SUB:
    return EDGE_ADDS;
  case OP_SCATTER:
    return index == 0 && attr_is(op, "kind", "sum") ? EDGE_ADDS : EDGE_FEEDS;
  case OP_MUL:
  case OP_DIV:
    return EDGE_SCALES;
  case OP_CAST:
  case OP_RESHAPE:
  case OP_TRANSPOSE:
  case OP_CONSTRAINT:
  case OP_STOP_GRADIENT:
  case OP_WHERE:
  case OP_MIN:
  case OP_MAX:
    return EDGE_COPIES;
  default:
    return EDGE_FEEDS;
  }
}

static void add_op(ValueGraph *graph, Op op) {
  if (forwards_operands(op)) {
    add_copies(graph, op, op);
  } else if (op_kind(op) == OP_YIELD) {
    if (block_info(parent_block(op)).runs != RUNS_BEFORE_TRIP)
      add_copies(graph, op, parent_op(op));
  } else if (result_count(op) > 0) {
    for (int i = 0; i < operand_count(op); i++) {
      EdgeKind edge = edge_kind(op, i);
      add_edge(graph, edge, operand(op, i), result(op, 0),
               edge == EDGE_ADDS || edge == EDGE_SCALES ? operand(op, 1 - i) : NO_VALUE);
    }
    // Other results hang off the first, so a gradient of n weights needs 2n edges and not n * n.
    for (int i = 1; !is_control_flow(op) && i < result_count(op); i++)
      add_edge(graph, EDGE_FEEDS, result(op, 0), result(op, i), NO_VALUE);
  }
}

// Returns whether it learned anything.
static bool follow_edge(const ValueGraph *graph, const Dependence *edge, Facts *facts) {
  Facts from = facts[edge->from], other = facts[edge->other], before = facts[edge->to];
  Facts *to = &facts[edge->to];
  to->depends |= from.depends;
  bool contracts =
      edge->kind == EDGE_CONTRACTS || (edge->kind == EDGE_REDUCES && graph->reductions_contract);
  to->contracted |= contracts ? from.depends : from.contracted;
  if (edge->kind == EDGE_COPIES || edge->kind == EDGE_ADDS || edge->kind == EDGE_SCALES) {
    // A factor that depends on the state itself is the gate of a recurrent cell.
    to->carries |= edge->kind == EDGE_SCALES ? from.carries & ~other.depends : from.carries;
    to->corrected |=
        from.corrected | (edge->kind == EDGE_ADDS ? from.carries & other.contracted : 0);
  }
  return memcmp(to, &before, sizeof before) != 0;
}

typedef struct {
  int argument, old_value, new_value;
} Update;

// Returns a bit for each of at most BATCH updates.
static uint64_t find_trained(const ValueGraph *graph, const Update *updates, int count) {
  g_autofree Facts *facts = g_new0(Facts, g_hash_table_size(graph->numbers) + 1);
  for (int i = 0; i < count; i++)
    facts[updates[i].old_value] = (Facts){.depends = UINT64_C(1) << i, .carries = UINT64_C(1) << i};
  for (bool learned = true; learned;) {
    learned = false;
    FOR_EACH_ITEM(const Dependence, edge, graph->edges) {
      learned |= follow_edge(graph, edge, facts);
    }
  }
  uint64_t trained = 0;
  for (int i = 0; i < count; i++)
    trained |= facts[updates[i].new_value].corrected & UINT64_C(1) << i;
  return trained;
}

static void mark_weights(Program *program, Op function) {
  g_autoptr(GHashTable) numbers = g_hash_table_new(NULL, NULL);
  g_autoptr(GArray) edges = NEW_ARRAY(Dependence);
  ValueGraph graph = {numbers, edges};
  g_autofree Update *updates = g_new(Update, port_count(function, SIDE_RESULT) + 1);
  int count = 0;
  for (int i = 0; i < port_count(function, SIDE_RESULT); i++) {
    int at = updated_argument(function, i);
    StateKind kind = at < 0 ? STATE_ZEROS : argument_state(function, at);
    if (kind == STATE_UNSPECIFIED || kind == STATE_LOADED)
      updates[count++] = (Update){at, number_of(&graph, port_value(function, SIDE_ARGUMENT, at)),
                                  number_of(&graph, port_value(function, SIDE_RESULT, i))};
  }
  if (!count)
    return;
  FOR_EACH_NESTED_OP(op, function) {
    add_op(&graph, op);
  }

  for (int first = 0; first < count && !graph.reductions_contract; first += BATCH)
    graph.reductions_contract = find_trained(&graph, updates + first, MIN(BATCH, count - first));

  g_autofree MlirAttribute *marks = g_new(MlirAttribute, port_count(function, SIDE_ARGUMENT));
  for (int i = 0; i < port_count(function, SIDE_ARGUMENT); i++)
    marks[i] = port_attr(function, SIDE_ARGUMENT, i, "spmd.state");
  for (int first = 0; first < count; first += BATCH)
    for (uint64_t trained = find_trained(&graph, updates + first, MIN(BATCH, count - first));
         trained; trained &= trained - 1)
      marks[updates[first + __builtin_ctzll(trained)].argument] =
          string_attr(program->context, "trained");
  set_port_attrs(function, SIDE_ARGUMENT, "spmd.state", marks);
}

bool find_weights(Program *program, const Options *options G_GNUC_UNUSED) {
  FOR_EACH_ENTRY(function, program) {
    mark_weights(program, function);
  }
  return true;
}
