// The block's ops are scheduled again in their order, but a collective waits until some op needs
// it, and so do its users where they keep little alive by waiting. It is then launched together
// with all others of its kind that wait, and with small later ones whose operands are near.
#include "lib/cost/grouping.h"
#include "lib/cost/tuning.h"
#include "lib/memory/storage.h"
#include "lib/sharding/rule.h"
#include "lib/sharding/values.h"
#include "passes/optimize_collectives/steps.h"

enum { LOOKAHEAD = 64, NOT_NEAR = 1 };

// The collectives of one kind over the same axes whose operands have been scheduled.
typedef struct {
  GSequence *ready;
  int64_t waiting_bytes;
} Queue;

typedef struct Task {
  Op op;
  GPtrArray *inputs, *users; // tasks
  int missing;               // inputs that are not yet scheduled
  bool is_scheduled;
  Queue *queue; // NULL unless it is a collective
  int64_t bytes;
} Task;

typedef struct {
  Program *program;
  const Options *options;
  Task *turn, *terminator; // tasks before the turn are scheduled or wait
  Op end;
  GHashTable *tasks, *queues;
  int64_t early_bytes;
} Scheduler;

static int compare_tasks(gconstpointer a, gconstpointer b, void *data G_GNUC_UNUSED) {
  return (a > b) - (a < b);
}

static void queue_free(void *queue) {
  g_sequence_free(((Queue *)queue)->ready);
  g_free(queue);
}

static Queue *queue_of(Scheduler *s, Op op) {
  void *key = GUINT_TO_POINTER(group_key(op_kind(op), collective_axes(s->program, op)));
  Queue *queue = g_hash_table_lookup(s->queues, key);
  if (!queue) {
    queue = g_new0(Queue, 1);
    queue->ready = g_sequence_new(NULL);
    g_hash_table_insert(s->queues, key, queue);
  }
  return queue;
}

static void add_inputs(Scheduler *s, Task *task, Op op) {
  for (int i = 0; i < operand_count(op); i++) {
    Task *input = g_hash_table_lookup(s->tasks, defining_op(operand(op, i)).ptr);
    if (input) {
      g_ptr_array_add(task->inputs, input);
      g_ptr_array_add(input->users, task);
      task->missing++;
    }
  }
}

static void start_task(Scheduler *s, Task *task, Op op) {
  *task = (Task){op, g_ptr_array_new(), g_ptr_array_new()};
  add_inputs(s, task, op);
  if (region_count(op)) {
    g_autoptr(GArray) nested = collect_ops(op);
    for (guint i = 0; i < nested->len; i++)
      add_inputs(s, task, g_array_index(nested, Op, i));
  }
  g_hash_table_insert(s->tasks, op.ptr, task);
  if (!op_has(op, TRAIT_COLLECTIVE))
    return;
  task->queue = queue_of(s, op);
  task->bytes = collective_bytes(s->program, op);
  if (!task->missing)
    g_sequence_append(task->queue->ready, task);
}

// Adds the waiting ops that can now follow to `released`.
static void mark_scheduled(Scheduler *s, Task *task, GSequence *released) {
  task->is_scheduled = true;
  for (guint i = 0; i < task->users->len; i++) {
    Task *user = task->users->pdata[i];
    if (--user->missing > 0)
      continue;
    if (user->queue) {
      g_sequence_insert_sorted(user->queue->ready, user, compare_tasks, NULL);
      user->queue->waiting_bytes += user < s->turn ? user->bytes : 0;
    } else if (user < s->turn) {
      g_sequence_insert_sorted(released, user, compare_tasks, NULL);
    }
  }
}

static Task *first_task(GSequence *tasks) {
  return g_sequence_is_empty(tasks) ? NULL : g_sequence_get(g_sequence_get_begin_iter(tasks));
}

static Task *take_first(GSequence *tasks) {
  Task *task = first_task(tasks);
  if (task)
    g_sequence_remove(g_sequence_get_begin_iter(tasks));
  return task;
}

