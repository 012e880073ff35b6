// Launches collectives early and waits for them late. PyTorch runs a collective beside the ops
// between its launch and its wait, on any back end.
//
//   gather w1, use w1, gather w2, use w2, reduce dw2, dw1 = ..., reduce dw1, return
//   gather w1, gather w2, wait w1, use w1, wait w2, use w2, reduce dw2, dw1 = ..., reduce dw1,
//   wait...
//
// It goes through the ops in their order. Before each, it launches those of the next collectives
// whose operands are at hand. A wait is put off until an op needs it, and so are the cheap ops that
// only lead from it to the block's results. Nothing here depends on the speed of a link, which may
// be far below the machine model's: only memory bounds how much is in flight.
#include "lib/cost/tuning.h"
#include "lib/schedule/graph.h"
#include "lib/schedule/wait.h"
#include "lib/sharding/values.h"
#include "passes/export_fx/kernel_op.h"
#include "passes/export_fx/steps.h"

// How many gathers ahead, and through how many cheap ops, to look for one that can start.
enum { LOOKAHEAD = 16, MOST_PREPARING_OPS = 1024 };

typedef struct {
  bool is_tail;                   // no heavy op depends on the node
  const OpNode *last_heavy_input; // that it depends on, or else the block's first node
} NodeFacts;

typedef struct {
  Program *program;
  OpGraph *graph;
  OpNode *cursor;       // the ops before it are scheduled or put off
  NodeFacts *facts;     // of each node
  GPtrArray *in_flight; // the unscheduled waits of scheduled launches, oldest first
  int64_t budget;
  int least_in_flight;
  // The collectives still to launch: gathers in program order, and others by last_heavy_input.
  GQueue gathers, others;
} Scheduler;

static bool is_heavy(const OpNode *node) {
  return node->kind == OP_EINSUM || node->kind == OP_ATTENTION ||
         node->kind == OP_ATTENTION_BACKWARD || region_count(node->op) || is_kernel_op(node->op);
}

static NodeFacts *facts_of(const Scheduler *s, const OpNode *node) {
  return &s->facts[node - s->graph->nodes];
}

static bool is_tail(const Scheduler *s, const OpNode *node) {
  return facts_of(s, node)->is_tail;
}

static int64_t launch_bytes(const Scheduler *s, const OpNode *launch) {
  int64_t bytes = 0;
  for (int i = 0; i < operand_count(launch->op); i++)
    bytes += MAX(most_bytes(s->program, operand(launch->op, i)),
                 most_bytes(s->program, result(launch->op, i)));
  return bytes;
}

// Schedules the node after all that it needs.
static void schedule(Scheduler *s, OpNode *node) {
  g_autoptr(GPtrArray) stack = g_ptr_array_new();
  g_ptr_array_add(stack, node);
  while (stack->len) {
    OpNode *top = stack->pdata[stack->len - 1];
    guint height = stack->len;
    for (guint i = top->inputs.len; i-- > 0;)
      if (!is_scheduled(top->inputs.pdata[i]))
        g_ptr_array_add(stack, top->inputs.pdata[i]);
    if (stack->len > height)
      continue;
    g_ptr_array_remove_index(stack, height - 1);
    if (is_scheduled(top))
      continue;
    op_graph_append(s->graph, top);
    if (is_group_op(top->op))
      g_ptr_array_add(s->in_flight, top->users.pdata[0]);
    else if (top->kind == OP_WAIT)
      g_ptr_array_remove(s->in_flight, top);
  }
}

// Whether the op may run ahead of its place, to let a collective start.
static bool only_prepares(const OpNode *node) {
  return !is_heavy(node) && !is_group_op(node->op) && node->kind != OP_WAIT;
}

static bool is_at_hand(const OpNode *node, int *budget) {
  FOR_EACH_POINTER(OpNode, input, node->inputs) {
    if (!is_scheduled(input) &&
        (!only_prepares(input) || --*budget < 0 || !is_at_hand(input, budget)))
      return false;
  }
  return true;
}

// Whether the launches in flight that are tails, or those that are not, leave room for more bytes.
static bool has_room(const Scheduler *s, bool of_tails, int64_t bytes, int launches) {
  FOR_EACH_POINTER(OpNode, wait, *s->in_flight) {
    if (is_tail(s, wait) == of_tails) {
      bytes += launch_bytes(s, wait->inputs.pdata[0]);
      launches++;
    }
  }
  return launches <= s->least_in_flight || bytes <= s->budget;
}

