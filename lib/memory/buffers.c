#include "lib/memory/buffers.h"

#include "lib/ir/regions.h"
#include "lib/sharding/values.h"

typedef struct {
  Program *program;
  Lifetimes *lifetimes;
  Buffers *buffers;
  GHashTable *preferences; // by value: the buffer to compute it in, which saves a final copy
} Assigner;

static void assign_block(Assigner *a, MlirBlock block, AssignedBuffer *const *destinations);

AssignedBuffer *buffer_of(const Buffers *buffers, Value value) {
  return g_hash_table_lookup(buffers->by_value, storage_of(value).ptr);
}

static AssignedBuffer *buffer_new(Assigner *a, Value value) {
  AssignedBuffer *buffer = g_new(AssignedBuffer, 1);
  *buffer = (AssignedBuffer){{SPACE_ARENA}, most_bytes(a->program, value), {INT32_MAX, 0}, -1};
  g_ptr_array_add(a->buffers->all, buffer);
  return buffer;
}

static void keep_until(AssignedBuffer *buffer, int time) {
  buffer->busy_until = MAX(buffer->busy_until, time);
  buffer->interval.last = MAX(buffer->interval.last, time);
}

// Even an unused value keeps the buffer past its start, so that no other result of its op gets it.
static void occupy(Assigner *a, AssignedBuffer *buffer, Value value, Interval interval) {
  g_hash_table_insert(a->buffers->by_value, (void *)value.ptr, buffer);
  buffer->interval.first = MIN(buffer->interval.first, interval.first);
  keep_until(buffer, MAX(interval.last, interval.first + 1));
}

static void copy_operand(Assigner *a, Op op, int index, AssignedBuffer *buffer) {
  Builder b = builder_before(a->program, op);
  Value copy = result(build_forwarding(&b, OP_COPY, VALUES(operand(op, index)), NO_ATTRS, 0), 0);
  int now = op_interval(a->lifetimes, op).first;
  occupy(a, buffer, copy, (Interval){now - 1, now});
  mlirOperationSetOperand(op, index, copy);
}

// Whether the buffer's value ends at `op`, which lets result `index` overwrite it.
static bool can_take_over(const Assigner *a, Op op, int index, const AssignedBuffer *buffer) {
  if (buffer->is_read_only || buffer->busy_until != op_interval(a->lifetimes, op).first)
    return false;
  int overwritable = 0;
  FOR_EACH_OVERWRITABLE(i, a->program, op, index) {
    overwritable += buffer_of(a->buffers, operand(op, i)) == buffer;
  }
  return overwritable == buffer->operands;
}

static AssignedBuffer *choose_buffer(Assigner *a, Op op, int index) {
  Value value = result(op, index);
  AssignedBuffer *preferred = g_hash_table_lookup(a->preferences, value.ptr);
  bool is_vacant = preferred && preferred->busy_until < op_interval(a->lifetimes, op).first;
  int updated = updated_operand(op, index);
  if (updated >= 0) {
    AssignedBuffer *buffer = buffer_of(a->buffers, operand(op, updated));
    if (!can_take_over(a, op, index, buffer)) {
      buffer->operands--;
      buffer = is_vacant ? preferred : buffer_new(a, value);
      buffer->operands++;
      copy_operand(a, op, updated, buffer);
    }
    return buffer;
  }
  if (is_vacant || (preferred && can_take_over(a, op, index, preferred)))
    return preferred;
  FOR_EACH_OVERWRITABLE(i, a->program, op, index) {
    AssignedBuffer *buffer = buffer_of(a->buffers, operand(op, i));
    if (!buffer->is_reserved && can_take_over(a, op, index, buffer))
      return buffer;
  }
  return buffer_new(a, value);
}

// The carried values stay in their buffers while the condition runs.
static void assign_loop(Assigner *a, Op loop, AssignedBuffer *const *carried) {
  MlirBlock condition = op_block(loop, 0), body = op_block(loop, 1);
  int tested = op_interval(a->lifetimes, mlirBlockGetTerminator(condition)).first;
  for (int i = 0; i < result_count(loop); i++) {
    if (!carried[i])
      continue;
    Value value = block_argument(body, i);
    carried[i]->busy_until = MAX(tested + 1, value_interval(a->lifetimes, value).last);
    g_hash_table_insert(a->buffers->by_value, (void *)value.ptr, carried[i]);
    g_hash_table_insert(a->buffers->by_value, (void *)block_argument(condition, i).ptr, carried[i]);
  }
  assign_block(a, condition, (AssignedBuffer *[]){NULL});
  assign_block(a, body, carried);
}

static void assign_branches(Assigner *a, Op op, AssignedBuffer *const *results) {
  for (int region = 0; region < region_count(op); region++) {
    for (int i = 0; i < result_count(op); i++)
      results[i]->busy_until = -1;
    assign_block(a, op_block(op, region), results);
  }
}

static void assign_regions(Assigner *a, Op op) {
  int count = result_count(op);
  g_autofree AssignedBuffer **results = g_new0(AssignedBuffer *, count + 1);
  for (int i = 0; i < count; i++) {
    if (owns_storage(result(op, i))) {
      results[i] = buffer_of(a->buffers, result(op, i));
      results[i]->is_reserved = true;
    }
  }
  (is_loop(op) ? assign_loop : assign_branches)(a, op, results);
  for (int i = 0; i < count; i++) {
    if (results[i]) {
      keep_until(results[i], value_interval(a->lifetimes, result(op, i)).last);
      results[i]->is_reserved =
          results[i] == g_hash_table_lookup(a->preferences, result(op, i).ptr);
    }
  }
}

