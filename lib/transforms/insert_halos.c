// Two walks go over the same ops. The first collects the halos that they need, and joins those that
// overlap. The second builds them, and takes them from the first one's list in the same order.
#include "lib/transforms/insert_halos.h"

#include "lib/ops/localization.h"
#include "lib/ops/match.h"
#include "lib/sharding/halos.h"
#include "lib/sharding/layouts.h"
#include "lib/transforms/window_splice.h"

// Effort: how many of a tensor's latest halos a new reader tries to join.
enum { JOIN_CANDIDATES = 8 };

typedef struct SharedHalo {
  Halo halo;
  Op reader;                  // the latest
  struct SharedHalo *earlier; // of the same tensor
  Value value;                // once it is built
} SharedHalo;

typedef struct {
  Op op;
  const Rule *rule;
  Assignment assignment;
} WindowedOp;

typedef struct {
  Program *program;
  GArray *ops;        // of WindowedOp
  GPtrArray *halos;   // owns them
  GHashTable *latest; // from a value, or a SharedHalo, to its latest SharedHalo
  GQueue needed;      // for each read, its SharedHalo or NULL
} HaloInserter;

// An operand's windows along sharded dimensions.
typedef struct {
  const WindowedOp *reader;
  int count;
  const WindowSlot *slots[MAX_RANK];
} OperandWindows;

static OperandWindows operand_windows(const WindowedOp *w, int index) {
  OperandWindows windows = {w};
  EACH_WINDOW (slot, w->rule)
    if (slot->tensor == index && window_axes(&w->assignment, slot))
      windows.slots[windows.count++] = slot;
  return windows;
}

static const Layout *with_dim(Program *program, const Layout *layout, int dim,
                              const DimSharding *sharding) {
  Layout changed = *layout;
  changed.dims[dim] = sharding;
  return intern_layout(program, &changed);
}

// `count` elements on each rank.
static const DimSharding *equal_shares(Program *program, int64_t count, const AxisList *axes) {
  return dim_from_parts(program, &(Part){count * axes_ranks(axes), *axes}, 1);
}

static bool has_variable_size(const Rule *rule, const WindowSlot *slot) {
  return size_symbols(rule->factors[slot->factor].size);
}

// ---- Preparing an op

static bool read_windowed_op(Program *program, Op op, WindowedOp *w) {
  *w = (WindowedOp){op, op_rule(program, op)};
  return w->rule && w->rule->window_count && op_assignment(program, op, w->rule, &w->assignment) &&
         needs_halos(w->rule, &w->assignment);
}

// Makes two ops of one that moves elements both along sharded dimensions and along others. Returns
// the one for the sharded dimensions.
static Op separate_unsharded_dims(Program *program, const WindowedOp *w) {
  const Rule *rule = w->rule;
  bool has_unsharded = false;
  EACH_WINDOW (slot, rule)
    has_unsharded |= !window_axes(&w->assignment, slot);
  if (!rule->only_moves || !has_unsharded)
    return w->op;
  g_autofree const Layout **layouts = g_new(const Layout *, tensor_count(w->op));
  assignment_layouts(program, rule, &w->assignment, layouts);
  bool is_sharded_first = halo_share_after_cut(program, rule, &w->assignment, layouts) == 1;
  Builder b = builder_before(program, w->op);
  Op first = build_copy(&b, w->op, NULL);
  const Layout *between = layouts[0];
  EACH_WINDOW (slot, rule) {
    if (slot->tensor != 0)
      continue;
    bool is_first = (window_axes(&w->assignment, slot) != NULL) == is_sharded_first;
    op_info(w->op)->set_window(program, is_first ? w->op : first, 0, slot->dim,
                               strided_window(0, 1), 0);
    if (is_first)
      between = with_dim(program, between, slot->dim, layouts[rule->operands]->dims[slot->dim]);
  }
  Shape shape = layout_shape(between);
  mlirValueSetType(result(first, 0), shape_type(program, &shape));
  set_result_layouts(program, first, &between);
  mlirOperationSetOperand(w->op, 0, result(first, 0));
  set_attr(is_sharded_first ? w->op : first, "spmd.has_halos", flag_attr(program->context, true));
  return is_sharded_first ? first : w->op;
}