static void launch_early(Scheduler *s) {
  // These may stand far from their operands: a weight's gradient is reduced just before the return.
  for (GList *link = s->others.head, *next; link; link = next) {
    OpNode *launch = link->data;
    next = link->next;
    if (facts_of(s, launch)->last_heavy_input > s->cursor)
      break;
    if (!is_scheduled(launch) && is_at_hand(launch, &(int){MOST_PREPARING_OPS}))
      schedule(s, launch);
    if (is_scheduled(launch))
      g_queue_delete_link(&s->others, link);
  }
  GList *link = s->gathers.head;
  for (int seen = 0; link && seen < LOOKAHEAD;) {
    OpNode *launch = link->data;
    GList *own = link;
    link = link->next;
    if (!is_scheduled(launch) && is_at_hand(launch, &(int){MOST_PREPARING_OPS})) {
      // Gathers keep their order, so that the first that is needed is the first that is sent.
      if (!has_room(s, is_tail(s, launch), launch_bytes(s, launch), 1))
        break;
      schedule(s, launch);
    }
    if (is_scheduled(launch))
      g_queue_delete_link(&s->gathers, own);
    else
      seen++;
  }
}

static bool lacks_input(const OpNode *node) {
  FOR_EACH_POINTER(OpNode, input, node->inputs) {
    if (!is_scheduled(input))
      return true;
  }
  return false;
}

// Schedules the ops that were put off and waited only for this node.
static void release_users(Scheduler *s, const OpNode *node) {
  for (OpNode *user = (OpNode *)node + 1; user < s->cursor; user++) {
    if (!is_scheduled(user) && user->kind != OP_WAIT && !lacks_input(user))
      schedule(s, user);
  }
}

// A reduction in flight holds its operand, such as a whole gradient.
static void finish_old_tails(Scheduler *s) {
  while (!has_room(s, true, 0, 0)) {
    OpNode **oldest = (OpNode **)s->in_flight->pdata;
    while (!is_tail(s, *oldest))
      oldest++;
    OpNode *wait = *oldest;
    schedule(s, wait);
    release_users(s, wait);
  }
}

static bool may_put_off(const Scheduler *s, const OpNode *node) {
  return node->kind == OP_WAIT || (lacks_input(node) && !is_heavy(node) &&
                                   (is_tail(s, node) || node_has(node, TRAIT_REARRANGES)));
}

static int by_last_heavy_input(gconstpointer a, gconstpointer b, void *scheduler) {
  const OpNode *x = facts_of(scheduler, a)->last_heavy_input;
  const OpNode *y = facts_of(scheduler, b)->last_heavy_input;
  return (x > y) - (x < y);
}

static void find_facts(Scheduler *s) {
  OpGraph *graph = s->graph;
  for (int i = graph->count; i-- > 0;) {
    s->facts[i].is_tail = !is_heavy(&graph->nodes[i]);
    FOR_EACH_POINTER(OpNode, user, graph->nodes[i].users) {
      s->facts[i].is_tail &= is_tail(s, user);
    }
  }
  FOR_EACH_OP_NODE(node, graph) {
    const OpNode **last = &facts_of(s, node)->last_heavy_input;
    *last = graph->nodes;
    FOR_EACH_POINTER(OpNode, input, node->inputs) {
      *last = MAX(*last, is_heavy(input) ? input : facts_of(s, input)->last_heavy_input);
    }
    if (is_group_op(node->op))
      g_queue_push_tail(node->kind == OP_GROUP_ALL_GATHER ? &s->gathers : &s->others, node);
  }
  g_queue_sort(&s->others, by_last_heavy_input, s);
}

void overlap_collectives(Program *program, const Options *options, MlirBlock block) {
  FOR_EACH_OP(op, block) {
    for (int region = 0; region < region_count(op); region++)
      overlap_collectives(program, options, op_block(op, region));
    if (is_group_op(op))
      build_wait(program, op);
  }
  g_autoptr(OpGraph) graph = op_graph_new(block);
  g_autofree NodeFacts *facts = g_new(NodeFacts, graph->count);
  g_autoptr(GPtrArray) in_flight = g_ptr_array_new();
  Scheduler s = {program, graph, graph->nodes, facts, in_flight, IN_FLIGHT_BYTES, LEAST_IN_FLIGHT};
  if (options->memory_limit) {
    s.budget = MIN(s.budget, options->memory_limit / SLACK_DIVISOR);
    s.least_in_flight = 1;
  }
  find_facts(&s);
  op_graph_unschedule(graph, FORWARD);
  for (; s.cursor < graph->terminator; s.cursor++) {
    if (is_scheduled(s.cursor) || may_put_off(&s, s.cursor))
      continue;
    if (is_heavy(s.cursor) || lacks_input(s.cursor)) {
      FOR_EACH_POINTER(OpNode, input, s.cursor->inputs) {
        launch_early(&s);
        schedule(&s, input);
      }
      launch_early(&s);
      finish_old_tails(&s);
    }
    schedule(&s, s.cursor);
  }
  launch_early(&s);
  FOR_EACH_OP_NODE(node, graph) {
    schedule(&s, node);
  }
  op_graph_write_order(graph);
  g_queue_clear(&s.gathers);
  g_queue_clear(&s.others);
}