static void count_operands(const Assigner *a, Op op, int each) {
  for (int i = 0; i < operand_count(op); i++)
    buffer_of(a->buffers, operand(op, i))->operands += each;
}

static void assign_op(Assigner *a, Op op) {
  bool is_constant = op_kind(op) == OP_CONSTANT;
  count_operands(a, op, 1);
  for (int i = 0; i < result_count(op); i++) {
    Value value = result(op, i);
    if (!owns_storage(value))
      continue;
    AssignedBuffer *buffer = is_constant ? buffer_new(a, value) : choose_buffer(a, op, i);
    if (is_constant) {
      buffer->address.space = SPACE_CONSTANT;
      buffer->is_read_only = true;
    }
    occupy(a, buffer, value, value_interval(a->lifetimes, value));
  }
  count_operands(a, op, -1);
  for (int i = 0; i < operand_count(op) && awaited_by(op).ptr; i++)
    keep_until(buffer_of(a->buffers, operand(op, i)), reading_ends(a->lifetimes, op));
  if (is_control_flow(op))
    assign_regions(a, op);
}

static bool prefer(Assigner *a, Value value, AssignedBuffer *buffer) {
  value = storage_of(value);
  return defining_op(value).ptr && !g_hash_table_contains(a->preferences, value.ptr) &&
         g_hash_table_insert(a->preferences, (void *)value.ptr, buffer);
}

// An operand that a result could overwrite prefers the same buffer as that result.
static void propagate_preference(Assigner *a, Op op, int index) {
  AssignedBuffer *preferred = g_hash_table_lookup(a->preferences, result(op, index).ptr);
  if (!preferred)
    return;
  FOR_EACH_OVERWRITABLE(i, a->program, op, index) {
    if (value_interval(a->lifetimes, operand(op, i)).last == op_interval(a->lifetimes, op).first &&
        prefer(a, operand(op, i), preferred))
      return;
  }
}

// Copies the yielded values that are not in their destinations yet. In `yield %b, %a` they swap
// buffers, so a value that lies in another's destination is first copied aside.
static void copy_to_destinations(Assigner *a, Op terminator, AssignedBuffer *const *destinations) {
  int count = operand_count(terminator);
  for (int i = 0; i < count; i++)
    if (destinations[i])
      destinations[i]->awaits_copy =
          buffer_of(a->buffers, operand(terminator, i)) != destinations[i];
  for (int i = 0; i < count; i++)
    if (destinations[i] && buffer_of(a->buffers, operand(terminator, i))->awaits_copy)
      copy_operand(a, terminator, i, buffer_new(a, operand(terminator, i)));
  for (int i = 0; i < count; i++) {
    if (destinations[i] && destinations[i]->awaits_copy) {
      copy_operand(a, terminator, i, destinations[i]);
      destinations[i]->awaits_copy = false;
    }
  }
}

// There is a destination, or NULL, for each operand of the terminator.
static void assign_block(Assigner *a, MlirBlock block, AssignedBuffer *const *destinations) {
  Op terminator = mlirBlockGetTerminator(block);
  g_autoptr(GArray) ops = block_ops(block);
  // State goes first: a copy into it may need another, to save its old value.
  for (int is_state = 1; is_state >= 0; is_state--)
    for (int i = 0; i < operand_count(terminator); i++)
      if (destinations[i] && (destinations[i]->address.space == SPACE_ARGUMENT) == is_state)
        prefer(a, operand(terminator, i), destinations[i]);
  for (guint i = ops->len; i-- > 0;)
    for (int j = 0; j < result_count(g_array_index(ops, Op, i)); j++)
      propagate_preference(a, g_array_index(ops, Op, i), j);
  for (guint i = 0; i < ops->len; i++)
    assign_op(a, g_array_index(ops, Op, i));
  copy_to_destinations(a, terminator, destinations);
}

Buffers *assign_buffers(Program *program, Op function) {
  g_autoptr(Lifetimes) lifetimes = lifetimes_new(function);
  g_autoptr(GHashTable) preferences = g_hash_table_new(NULL, NULL);
  Buffers *buffers = g_new(Buffers, 1);
  *buffers = (Buffers){g_ptr_array_new_with_free_func(g_free), g_hash_table_new(NULL, NULL),
                       (int)lifetimes->ops->len};
  Assigner a = {program, lifetimes, buffers, preferences};
  for (int i = 0; i < port_count(function, SIDE_ARGUMENT); i++) {
    Value value = port_value(function, SIDE_ARGUMENT, i);
    AssignedBuffer *buffer = buffer_new(&a, value);
    buffer->address = (Address){SPACE_ARGUMENT, i};
    buffer->is_read_only = true;
    occupy(&a, buffer, value, value_interval(lifetimes, value));
  }
  int count = port_count(function, SIDE_RESULT);
  g_autofree AssignedBuffer **ports = g_new(AssignedBuffer *, count + 1);
  for (int i = 0; i < count; i++) {
    int updated = updated_argument(function, i);
    if (updated >= 0) {
      ports[i] = buffers->all->pdata[updated];
      ports[i]->is_read_only = false;
    } else {
      ports[i] = buffer_new(&a, port_value(function, SIDE_RESULT, i));
      ports[i]->address = (Address){SPACE_RESULT, i};
    }
    ports[i]->is_reserved = true;
  }
  assign_block(&a, op_block(function, 0), ports);
  return buffers;
}

void buffers_free(Buffers *buffers) {
  g_hash_table_unref(buffers->by_value);
  g_ptr_array_unref(buffers->all);
  g_free(buffers);
}
