#include "lib/kernel/schedule.h"

#include "lib/kernel/interior.h"
#include "lib/support/threshold.h"

#include <string.h>

// A lane that adds up more floats than this does so in f64, since an f32 sum would drift.
#define LONGEST_F32_SUM threshold("f32_sum_terms", 128)

typedef struct {
  Scalar node;
  ScalarType type;
  Value address;
} Accumulator;

struct Sweep {
  int nest;
  bool vectorised;
  bool *needed; // by node
  GArray *accumulators;
};

static Scalar node_at(const Schedule *s, guint id) {
  return s->e.body->nodes->pdata[id];
}

int64_t innermost_bound(const Body *body, const LoopNest *nest) {
  return nest->count ? extent_bound(body->program, nest->loops[nest->count - 1]) : 1;
}

int64_t innermost_factor(const LoopNest *nest) {
  return nest->count ? nest->loops[nest->count - 1]->constant : 1;
}

bool prefers_across_items(const Body *body, int64_t shortest_row) {
  if (body->ordered || body->columns)
    return true;
  for (guint nest = ITEM_NEST + 1; nest < body->nests->len; nest++)
    if (extent_bound(body->program, body_nest(body, (int)nest)->size) >= shortest_row)
      return false;
  return true;
}

static Sweep *sweep_new(const Schedule *s, int nest) {
  Sweep *sweep = g_new(Sweep, 1);
  *sweep =
      (Sweep){nest, (nest == ITEM_NEST) == s->across_items, g_new0(bool, s->e.body->nodes->len),
              g_array_new(false, false, sizeof(Accumulator))};
  return sweep;
}

static void sweep_free(Sweep *sweep) {
  g_array_unref(sweep->accumulators);
  g_free(sweep->needed);
  g_free(sweep);
}

// An inner sweep leaves the item's own nodes, and all that those use, to the sweep over the items.
static void need_arguments(const Schedule *s, Sweep *sweep) {
  for (guint id = s->e.body->nodes->len; id-- > 0;) {
    Scalar node = node_at(s, id);
    if (sweep->needed[id] && (sweep->nest == ITEM_NEST || node->nest == sweep->nest))
      for (int i = 0; i < 3; i++)
        if (node->args[i])
          sweep->needed[node->args[i]->id] = true;
  }
}

static Value accumulator_load(Schedule *s, const Accumulator *accumulator) {
  Builder *b = &s->e.b;
  return llvm_load(b, llvm_type(b, accumulator->type, s->e.width), accumulator->address, 0);
}

static void accumulator_add(Schedule *s, Sweep *sweep, Scalar node) {
  Emitter *e = &s->e;
  int64_t terms = extent_bound(e->b.program, body_nest(e->body, sweep->nest)->size);
  if (sweep->vectorised)
    terms /= (int64_t)e->width * s->team;
  bool widens = node->type == F32 && node->detail == S_ADD && terms > LONGEST_F32_SUM;
  Accumulator accumulator = {node, widens ? F64 : node->type};
  accumulator.address = llvm_variable(&e->b, llvm_type(&e->b, accumulator.type, e->width));
  Value start = llvm_convert(&e->b, S_EXTEND, accumulator.type, emit_vector(e, node->args[1]));
  llvm_store(&e->b, start, accumulator.address, 0);
  g_array_append_val(sweep->accumulators, accumulator);
}

static Value accumulator_update(Schedule *s, const Sweep *sweep, const Accumulator *accumulator) {
  Emitter *e = &s->e;
  Scalar node = accumulator->node;
  Value term = emit_vector(e, node->args[0]);
  if (sweep->vectorised && e->mask.ptr)
    term = llvm_select(&e->b, e->mask, term, emit_vector(e, node->args[1]));
  Value total = llvm_binary(&e->b, (Opcode)node->detail, accumulator_load(s, accumulator),
                            llvm_convert(&e->b, S_EXTEND, accumulator->type, term));
  llvm_store(&e->b, total, accumulator->address, 0);
  return total;
}