// The operand with all of its windows' dimensions on every rank, if that is to be had for nothing:
// the plan only cuts it into shards, or it repeats one element along them.
static Value whole_if_free(Program *program, Value value, const OperandWindows *windows) {
  Op producer = defining_op(value);
  if (!windows->count || (op_kind(producer) != OP_RESHARD && op_kind(producer) != OP_BROADCAST))
    return value;
  const Layout *layout = value_layout(program, value),
               *source = value_layout(program, operand(producer, 0));
  Shape repeated = shape_aligned(layout_shape(source), layout->rank);
  for (int i = 0; i < windows->count; i++) {
    int dim = windows->slots[i]->dim;
    if (has_variable_size(windows->reader->rule, windows->slots[i]))
      return value;
    if (op_kind(producer) == OP_RESHARD ? dim_is_whole(source->dims[dim]) : repeated.dims[dim] == 1)
      layout = with_dim(program, layout, dim, whole_dim(program, dim_size(layout->dims[dim])));
  }
  if (op_kind(producer) == OP_RESHARD)
    return layout == source ? operand(producer, 0) : value;
  if (layout == value_layout(program, value))
    return value;
  Builder b = builder_after(program, producer);
  Op wider = build_copy(&b, producer, NULL);
  set_result_layouts(program, wider, &layout);
  return result(wider, 0);
}

// ---- The first walk

static int64_t halo_elements_in_all(Program *program, const Halo *halo, const Part *part) {
  const HaloTraffic *traffic = halo_traffic(program, halo, part);
  int64_t total = 0;
  for (int member = 0; member < axes_ranks(&part->axes); member++)
    total += traffic[member].received;
  return total;
}

// Drops a reader that needs nothing beyond what the others need. False if there is none.
static bool drop_covered_reader(Program *program, Halo *halo, const Part *part) {
  for (int i = 0; i < halo->count; i++) {
    Halo rest = *halo;
    rest.readers[i] = rest.readers[--rest.count];
    if (halo_elements_in_all(program, &rest, part) == halo_elements_in_all(program, halo, part)) {
      *halo = rest;
      return true;
    }
  }
  return false;
}

// Different ops share a halo only if that sends less, since it keeps the halo alive for longer.
// Along a variable size, each window has a halo of its own.
static bool join_halo(Program *program, SharedHalo *shared, Op op, const Halo *own,
                      const Part *part) {
  Halo joint = shared->halo;
  if (joint.dim != own->dim || size_symbols(part->size) || halo_step(&joint) != halo_step(own) ||
      !same_block(shared->reader, op) ||
      (joint.count == MAX_HALO_READERS && !drop_covered_reader(program, &joint, part)))
    return false;
  int64_t before = halo_elements_in_all(program, &joint, part);
  joint.readers[joint.count++] = own->readers[0];
  int64_t added = halo_elements_in_all(program, &joint, part) - before;
  if (added == halo_elements_in_all(program, own, part) && shared->reader.ptr != op.ptr)
    return false;
  if (added)
    shared->halo = joint;
  shared->reader = op;
  return true;
}

// NULL if the window lacks nothing. `tensor` is the operand's value, or a SharedHalo of it.
static SharedHalo *find_halo(HaloInserter *h, const WindowedOp *w, const WindowSlot *slot,
                             const void *tensor) {
  Halo own = window_halo(h->program, w->rule, slot);
  const Part *part = value_layout(h->program, operand(w->op, slot->tensor))->dims[slot->dim]->parts;
  if (!part->axes.count || !halo_elements_in_all(h->program, &own, part))
    return NULL;
  SharedHalo *latest = g_hash_table_lookup(h->latest, tensor), *shared = latest;
  for (int i = 0; shared && i < JOIN_CANDIDATES; i++, shared = shared->earlier)
    if (join_halo(h->program, shared, w->op, &own, part))
      return shared;
  shared = g_memdup2(&(SharedHalo){own, w->op, latest}, sizeof *shared);
  g_ptr_array_add(h->halos, shared);
  g_hash_table_insert(h->latest, (void *)tensor, shared);
  return shared;
}

