// Decides which values get memory. Computing one again is usually cheaper than storing it, as long
// as that reads no more bytes than the value has: so a backward pass recomputes its activations.
#include "lib/sharding/values.h"
#include "passes/fuse/graph.h"

// Whether broadcasting `value` to the result of `op` repeats only along the last dimensions.
static bool repeats_in_order(Program *program, Op op, Value value) {
  const Layout *from = value_layout(program, value), *to = value_layout(program, result(op, 0));
  unsigned repeated = 0;
  for (int dim = 0, added = to->rank - from->rank; dim < to->rank; dim++)
    if (dim < added || extent_is(dim_extent(program, from->dims[dim - added]), 1))
      repeated |= 1U << dim;
  return !repeated || dims_are_last(program, to, repeated);
}

static bool reads_in_order(Program *program, const Vertex *user, Value value) {
  switch (user->generator->role) {
  case ROLE_VIEW:
    return true;
  case ROLE_MAP:
    return same_type(value, result(user->op, 0)) || repeats_in_order(program, user->op, value);
  case ROLE_REDUCE:
    return reduces_rows(program, user->op);
  default:
    return false;
  }
}

// Adds the vertex and its inlined operands to the expression. A kernel computes an op once for each
// index at which it is read, so each distinct index gets a new `visit` number.
static void walk(FusionGraph *graph, Vertex *vertex, int visit, bool in_order,
                 Expression *expression) {
  const Generator *generator = vertex->generator;
  int cost = generator->cost * (generator->role == ROLE_INDEX ? operand_count(vertex->op) : 1);
  expression->cost += cost;
  expression->code += MAX(cost, 1);
  for (int i = 0; i < operand_count(vertex->op); i++) {
    Value value = operand(vertex->op, i);
    Vertex *source = vertex_of(graph, value);
    bool stays = reads_in_order(graph->program, vertex, value);
    if (!source || !source->is_inlined || (i == 0 && generator->role == ROLE_UPDATE)) {
      Input read = {value, in_order && stays};
      g_array_append_val(expression->reads, read);
    } else if (!stays || source->visit != visit) {
      source->visit = stays ? visit : ++graph->visits;
      walk(graph, source, source->visit, in_order && stays, expression);
    }
  }
}

Expression expression_of(FusionGraph *graph, Vertex *vertex) {
  Expression expression = {NEW_ARRAY(Input)};
  walk(graph, vertex, ++graph->visits, true, &expression);
  return expression;
}

typedef struct {
  const Vertex *user; // one of them
  bool are_several, need_memory, are_nested, are_far;
  bool repeat;       // some element is read many times
  bool repeat_apart; // and not just along one row
} Uses;

static int64_t most_elements(Program *program, Value value) {
  return layout_local_elements(value_layout(program, value), largest_place(program));
}

static void survey_uses(const FusionGraph *graph, const Vertex *vertex, Value value, Uses *uses) {
  Program *program = graph->program;
  FOR_EACH_USE(use, value) {
    const Vertex *user = g_hash_table_lookup(graph->by_op, use_owner(use).ptr);
    if (!user || !user->generator ||
        (user->generator->role == ROLE_UPDATE && use_index(use) == 0)) {
      uses->need_memory = true;
      continue;
    }
    if (user->generator->role == ROLE_VIEW) {
      survey_uses(graph, vertex, result(user->op, 0), uses);
      continue;
    }
    uses->are_several |= uses->user && uses->user != user;
    uses->user = user;
    uses->repeat |= user->generator->rereads;
    uses->repeat_apart |= user->generator->rereads;
    uses->are_nested |= !same_block(user->op, vertex->op);
    uses->are_far |= user->calls_before - vertex->calls_before > NEAR_CALLS;
    int64_t own = most_elements(program, value),
            users = most_elements(program, result(user->op, 0));
    if (is_inlinable(user->generator->role) && users > own) {
      uses->repeat = true;
      uses->repeat_apart |= users < own * LONG_ROW || !reads_in_order(program, user, value);
    }
  }
}

// The bytes of the distinct values that are read, counting at most `most` elements of each.
static int64_t bytes_read(Program *program, const GArray *reads, int64_t most) {
  int64_t bytes = 0;
  FOR_EACH_ITEM(const Input, read, reads) {
    const Input *first = (const Input *)reads->data;
    while (!same_value(first->value, read->value))
      first++;
    if (first == read)
      bytes += MIN(most_elements(program, read->value), most) * dtype_bytes(dtype_of(read->value));
  }
  return bytes;
}

static bool is_worth_inlining(FusionGraph *graph, Vertex *vertex, const Uses *uses) {
  Expression expression = expression_of(graph, vertex);
  g_autoptr(GArray) reads = expression.reads;
  if (expression.code > MOST_EXPRESSION_CODE)
    return false;
  if (!uses->need_memory && !uses->are_nested && !uses->are_several && !uses->are_far &&
      !uses->repeat)
    return true;
  Value value = result(vertex->op, 0);
  int64_t elements = most_elements(graph->program, value);
  int64_t own = elements * dtype_bytes(dtype_of(value));
  // A far user would keep all of what is read alive, and not only the part that it needs.
  int64_t read = bytes_read(graph->program, reads, uses->are_far ? INT64_MAX : elements);
  if (uses->need_memory || uses->are_nested)
    return expression.cost <= TRIVIAL_COST && read <= own / REREAD_DIVISOR;
  // A value per row is small. If it is shared, some user may not work row by row, so store it.
  bool is_shared = uses->are_several || uses->are_far;
  bool is_recomputed_often = uses->repeat_apart || (uses->repeat && is_shared && elements > 1);
  return expression.cost <= (is_recomputed_often ? TRIVIAL_COST : RECOMPUTE_COST) &&
         (!is_shared || read <= own + own / REREAD_DIVISOR + FEW_BYTES);
}

void choose_stores(FusionGraph *graph) {
  FOR_EACH_POINTER(Vertex, vertex, *graph->vertices) {
    if (!vertex->generator)
      continue;
    if (vertex->generator->role == ROLE_VIEW) {
      vertex->is_inlined = true;
      continue;
    }
    Uses uses = {NULL};
    Value value = result(vertex->op, 0);
    survey_uses(graph, vertex, value, &uses);
    vertex->is_inlined = is_inlinable(vertex->generator->role) && uses.user &&
                         !g_hash_table_contains(graph->early_reads, vertex->op.ptr) &&
                         is_worth_inlining(graph, vertex, &uses);
    // Small constants are read straight from the library's data.
    bool is_small_constant =
        op_kind(vertex->op) == OP_CONSTANT && most_elements(graph->program, value) <= LONG_ROW;
    vertex->is_stored = (uses.need_memory || !vertex->is_inlined) && !is_small_constant;
    vertex->is_exported = uses.need_memory;
  }
}