static void accumulator_finish(Schedule *s, const Sweep *sweep, const Accumulator *accumulator) {
  Scalar node = accumulator->node;
  Value total = accumulator_load(s, accumulator);
  if (sweep->vectorised)
    total = llvm_fold(&s->e.b, (Opcode)node->detail, total);
  total = llvm_convert(&s->e.b, S_TRUNCATE, node->type, total);
  if (s->team > 1)
    total = s->combine(s, (Opcode)node->detail, total);
  s->e.lanes[node->id] = (Lanes){total};
}

// Emits the nodes of one stage, or of all if `stage` is negative, but no reductions or stores.
static void emit_level(Schedule *s, const Sweep *sweep, Level level, int stage) {
  for (guint id = 0; id < s->e.body->nodes->len; id++) {
    Scalar node = node_at(s, id);
    if (!sweep->needed[id] || node->level != level || (stage >= 0 && node->stage != stage) ||
        (s->outcomes && s->outcomes[id] >= 0))
      continue;
    if (node->opcode == S_SCAN) {
      Value total =
          accumulator_update(s, sweep, &g_array_index(sweep->accumulators, Accumulator, 0));
      s->e.lanes[id] = (Lanes){llvm_convert(&s->e.b, S_TRUNCATE, node->type, total)};
    } else if (node->opcode != S_REDUCE && node->opcode != S_STORE) {
      emit_node(&s->e, node);
    }
  }
}

// Stores come after all loads of their iteration, since a result may be in an operand's place.
static void emit_stores(Schedule *s, const Sweep *sweep) {
  const GPtrArray *stores = s->e.body->stores;
  for (guint i = 0; i < stores->len; i++) {
    Scalar store = stores->pdata[i];
    if (sweep->needed[store->id] && store->nest == sweep->nest)
      emit_node(&s->e, store);
  }
}

static bool is_result_of(Scalar node, int nest, int stage) {
  if (stage < 0)
    return node->opcode == S_STORE && node->nest == nest;
  return node->opcode == S_REDUCE && node->over == nest && node->stage == stage;
}

// Computes the reductions of one stage over `nest`, or if `stage` is negative its stores.
static void run_inner(Schedule *s, const Sweep *items, int nest, int stage) {
  Emitter *e = &s->e;
  const LoopNest *loops = body_nest(e->body, nest);
  Sweep *sweep = sweep_new(s, nest);
  if (sweep->vectorised)
    e->width = s->inner_width(s, loops);
  bool has_work = false;
  for (guint id = 0; id < e->body->nodes->len; id++) {
    Scalar node = node_at(s, id);
    if (!items->needed[id] || !(is_result_of(node, nest, stage) || node->opcode == S_SCAN))
      continue;
    has_work = true;
    sweep->needed[node->opcode == S_REDUCE ? node->args[0]->id : node->id] = true;
    if (node->opcode != S_STORE)
      accumulator_add(s, sweep, node);
  }
  if (has_work) {
    need_arguments(s, sweep);
    if (sweep->vectorised)
      s->share_sweep(s, sweep, loops);
    else
      sweep_range(s, sweep, llvm_index(&e->b, 0), emit_extent(&s->e, loops->size), true);
  }
  for (guint i = 0; stage >= 0 && i < sweep->accumulators->len; i++)
    accumulator_finish(s, sweep, &g_array_index(sweep->accumulators, Accumulator, i));
  if (sweep->vectorised)
    e->width = 1;
  sweep_free(sweep);
}

static void emit_item(Schedule *s, const Sweep *items) {
  const Body *body = s->e.body;
  int last_stage = 0, nests = (int)body->nests->len;
  for (guint i = 0; i < body->stores->len; i++)
    last_stage = MAX(last_stage, ((Scalar)body->stores->pdata[i])->stage);
  for (int stage = 0; stage <= last_stage; stage++) {
    emit_level(s, items, LEVEL_ITEM, stage);
    for (int nest = ITEM_NEST + 1; nest < nests; nest++)
      run_inner(s, items, nest, stage < last_stage ? stage + 1 : -1);
  }
  if (s->team == 1) {
    emit_stores(s, items);
    return;
  }
  MlirBlock after = llvm_if(&s->e.b, llvm_compare(&s->e.b, EQ, s->member, llvm_index(&s->e.b, 0)));
  emit_stores(s, items);
  llvm_end_if(&s->e.b, after);
}