// For the first `count` windows. This mirrors window_sources.
static void collect_halos(HaloInserter *h, const OperandWindows *windows, int count,
                          const void *tensor) {
  if (count == 0)
    return;
  SharedHalo *shared = find_halo(h, windows->reader, windows->slots[count - 1], tensor);
  g_queue_push_tail(&h->needed, shared);
  collect_halos(h, windows, count - 1, tensor);
  if (shared)
    collect_halos(h, windows, count - 1, shared);
}

static void collect_op(HaloInserter *h, Op op) {
  WindowedOp w;
  if (!read_windowed_op(h->program, op, &w) ||
      !read_windowed_op(h->program, separate_unsharded_dims(h->program, &w), &w))
    return;
  g_array_append_val(h->ops, w);
  for (int i = 0; i < w.rule->operands; i++) {
    OperandWindows windows = operand_windows(&w, i);
    mlirOperationSetOperand(w.op, i, whole_if_free(h->program, operand(w.op, i), &windows));
    collect_halos(h, &windows, windows.count, operand(w.op, i).ptr);
  }
}

// ---- The second walk

// An equal one that exists already serves too.
static Value build_halo_op(Builder *b, Value x, const Halo *halo, const Layout *layout,
                           const char *reason) {
  Program *program = b->program;
  unsigned axes = exchange_axes(&program->mesh, &(Exchange){COLLECTIVE_HALO, layout, .halo = halo});
  MlirAttribute numbers = halo_attr(program->context, halo);
  MlirAttribute list = mlirArrayAttrGet(program->context, 1, &numbers);
  FOR_EACH_USE(use, x) {
    Op user = use_owner(use);
    if (op_kind(user) == OP_HALO && attr(user, "halos").ptr == list.ptr &&
        same_block(user, b->before) && mlirOperationIsBeforeInBlock(user, b->before))
      return result(user, 0);
  }
  Value value = build(b, OP_HALO, VALUES(x), layout_shape(layout),
                      ATTRS({"axes", axis_names_attr(program, axes)}, {"halos", list},
                            text_attr(b, "reason", reason)));
  set_result_layouts(program, defining_op(value), &layout);
  return value;
}

static Value build_halo(Builder *b, Value x, const Halo *halo, const char *reason);

// The halo of a splice along another dimension is the splice of its sources' halos. So a roll along
// two dimensions stores nothing in between.
static Value splice_halos(Builder *b, Op splice, const Layout *layout, const Halo *halo,
                          const char *reason) {
  g_autofree Value *operands = g_new(Value, operand_count(splice));
  int count = copy_operands(splice, operands);
  for (int i = FIRST_SPLICE_SOURCE; i < count; i++)
    operands[i] = build_halo(b, operands[i], halo, reason);
  Shape shape = layout_shape(layout);
  Op spliced = rebuild_op(b, splice, operands, count, &shape);
  set_result_layouts(b->program, spliced, &layout);
  return result(spliced, 0);
}

static Value build_halo(Builder *b, Value x, const Halo *halo, const char *reason) {
  Program *program = b->program;
  const Layout *layout = value_layout(program, x);
  const Part *part = layout->dims[halo->dim]->parts;
  layout = with_dim(program, layout, (int)halo->dim,
                    equal_shares(program, halo_room(halo, part), &part->axes));
  Op producer = defining_op(x);
  if (op_kind(producer) == OP_SPLICE && attr_int(producer, "dim", 0) != halo->dim &&
      mlirBlockEqual(parent_block(producer), b->block))
    return splice_halos(b, producer, layout, halo, reason);
  return build_halo_op(b, x, halo, layout, reason);
}

