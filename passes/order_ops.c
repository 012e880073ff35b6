// Reorders each block for a low peak of memory, and otherwise keeps its order.
//
// One sweep from the end sinks each op that makes more bytes than it would keep alive, down to
// its first user. One from the start lifts each op that frees at least as much as it makes.
// Barriers, loops and branches stay where they are, and so does all that waits for them.
#include "lib/ir/regions.h"
#include "lib/memory/storage.h"
#include "lib/ops/ops.h"
#include "lib/sharding/values.h"
#include "passes/passes.h"

typedef enum { BACKWARD, FORWARD } Direction;

typedef struct {
  int64_t bytes;   // that the arena holds for it
  bool is_updated; // in place, so its other readers should come before the update
  bool is_update;
  GPtrArray *readers;
  guint unscheduled; // of those
} Storage;

typedef struct {
  Op op;
  int64_t bytes; // of its results
  bool is_free;  // it does nothing at run time
  GPtrArray *reads;
  GPtrArray *next[2]; // by Direction: the tasks that it uses, and those that use it
  guint waits;
  bool updates; // a result replaces state or a carried value
  bool is_scheduled;
} Task;

typedef struct {
  Program *program;
  MlirBlock block;
  GHashTable *tasks, *storages;
  Direction direction;
  GPtrArray *order;
} Scheduler;

static Storage *storage_for(Scheduler *s, Value value) {
  value = storage_of(value);
  Storage *storage = g_hash_table_lookup(s->storages, value.ptr);
  if (!storage) {
    Op op = defining_op(value);
    bool is_own =
        op.ptr && op_kind(op) != OP_CONSTANT && mlirBlockEqual(mlirOperationGetBlock(op), s->block);
    storage = g_new(Storage, 1);
    *storage = (Storage){is_own ? most_bytes(s->program, value) : 0, .readers = g_ptr_array_new()};
    g_hash_table_insert(s->storages, (void *)value.ptr, storage);
  }
  return storage;
}

static void storage_free(gpointer data) {
  g_ptr_array_unref(((Storage *)data)->readers);
  g_free(data);
}

static void task_free(gpointer data) {
  Task *task = data;
  g_ptr_array_unref(task->reads);
  g_ptr_array_unref(task->next[BACKWARD]);
  g_ptr_array_unref(task->next[FORWARD]);
  g_free(task);
}

static void link_once(GPtrArray *list, void *element, GPtrArray *reverse, void *owner) {
  if (list->len && list->pdata[list->len - 1] == element)
    return;
  g_ptr_array_add(list, element);
  g_ptr_array_add(reverse, owner);
}

// `op` is the task's own, or one in its regions.
static void add_uses(Scheduler *s, Task *task, Op op) {
  for (int i = 0; i < operand_count(op); i++) {
    Task *producer = g_hash_table_lookup(s->tasks, defining_op(operand(op, i)).ptr);
    if (producer)
      link_once(producer->next[FORWARD], task, task->next[BACKWARD], producer);
    Storage *storage = storage_for(s, operand(op, i));
    if (!task->is_free)
      link_once(storage->readers, task, task->reads, storage);
    storage->is_updated |= i == 0 && op_kind(op) == OP_KERNEL && updated_operand(op, 0) == 0;
  }
  for (int region = 0; is_control_flow(op) && region < region_count(op); region++)
    FOR_EACH_OP(inner, op_block(op, region)) {
      add_uses(s, task, inner);
    }
}

// The block's argument that an operand of its terminator replaces in place, or -1.
static int replaced_argument(MlirBlock block, int index) {
  Op owner = mlirBlockGetParentOperation(block);
  if (op_kind(owner) == OP_FUNC)
    return updated_argument(owner, index);
  bool is_body = op_kind(owner) == OP_WHILE && mlirBlockEqual(block, op_block(owner, 1));
  return is_body && owns_storage(result(owner, index)) ? index : -1;
}

// What a block returns goes into memory that is there anyway.
static void describe_ports(Scheduler *s) {
  Op terminator = mlirBlockGetTerminator(s->block);
  for (int i = 0; i < operand_count(terminator); i++) {
    Storage *returned = storage_for(s, operand(terminator, i));
    int replaced = replaced_argument(s->block, i);
    returned->bytes = 0;
    returned->is_update |= replaced >= 0;
    if (replaced >= 0)
      storage_for(s, mlirBlockGetArgument(s->block, replaced))->is_updated = true;
  }
}