static int sweep_width(const Schedule *s, const Sweep *sweep) {
  return sweep->vectorised ? s->e.width : 1;
}

static void emit_iteration(Schedule *s, const Sweep *sweep, Value index, bool whole) {
  const LoopNest *nest = body_nest(s->e.body, sweep->nest);
  int width = sweep_width(s, sweep);
  if (nest->count)
    s->e.loops[sweep->nest != ITEM_NEST][nest->count - 1] =
        (Lanes){index, width > 1, whole ? width & -width : 0};
  if (sweep->nest == ITEM_NEST) {
    emit_item(s, sweep);
    return;
  }
  emit_level(s, sweep, LEVEL_INNER, -1);
  for (guint i = 0; i < sweep->accumulators->len; i++) {
    const Accumulator *accumulator = &g_array_index(sweep->accumulators, Accumulator, i);
    if (accumulator->node->opcode == S_REDUCE)
      accumulator_update(s, sweep, accumulator);
  }
  emit_stores(s, sweep);
}

// Sets the loops of the row that holds `iteration`, and returns its place in that row.
static Value enter_row(Schedule *s, const Sweep *sweep, Value iteration) {
  Builder *b = &s->e.b;
  const LoopNest *nest = body_nest(s->e.body, sweep->nest);
  Lanes *loops = s->e.loops[sweep->nest != ITEM_NEST];
  ScalarType type =
      extent_bound(b->program, nest->size) <= threshold("narrow_counter", UINT32_MAX) ? I32 : I64;
  Value rest = llvm_convert(b, S_TRUNCATE, type, iteration);
  for (int i = nest->count - 1; i > 0; i--) {
    Value size = llvm_convert(b, S_TRUNCATE, type, emit_extent(&s->e, nest->loops[i]));
    loops[i] = (Lanes){llvm_convert(b, S_ZERO_EXTEND, I64, llvm_binary(b, S_UREM, rest, size))};
    rest = llvm_binary(b, S_UDIV, rest, size);
  }
  loops[0] = (Lanes){llvm_convert(b, S_ZERO_EXTEND, I64, rest)};
  emit_level(s, sweep, sweep->nest == ITEM_NEST ? LEVEL_ITEM_ROW : LEVEL_INNER_ROW, -1);
  return nest->count > 1 ? loops[nest->count - 1].value : iteration;
}

// One vector from `first` on, without the lanes from `end` on.
static void emit_masked_iteration(Schedule *s, const Sweep *sweep, Value first, Value end) {
  Builder *b = &s->e.b;
  int width = sweep_width(s, sweep);
  Value left = llvm_binary(b, S_MIN, llvm_binary(b, S_SUB, end, first), llvm_index(b, width));
  s->e.mask = llvm_compare(b, LT, llvm_steps(b, I32, 1, width),
                           llvm_splat(b, llvm_convert(b, S_TRUNCATE, I32, left), width));
  emit_iteration(s, sweep, first, false);
  s->e.mask = NO_VALUE;
}

// The tests are constants here, so LLVM drops them with their masks and unused loads.
static void emit_interior_iteration(Schedule *s, const Sweep *sweep, const Interior *interior,
                                    Value index, bool whole) {
  Emitter *e = &s->e;
  Lanes *outside = e->lanes;
  g_autofree Lanes *inside = e->lanes = g_memdup2(outside, e->body->nodes->len * sizeof(Lanes));
  for (guint id = 0; id < e->body->nodes->len; id++)
    if (interior->outcomes[id] >= 0)
      inside[id] = (Lanes){llvm_integer(&e->b, I1, interior->outcomes[id], 1)};
  s->outcomes = interior->outcomes;
  emit_iteration(s, sweep, index, whole);
  s->outcomes = NULL;
  e->lanes = outside;
}