static void merge_ops(Scheduler *s, const GPtrArray *group) {
  g_autoptr(GArray) operands = g_array_new(false, false, sizeof(Value));
  g_autoptr(GArray) types = g_array_new(false, false, sizeof(MlirType));
  g_autoptr(GPtrArray) layouts = g_ptr_array_new();
  g_autofree MlirLocation *locations = g_new(MlirLocation, group->len);
  const Task *largest = group->pdata[0];
  for (guint i = 0; i < group->len; i++) {
    const Task *task = group->pdata[i];
    locations[i] = mlirOperationGetLocation(task->op);
    if (task->bytes > largest->bytes) {
      largest = task;
      locations[i] = locations[0];
      locations[0] = mlirOperationGetLocation(task->op);
    }
    for (int j = 0; j < result_count(task->op); j++) {
      Value value = operand(task->op, j);
      MlirType type = mlirValueGetType(value);
      g_array_append_val(operands, value);
      g_array_append_val(types, type);
      g_ptr_array_add(layouts, (void *)value_layout(s->program, result(task->op, j)));
    }
  }
  MlirContext context = s->program->context;
  const char *why = attr_string(largest->op, "reason");
  g_autofree char *reason =
      why ? g_strdup_printf("%s (launched with %u more)", why, group->len - 1) : NULL;
  Builder b = builder_before(s->program, s->end);
  b.location = mlirLocationFusedGet(context, group->len, locations, mlirAttributeGetNull());
  Op merged = build_named(
      &b, op_name(largest->op), (Value *)operands->data, (int)operands->len,
      (MlirType *)types->data, (int)types->len,
      ATTRS({"axes", attr(largest->op, "axes")}, {"reason", string_attr(context, reason)}), 0);
  set_result_layouts(s->program, merged, (const Layout *const *)layouts->pdata);
  for (guint i = 0, next = 0; i < group->len; i++) {
    Op op = ((Task *)group->pdata[i])->op;
    for (int j = 0; j < result_count(op); j++)
      mlirValueReplaceAllUsesOfWith(result(op, j), result(merged, (int)next++));
    g_hash_table_remove(s->tasks, op.ptr);
    mlirOperationDestroy(op);
  }
}

static void schedule(Scheduler *s, Task *const *tasks, guint count) {
  g_autoptr(GSequence) released = g_sequence_new(NULL);
  for (guint i = 0; i < count; i++)
    mark_scheduled(s, tasks[i], released);
  for (Task *task; (task = take_first(released));) {
    mlirOperationMoveBefore(task->op, s->end);
    mark_scheduled(s, task, released);
  }
}

static void run_now(Scheduler *s, Task *task) {
  mlirOperationMoveBefore(task->op, s->end);
  schedule(s, &task, 1);
}

// The ops shortly after the turn that a task still waits for, as bits. NOT_NEAR if there are
// others.
static uint64_t missing_ops(const Scheduler *s, const Task *task, const uint64_t *needs) {
  uint64_t bits = 0;
  for (guint i = 0; i < task->inputs->len; i++) {
    const Task *input = task->inputs->pdata[i];
    if (!input->is_scheduled)
      bits |= input > s->turn ? needs[input - s->turn] : NOT_NEAR;
  }
  return bits;
}

// Runs ops before their turn where that lets a small collective join the launch.
static void advance_operands(Scheduler *s, const Queue *queue) {
  uint64_t needs[LOOKAHEAD] = {0}, wanted = 0;
  int count = (int)MIN(LOOKAHEAD, s->terminator - s->turn);
  int64_t bytes = s->early_bytes;
  for (int i = 1; i < count; i++) {
    const Task *task = s->turn + i;
    if (task->is_scheduled)
      continue;
    uint64_t missing = missing_ops(s, task, needs);
    bool is_fixed = task->queue || op_has(task->op, TRAIT_PINNED);
    needs[i] = is_fixed ? NOT_NEAR : missing | UINT64_C(1) << i;
    if (task->queue == queue && !(missing & NOT_NEAR) &&
        may_join_group_early(s->options, bytes += task->bytes))
      wanted |= missing;
  }
  for (int i = 1; i < count; i++)
    if (wanted >> i & 1)
      run_now(s, s->turn + i);
}