static void add_task(Scheduler *s, Op op) {
  const OpInfo *info = op_info(op);
  Task *task = g_new(Task, 1);
  *task = (Task){op,
                 0,
                 info->lowering == LOWER_VIEW || info->kind == OP_CONSTANT,
                 g_ptr_array_new(),
                 {g_ptr_array_new(), g_ptr_array_new()}};
  for (int i = 0; i < result_count(op); i++) {
    if (owns_storage(result(op, i))) {
      task->bytes += storage_for(s, result(op, i))->bytes;
      task->updates |= storage_for(s, result(op, i))->is_update;
    }
  }
  add_uses(s, task, op);
  g_hash_table_insert(s->tasks, op.ptr, task);
  g_ptr_array_add(s->order, task);
}

// Whether to run a task as soon as the sweep can, and not in its turn.
static bool is_urgent(const Scheduler *s, const Task *task) {
  if (op_has(task->op, TRAIT_PINNED) || awaited_by(task->op).ptr)
    return false;
  // Below all readers of the old value; the forward sweep lifts it again as far as those allow.
  if (s->direction == BACKWARD && task->updates)
    return true;
  // Forward, the bytes that it frees; backward, those that it would be the last to need.
  int64_t ended = 0;
  for (guint i = 0; i < task->reads->len; i++) {
    const Storage *storage = task->reads->pdata[i];
    bool is_last = storage->unscheduled == (s->direction == FORWARD ? 1 : storage->readers->len);
    if (storage->is_updated && (s->direction == BACKWARD || !is_last))
      return false;
    ended += is_last ? storage->bytes : 0;
  }
  return task->is_free ||
         (s->direction == FORWARD ? ended > 0 && ended >= task->bytes : ended < task->bytes);
}

static void schedule(Scheduler *s, Task *task) {
  task->is_scheduled = true;
  g_ptr_array_add(s->order, task);
}

static void consider(Scheduler *s, Task *task) {
  if (!task->is_scheduled && task->waits == 0 && is_urgent(s, task))
    schedule(s, task);
}

static void release(Scheduler *s, const Task *task) {
  for (guint i = 0; i < task->reads->len; i++) {
    Storage *storage = task->reads->pdata[i];
    storage->unscheduled--;
    if (storage->unscheduled == (s->direction == FORWARD ? 1 : storage->readers->len - 1))
      for (guint j = 0; j < storage->readers->len; j++)
        consider(s, storage->readers->pdata[j]);
  }
  const GPtrArray *next = task->next[s->direction];
  for (guint i = 0; i < next->len; i++) {
    ((Task *)next->pdata[i])->waits--;
    consider(s, next->pdata[i]);
  }
}

// Takes the order from its end, and leaves a new one that runs the other way.
static void sweep(Scheduler *s, Direction direction) {
  g_autoptr(GPtrArray) turns = s->order;
  s->order = g_ptr_array_new();
  s->direction = direction;
  for (guint i = 0; i < turns->len; i++) {
    Task *task = turns->pdata[i];
    task->is_scheduled = false;
    task->waits = task->next[!direction]->len;
    for (guint j = 0; j < task->reads->len; j++) {
      Storage *storage = task->reads->pdata[j];
      storage->unscheduled = storage->readers->len;
    }
  }
  for (guint i = turns->len, released = 0; i-- > 0;) {
    if (!((Task *)turns->pdata[i])->is_scheduled)
      schedule(s, turns->pdata[i]);
    while (released < s->order->len)
      release(s, s->order->pdata[released++]);
  }
}

static void order_block(Program *program, MlirBlock block) {
  g_autoptr(GHashTable) tasks = g_hash_table_new_full(NULL, NULL, NULL, task_free);
  g_autoptr(GHashTable) storages = g_hash_table_new_full(NULL, NULL, NULL, storage_free);
  Scheduler s = {program, block, tasks, storages, .order = g_ptr_array_new()};
  describe_ports(&s);
  FOR_EACH_OP(op, block) {
    for (int region = 0; is_control_flow(op) && region < region_count(op); region++)
      order_block(program, op_block(op, region));
    add_task(&s, op);
  }
  sweep(&s, BACKWARD);
  sweep(&s, FORWARD);
  Op terminator = mlirBlockGetTerminator(block);
  for (guint i = 0; i + 1 < s.order->len; i++)
    mlirOperationMoveBefore(((const Task *)s.order->pdata[i])->op, terminator);
  g_ptr_array_unref(s.order);
}

bool order_ops(Program *program, const Options *options G_GNUC_UNUSED) {
  FOR_EACH_FUNCTION(function, program) {
    if (function_is_entry(function))
      order_block(program, op_block(function, 0));
  }
  return true;
}