// As many vectors as lie within the interior, then one with all tests, and so on to the row's end.
static void sweep_split_row(Schedule *s, const Sweep *sweep, const Interior *interior, Value first,
                            Value end, bool whole) {
  Builder *b = &s->e.b;
  Value width = llvm_index(b, s->e.width), inner_begin = first, inner_end = end;
  emit_interior_range(&s->e, interior, &inner_begin, &inner_end);
  inner_end = llvm_binary(b, S_SUB, inner_end, llvm_index(b, s->e.width - 1));
  LlvmLoop row = llvm_loop(b, first, end);
  Value is_inside = llvm_compare(b, GE, row.index, inner_begin);
  LlvmLoop inner = llvm_loop(b, row.index, llvm_select(b, is_inside, inner_end, row.index));
  emit_interior_iteration(s, sweep, interior, inner.index, whole);
  llvm_end_loop(b, &inner, llvm_binary(b, S_ADD, inner.index, width));
  MlirBlock after = llvm_if(b, llvm_compare(b, LT, inner.index, end));
  if (whole)
    emit_iteration(s, sweep, inner.index, true);
  else
    emit_masked_iteration(s, sweep, inner.index, end);
  llvm_end_if(b, after);
  llvm_end_loop(b, &row, llvm_binary(b, S_ADD, inner.index, width));
}

// Whole vectors, then one under a mask.
static void sweep_row(Schedule *s, const Sweep *sweep, Value first, Value end, bool whole) {
  Builder *b = &s->e.b;
  int width = sweep_width(s, sweep);
  g_autoptr(Interior) interior =
      width > 1 ? interior_find(s->e.body, sweep->nest, sweep->needed) : NULL;
  if (interior) {
    sweep_split_row(s, sweep, interior, first, end, whole);
    return;
  }
  if (innermost_bound(s->e.body, body_nest(s->e.body, sweep->nest)) >= width) {
    LlvmLoop loop =
        llvm_loop(b, first, whole ? end : llvm_binary(b, S_SUB, end, llvm_index(b, width - 1)));
    emit_iteration(s, sweep, loop.index, whole);
    llvm_end_loop(b, &loop, llvm_binary(b, S_ADD, loop.index, llvm_index(b, width)));
    first = loop.index;
  }
  if (whole || width == 1)
    return;
  MlirBlock after = llvm_if(b, llvm_compare(b, LT, first, end));
  emit_masked_iteration(s, sweep, first, end);
  llvm_end_if(b, after);
}

void sweep_range(Schedule *s, Sweep *sweep, Value begin, Value end, bool whole) {
  Builder *b = &s->e.b;
  const LoopNest *nest = body_nest(s->e.body, sweep->nest);
  if (nest->count <= 1) {
    sweep_row(s, sweep, begin, end, whole);
    return;
  }
  LlvmLoop rows = llvm_loop(b, begin, end);
  Value first = enter_row(s, sweep, rows.index);
  Value room = llvm_binary(b, S_SUB, emit_extent(&s->e, nest->loops[nest->count - 1]), first);
  Value count = llvm_binary(b, S_MIN, room, llvm_binary(b, S_SUB, end, rows.index));
  sweep_row(s, sweep, first, llvm_binary(b, S_ADD, first, count), whole);
  llvm_end_loop(b, &rows, llvm_binary(b, S_ADD, rows.index, count));
}

void sweep_strided(Schedule *s, Sweep *sweep, Value first, Value step, Value end) {
  Builder *b = &s->e.b;
  LlvmLoop loop = llvm_loop(b, first, end);
  Value iteration = llvm_binary(b, S_MUL, loop.index, llvm_index(b, sweep_width(s, sweep)));
  emit_iteration(s, sweep, enter_row(s, sweep, iteration), true);
  llvm_end_loop(b, &loop, llvm_binary(b, S_ADD, loop.index, step));
}

Sweep *schedule_begin(Schedule *s) {
  const Body *body = s->e.body;
  s->e.lanes = g_new0(Lanes, body->nodes->len);
  Sweep *items = sweep_new(s, ITEM_NEST);
  for (guint i = 0; i < body->stores->len; i++)
    items->needed[((Scalar)body->stores->pdata[i])->id] = true;
  need_arguments(s, items);
  emit_level(s, items, LEVEL_KERNEL, -1);
  return items;
}

void schedule_end(Schedule *s, Sweep *items) {
  sweep_free(items);
  g_free(s->e.lanes);
}
