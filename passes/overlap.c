// On CUDA, starts each collective early and waits for it late, so that computation hides it.
//
//   gather w1, use w1, gather w2, use w2   becomes   gather w1, start w2, use w1, wait w2, use w2
//
// The start and the wait each slide until the ops that they have crossed take as long as the
// collective, and take along the views and kernels that must stay on their side. All ranks run the
// same program, so they keep one order. Every slide costs memory, so few collectives are in flight
// at once.
#include "lib/cost/timing.h"
#include "lib/cost/tuning.h"
#include "lib/memory/storage.h"
#include "lib/schedule/graph.h"
#include "lib/schedule/wait.h"
#include "passes/passes.h"

enum { EARLIER = -1, LATER = 1 };

typedef struct {
  Program *program;
  Machine machine;
  int64_t spare_bytes; // by which a peak may rise; INT64_MAX if memory is no concern
  OpGraph *graph;      // of the current block
  int64_t peak_bytes;  // alive in that block before any slide
  double *seconds;     // of each node, or 0
} Overlapper;

// ---- Sliding

static bool contains(PointerList list, const void *wanted) {
  FOR_EACH_POINTER(void, item, list) {
    if (item == wanted)
      return true;
  }
  return false;
}

// Slides cross the same ops again and again, so their times are kept.
static double seconds_of(const Overlapper *o, const OpNode *node) {
  double *seconds = &o->seconds[node - o->graph->nodes];
  if (!*seconds)
    *seconds = compute_seconds(o->program, &o->machine, node->op);
  return *seconds;
}

// One of them may be meant to overwrite it, which needs the other to stay first.
static bool read_same_buffer(const OpNode *a, const OpNode *b) {
  FOR_EACH_POINTER(LogicalBuffer, buffer, a->reads) {
    if (contains(b->reads, buffer))
      return true;
  }
  return false;
}

static bool may_cross(const OpNode *node, OpNode *const *moving, int count) {
  for (int i = 0; i < count; i++)
    if (contains(node->inputs, moving[i]) || contains(moving[i]->inputs, node) ||
        (moving[i]->kind == OP_KERNEL && read_same_buffer(node, moving[i])))
      return false;
  return true;
}

// Whether this is the wait of a collective that has started early.
static bool ends_an_overlap(OpNode *const *order, int place) {
  return order[place]->kind == OP_WAIT && !contains(order[place]->inputs, order[place - 1]);
}

// Slides the op at `start` in `direction`, past about `seconds` of computation.
static void slide(const Overlapper *o, int start, int direction, double seconds) {
  OpNode **order = o->graph->order;
  OpNode *moving[FARTHEST_SLIDE + 1] = {order[start]}, *crossed[FARTHEST_SLIDE];
  int moves = 1, crossings = 0, launches = 0;
  int useful_moves = 0, useful_crossings = 0; // up to the last op that computes
  for (int place = start + direction;
       seconds > 0 && moves + crossings <= FARTHEST_SLIDE && place >= 0; place += direction) {
    OpNode *node = order[place];
    launches += node_has(node, TRAIT_COLLECTIVE);
    // The terminator is pinned too.
    if ((node_has(node, TRAIT_PINNED) && node->kind != OP_WAIT) ||
        launches > MOST_CROSSED_LAUNCHES || (direction == EARLIER && ends_an_overlap(order, place)))
      break;
    if (!may_cross(node, moving, moves)) {
      if (node_has(node, TRAIT_PINNED) || !(node->kind == OP_KERNEL || node->is_free))
        break;
      moving[moves++] = node;
      continue;
    }
    crossed[crossings++] = node;
    double hidden = seconds_of(o, node);
    seconds -= hidden;
    if (hidden > 0) {
      useful_moves = moves;
      useful_crossings = crossings;
    }
  }

  int count = useful_crossings + useful_moves, first = MIN(start, start + (count - 1) * direction);
  if (!count)
    return;
  OpNode *before[FARTHEST_SLIDE + 1];
  memcpy((void *)before, (void *)&order[first], count * sizeof *before);
  for (int i = 0; i < count; i++)
    op_graph_put(o->graph, i < useful_crossings ? crossed[i] : moving[i - useful_crossings],
                 start + i * direction);
  if (o->spare_bytes == INT64_MAX ||
      update_live_bytes(o->graph, first, count) - o->peak_bytes <= o->spare_bytes)
    return;
  for (int i = 0; i < count; i++)
    op_graph_put(o->graph, before[i], first + i);
  update_live_bytes(o->graph, first, count);
}

// ---- Blocks

static void erase_wait(Op wait) {
  for (int i = 0; i < result_count(wait); i++)
    replace_uses(result(wait, i), operand(wait, i));
  mlirOperationDestroy(wait);
}

// What is left of a collective's time, given the computation between it and `place`.
static double seconds_to_hide(const Overlapper *o, const OpNode *launch, int place) {
  double seconds = collective_seconds(o->program, &o->machine, launch->op);
  while (--place > launch->place)
    seconds -= seconds_of(o, o->graph->order[place]);
  return seconds;
}

static void overlap_block(Overlapper *o, MlirBlock block) {
  bool has_collectives = false;
  FOR_EACH_OP(op, block) {
    for (int region = 0; is_control_flow(op) && region < region_count(op); region++)
      overlap_block(o, op_block(op, region));
    if (!op_has(op, TRAIT_COLLECTIVE))
      continue;
    has_collectives = true;
    if (!awaited_by(op).ptr)
      build_wait(o->program, op);
  }
  if (!has_collectives)
    return;

  g_autoptr(OpGraph) graph = o->graph = op_graph_new(block);
  g_autofree double *seconds = g_new0(double, graph->count);
  o->seconds = seconds;
  op_graph_find_buffers(graph, o->program);
  if (o->spare_bytes < INT64_MAX)
    o->peak_bytes = update_live_bytes(graph, 0, graph->count);
  OpNode **order = graph->order;
  for (int place = 0; place < graph->count; place++)
    if (node_has(order[place], TRAIT_COLLECTIVE))
      slide(o, place, EARLIER, seconds_to_hide(o, order[place], place));
  for (int place = graph->count - 1; place >= 0; place--)
    if (order[place]->kind == OP_WAIT)
      slide(o, place, LATER, seconds_to_hide(o, order[place]->inputs.pdata[0], place));
  op_graph_write_order(graph);
  for (int place = 1; place < graph->count; place++)
    if (order[place]->kind == OP_WAIT && !ends_an_overlap(order, place))
      erase_wait(order[place]->op);
}

bool overlap_within(Program *program, const Options *options, int64_t spare_bytes) {
  Overlapper o = {program, .spare_bytes = spare_bytes};
  if (!machine_init(&o.machine, program, options))
    return false;
  FOR_EACH_ENTRY(function, program) {
    overlap_block(&o, op_block(function, 0));
  }
  return true;
}

bool overlap(Program *program, const Options *options) {
  return options->target != TARGET_CUDA || overlap_within(program, options, INT64_MAX);
}