static void launch(Scheduler *s, Queue *queue) {
  advance_operands(s, queue);
  g_autoptr(GPtrArray) group = g_ptr_array_new();
  for (Task *task; (task = first_task(queue->ready));) {
    if (task >= s->turn && !may_join_group_early(s->options, s->early_bytes + task->bytes))
      break;
    s->early_bytes += task >= s->turn ? task->bytes : 0;
    g_ptr_array_add(group, take_first(queue->ready));
  }
  queue->waiting_bytes = 0;
  if (group->len > 1)
    merge_ops(s, group);
  else
    mlirOperationMoveBefore(((Task *)group->pdata[0])->op, s->end);
  schedule(s, (Task **)group->pdata, group->len);
}

// Launches whatever stands between the task and its inputs.
static void provide_inputs(Scheduler *s, Task *task) {
  g_autoptr(GPtrArray) stack = g_ptr_array_new();
  g_ptr_array_extend(stack, task->inputs, NULL, NULL);
  while (stack->len) {
    Task *top = stack->pdata[stack->len - 1];
    if (top->is_scheduled)
      g_ptr_array_set_size(stack, (int)stack->len - 1);
    else if (top->missing)
      g_ptr_array_extend(stack, top->inputs, NULL, NULL);
    else
      launch(s, top->queue);
  }
}

// By waiting, the op must neither keep a large value alive nor run beside its large siblings.
static bool may_wait(const Scheduler *s, const Task *task) {
  Program *program = s->program;
  if (region_count(task->op) || op_has(task->op, TRAIT_PINNED))
    return false;
  int64_t largest = NEGLIGIBLE_BYTES;
  for (int i = 0; i < operand_count(task->op); i++) {
    Value value = operand(task->op, i);
    const Task *input = g_hash_table_lookup(s->tasks, defining_op(value).ptr);
    int64_t bytes = most_bytes(program, value);
    if (input && !input->is_scheduled)
      largest = MAX(largest, bytes);
    else if (defining_op(value).ptr && bytes > NEGLIGIBLE_BYTES)
      return false;
  }
  for (int i = 0; i < result_count(task->op); i++)
    if (most_bytes(program, result(task->op, i)) >
        (op_flops(program, task->op) > 0 ? NEGLIGIBLE_BYTES : largest))
      return false;
  return true;
}

static void take_turn(Scheduler *s, Task *task) {
  Queue *queue = task->queue;
  if (task->is_scheduled) {
    s->early_bytes -= task->bytes;
  } else if (queue && !task->missing) {
    queue->waiting_bytes += task->bytes;
  } else if (!queue && (!task->missing || !may_wait(s, task))) {
    provide_inputs(s, task);
    run_now(s, task);
  }
  s->turn++;
  if (queue && !task->is_scheduled &&
      !may_wait_for_group(s->options, op_kind(task->op), queue->waiting_bytes))
    launch(s, queue);
}

void group_collectives(Program *program, MlirBlock block, const Options *options) {
  int count = 0, collectives = 0;
  FOR_EACH_OP(op, block) {
    count++;
    collectives += op_has(op, TRAIT_COLLECTIVE);
  }
  if (collectives < 2)
    return;
  g_autofree Task *tasks = g_new0(Task, count);
  g_autoptr(GHashTable) by_op = g_hash_table_new(NULL, NULL);
  g_autoptr(GHashTable) queues = g_hash_table_new_full(NULL, NULL, NULL, queue_free);
  Scheduler s = {program, options, tasks, tasks + count - 1, mlirBlockGetTerminator(block),
                 by_op,   queues};
  Task *next = tasks, *terminator = s.terminator;
  FOR_EACH_OP(op, block) {
    start_task(&s, next++, op);
  }
  while (s.turn < terminator)
    take_turn(&s, s.turn);
  // The terminator follows everything, used or not.
  for (Task *task = terminator; task-- > tasks;)
    if (!task->is_scheduled)
      g_ptr_array_add(terminator->inputs, task);
  provide_inputs(&s, terminator);
  for (int i = 0; i < count; i++) {
    g_ptr_array_unref(tasks[i].inputs);
    g_ptr_array_unref(tasks[i].users);
  }
}