static ShardedWindow sharded_window(const WindowedOp *w, const WindowSlot *slot) {
  return (ShardedWindow){w->assignment.shardings[slot->factor]->parts[0], slot->window,
                         w->rule->only_moves};
}

static Value padding_of(Builder *b, const WindowedOp *w, const WindowSlot *slot) {
  int padding = w->rule->padding_operand;
  return padding
             ? operand(w->op, padding)
             : build_identity(b, (Combiner)slot->padding, dtype_of(operand(w->op, slot->tensor)));
}

static Splice start_splice(Builder *b, const WindowedOp *w, const WindowSlot *slot) {
  return splice_new(slot->dim, axes_ranks(window_axes(&w->assignment, slot)),
                    padding_of(b, w, slot));
}

static Value apply_windows(HaloInserter *h, Builder *b, const OperandWindows *windows, int count,
                           Value x);

// What window number `count - 1` reads of x, after the windows before it have been applied.
static WindowSources window_sources(HaloInserter *h, Builder *b, const OperandWindows *windows,
                                    int count, Value x) {
  const WindowSlot *slot = windows->slots[count - 1];
  SharedHalo *shared = g_queue_pop_head(&h->needed);
  if (shared && !shared->value.ptr) {
    g_autofree char *reason = g_strdup_printf("%s reads across the shards of dimension %d",
                                              op_label(windows->reader->op), slot->dim);
    shared->value = build_halo(b, x, &shared->halo, reason);
  }
  WindowSources sources = {value_layout(h->program, x)->dims[slot->dim]->parts,
                           apply_windows(h, b, windows, count - 1, x)};
  if (shared) {
    sources.halo = &shared->halo;
    sources.halo_value = apply_windows(h, b, windows, count - 1, shared->value);
  }
  return sources;
}

// Adds those sources to a splice, and returns its layout.
static const Layout *add_sources(HaloInserter *h, Builder *b, const OperandWindows *windows,
                                 int count, Value x, Splice *splice) {
  const WindowSlot *slot = windows->slots[count - 1];
  WindowSources sources = window_sources(h, b, windows, count, x);
  ShardedWindow sharded = sharded_window(windows->reader, slot);
  splice_window(splice, &sharded, &sources);
  return with_dim(h->program, value_layout(h->program, sources.shard), slot->dim,
                  sharded.only_moves ? windows->reader->assignment.shardings[slot->factor]
                                     : equal_shares(h->program, dense_run(&sharded).length,
                                                    &sharded.positions.axes));
}

// What lies on one side of a piece of variable size: the next piece of a concatenation, or padding.
static Value margin_of(Builder *b, const WindowedOp *w, const WindowSlot *slot, int side) {
  int next = slot->tensor + side;
  bool is_piece = next >= 0 && next < w->rule->operands && rank_of(operand(w->op, next)) &&
                  operand_shape(b, w->op, next).dims[slot->dim];
  return is_piece ? operand(w->op, next) : padding_of(b, w, slot);
}

static Value splice_variable_size(Builder *b, const WindowedOp *w, const WindowSlot *slot,
                                  WindowSources sources) {
  const Layout *layout = with_dim(b->program, value_layout(b->program, sources.shard), slot->dim,
                                  w->assignment.shardings[slot->factor]);
  Value before = margin_of(b, w, slot, -1), after = margin_of(b, w, slot, 1);
  Value spliced =
      build(b, OP_VARIABLE_SPLICE, VALUES(before, sources.shard, sources.halo_value, after),
            layout_shape(layout),
            ATTRS(number_attr(b, "dim", slot->dim), number_attr(b, "low", slot->window.low)));
  set_result_layouts(b->program, defining_op(spliced), &layout);
  return spliced;
}

static Value apply_windows(HaloInserter *h, Builder *b, const OperandWindows *windows, int count,
                           Value x) {
  if (count == 0)
    return x;
  if (has_variable_size(windows->reader->rule, windows->slots[count - 1]))
    return splice_variable_size(b, windows->reader, windows->slots[count - 1],
                                window_sources(h, b, windows, count, x));
  g_auto(Splice) splice = start_splice(b, windows->reader, windows->slots[count - 1]);
  const Layout *layout = add_sources(h, b, windows, count, x, &splice);
  return finish_splice(b, &splice, layout);
}

// The operands of a concatenation fill one splice together.
static void replace_by_splice(HaloInserter *h, const WindowedOp *w) {
  Builder b = builder_before(h->program, w->op);
  OperandWindows first = operand_windows(w, 0);
  if (!first.count) // a margin comes first
    first = operand_windows(w, 1);
  const WindowSlot *last = first.slots[first.count - 1];
  if (has_variable_size(w->rule, last)) {
    Value x = operand(w->op, last->tensor);
    replace_op(w->op, (Value[]){apply_windows(h, &b, &first, first.count, x)});
    return;
  }
  g_auto(Splice) splice = start_splice(&b, w, last);
  for (int i = 0; i < w->rule->operands; i++) {
    OperandWindows windows = operand_windows(w, i);
    if (windows.count)
      add_sources(h, &b, &windows, windows.count, operand(w->op, i), &splice);
  }
  replace_op(w->op,
             (Value[]){finish_splice(&b, &splice, value_layout(h->program, result(w->op, 0)))});
}

static void give_dense_runs(HaloInserter *h, const WindowedOp *w) {
  Builder b = builder_before(h->program, w->op);
  for (int i = 0; i < w->rule->operands; i++) {
    OperandWindows windows = operand_windows(w, i);
    mlirOperationSetOperand(w->op, i,
                            apply_windows(h, &b, &windows, windows.count, operand(w->op, i)));
    for (int j = 0; j < windows.count; j++) {
      ShardedWindow sharded = sharded_window(w, windows.slots[j]);
      DenseRun run = dense_run(&sharded);
      op_info(w->op)->set_window(h->program, w->op, i, windows.slots[j]->dim, run.window, run.high);
    }
  }
  set_attr(w->op, "spmd.has_halos", flag_attr(h->program->context, true));
}

// A halo that a rank only passes on, as in a reversal of two dimensions, skips that rank.
static void send_corner_directly(Program *program, Op op) {
  Op inner = defining_op(operand(op, 0));
  if (op_kind(inner) != OP_HALO || !only_user(operand(op, 0)).ptr)
    return;
  Halo halos[] = {*op_exchange(program, inner, 0).halo, *op_exchange(program, op, 0).halo};
  if (halos[0].corner || halos[0].dim == halos[1].dim)
    return;
  int major = halos[1].dim < halos[0].dim;
  halos[major].corner = &halos[!major];
  Builder b = builder_before(program, op);
  replace_op(op, (Value[]){build_halo_op(&b, operand(inner, 0), &halos[major],
                                         value_layout(program, result(op, 0)),
                                         attr_string(op, "reason"))});
}

void insert_halos(Program *program) {
  g_autoptr(GArray) ops = NEW_ARRAY(WindowedOp);
  g_autoptr(GPtrArray) halos = g_ptr_array_new_with_free_func(g_free);
  g_autoptr(GHashTable) latest = g_hash_table_new(NULL, NULL);
  HaloInserter inserter = {program, ops, halos, latest};
  FOR_EACH_NESTED_OP(op, module_op(program)) {
    if (!op_has(op, TRAIT_ELEMENTWISE))
      collect_op(&inserter, op);
  }
  FOR_EACH_ITEM(WindowedOp, w, ops) {
    (w->rule->only_moves ? replace_by_splice : give_dense_runs)(&inserter, w);
  }
  if (!halos->len)
    return;
  erase_unused_ops(mlirModuleGetBody(program->module));
  FOR_EACH_NESTED_OP(op, module_op(program)) {
    if (op_kind(op) == OP_HALO)
      send_corner_directly(program, op);
  }
}
