#include "passes/chunk_loss/head.h"

#include "lib/sharding/rule.h"
#include "lib/sharding/values.h"

static double largest_element_count(Program *program, Value value) {
  Shape shape = shape_of(program, value);
  double count = 1;
  for (int dim = 0; dim < shape.rank; dim++)
    count *= (double)size_max(program, shape.dims[dim]);
  return count;
}

static bool is_wide(const Head *head, Value value) {
  return largest_element_count(head->program, value) >=
         largest_element_count(head->program, head->logits);
}

static bool is_matmul(Op op) {
  return op_kind(op) == OP_EINSUM;
}

// Whether the op does more than count or repeat, which costs no memory once it is fused.
static bool computes_wide_value(const Head *head, Op op) {
  for (int i = 0; i < operand_count(op); i++)
    if (is_wide(head, operand(op, i)))
      return true;
  return is_matmul(op) || op_has(op, TRAIT_ELEMENTWISE);
}

// Adds the producer and the users of the logits, and of all that is as wide, up to the matmuls.
static bool add_wide_ops(Head *head, MlirBlock block) {
  g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
  g_autoptr(GArray) values = g_array_new(false, false, sizeof(Value));
  g_autoptr(GArray) ops = g_array_new(false, false, sizeof(Op));
  g_array_append_val(values, head->logits);
  for (guint next = 0; next < values->len; next++) {
    Value value = g_array_index(values, Value, next);
    Op producer = defining_op(value);
    if (!g_hash_table_add(seen, (void *)value.ptr) || !producer.ptr || !is_wide(head, value) ||
        !(head_has(head, producer) || computes_wide_value(head, producer)))
      continue;
    if (is_matmul(producer) && !head->matmul.ptr)
      head->matmul = producer;
    g_array_append_val(g_array_set_size(ops, 0), producer);
    FOR_EACH_USE(use, value) {
      g_array_append_vals(ops, (Op[]){mlirOpOperandGetOwner(use)}, 1);
    }
    for (guint i = 0; i < ops->len; i++) {
      Op op = g_array_index(ops, Op, i);
      if (!mlirBlockEqual(mlirOperationGetBlock(op), block) || !result_count(op))
        return false;
      if (!g_hash_table_add(head->members, op.ptr) || is_matmul(op))
        continue;
      for (int j = 0; j < operand_count(op); j++)
        g_array_append_vals(values, (Value[]){operand(op, j)}, 1);
      for (int j = 0; j < result_count(op); j++)
        g_array_append_vals(values, (Value[]){result(op, j)}, 1);
    }
  }
  return head->matmul.ptr;
}

// Whether the ops on wide values reduce them along the classes, and only one matmul makes such a
// value. A hidden layer fails this: it reduces nothing, and its gradient comes from a matmul.
static bool looks_like_loss(const Head *head) {
  bool reduces = false;
  GHashTableIter members;
  g_hash_table_iter_init(&members, head->members);
  for (Op op; g_hash_table_iter_next(&members, &op.ptr, NULL);) {
    OpKind kind = op_kind(op);
    if (is_matmul(op) && op.ptr != head->matmul.ptr && is_wide(head, result(op, 0)))
      return false;
    if ((kind != OP_REDUCE && kind != OP_GATHER) || !is_wide(head, operand(op, 0)))
      continue;
    int rank = rank_of(operand(op, 0));
    reduces |= kind == OP_GATHER || (rank > 0 && attr_dim_mask(op, rank) >> (rank - 1));
  }
  return reduces;
}

// Only a sum can stay pending while chunks are joined.
static bool can_be_joined(Program *program, Value value) {
  const Layout *layout = value_layout(program, value);
  return !layout->pending.count || layout->combiner == COMBINE_SUM;
}

// Adds the reshards that finish the members' other reductions, such as softmax statistics.
static void add_finishing_ops(Head *head, MlirBlock block) {
  FOR_EACH_OP(op, block) {
    if (op_kind(op) == OP_RESHARD && head_has(head, defining_op(operand(op, 0))) &&
        !can_be_joined(head->program, operand(op, 0)))
      g_hash_table_add(head->members, op.ptr);
  }
}

// Stores the ops of `op`'s own block that use its results, themselves or in their regions.
static void list_users(Op op, GPtrArray *users) {
  g_ptr_array_set_size(users, 0);
  for (int i = 0; i < result_count(op); i++)
    FOR_EACH_USE(use, result(op, i)) {
      Op user = mlirOpOperandGetOwner(use);
      while (!mlirBlockEqual(mlirOperationGetBlock(user), mlirOperationGetBlock(op)))
        user = mlirOperationGetParentOperation(user);
      g_ptr_array_add(users, user.ptr);
    }
}

// The members and the ops that depend on them, in program order, up to the last member.
static GArray *dependent_ops(const Head *head, MlirBlock block) {
  GArray *ops = g_array_new(false, false, sizeof(Op));
  g_autoptr(GHashTable) reached = g_hash_table_new(NULL, NULL);
  g_autoptr(GPtrArray) users = g_ptr_array_new();
  guint left = g_hash_table_size(head->members);
  for (Op op = mlirBlockGetFirstOperation(block); left > 0; op = op_next(op)) {
    if (!head_has(head, op) && !g_hash_table_contains(reached, op.ptr))
      continue;
    left -= head_has(head, op);
    g_array_append_val(ops, op);
    list_users(op, users);
    for (guint i = 0; i < users->len; i++)
      g_hash_table_add(reached, users->pdata[i]);
  }
  return ops;
}

// An op on the way from one member to another is a member too.
static void add_connecting_ops(Head *head, MlirBlock block) {
  g_autoptr(GArray) ops = dependent_ops(head, block);
  g_autoptr(GPtrArray) users = g_ptr_array_new();
  for (guint i = ops->len; i-- > 0;) {
    Op op = g_array_index(ops, Op, i);
    list_users(op, users);
    for (guint j = 0; j < users->len; j++)
      if (head_has(head, (Op){users->pdata[j]}))
        g_hash_table_add(head->members, op.ptr);
  }
}

static void list_steps(Head *head, MlirBlock block) {
  g_autoptr(GArray) ops = dependent_ops(head, block);
  for (guint i = 0; i < ops->len; i++) {
    Step step = {g_array_index(ops, Op, i)};
    if (head_has(head, step.op))
      g_array_append_val(head->steps, step);
    else
      g_array_append_val(head->followers, step.op);
  }
}

Head *find_head(Program *program, Value logits, bool has_known_loss) {
  Op producer = defining_op(logits);
  if (!producer.ptr)
    return NULL;
  g_autoptr(Head) head = g_new(Head, 1);
  *head = (Head){program, logits, .members = g_hash_table_new(NULL, NULL),
                 .steps = g_array_new(false, false, sizeof(Step)),
                 .followers = g_array_new(false, false, sizeof(Op))};
  MlirBlock block = mlirOperationGetBlock(producer);
  // The steps after this one walk the whole block, which would be slow for every layer of a model.
  if (!add_wide_ops(head, block) || !(has_known_loss || looks_like_loss(head)))
    return NULL;
  add_connecting_ops(head, block);
  add_finishing_ops(head, block);
  list_steps(head, block);
  return g_steal_pointer(&head);
}

void head_destroy(Head *head) {
  g_hash_table_unref(head->members);
  g_array_unref(head->steps);
  g_array_unref(head->followers);
  g_free(head);
}

bool is_used_outside(const Head *head, Value value) {
  FOR_EACH_USE(use, value) {
    if (!head_has(head, mlirOpOperandGetOwner(use)))
      return true;
  }
  return false;
}

static int tensor_count(Op op) {
  return operand_count(op) + result_count(op);
}

static Value tensor_of(Op op, int tensor) {
  return tensor < operand_count(op) ? operand(op, tensor) : result(op, tensor - operand_count(op));
}

// Finds the rows in all of a step's tensors, given where they are in one.
static bool follow_rule(Program *program, Step *step, int tensor, int dim) {
  Op op = step->op;
  bool reshards = op_kind(op) == OP_RESHARD;
  const Rule *rule = reshards ? NULL : op_rule(program, op);
  if (tensor_count(op) > MAX_STEP_TENSORS)
    return false;
  for (int i = 0; i < tensor_count(op); i++)
    step->row_dims[i] = reshards ? dim : NO_ROWS;
  if (!rule)
    return reshards;
  int factor = WHOLE;
  for (int i = 0; i < rule->slot_count; i++)
    if (rule->slots[i].tensor == tensor && rule->slots[i].dim == dim)
      factor = rule->slots[i].factor;
  if (factor == WHOLE || rule->factors[factor].flags)
    return false;
  for (int i = 0; i < rule->slot_count; i++)
    if (rule->slots[i].factor == factor)
      step->row_dims[rule->slots[i].tensor] = rule->slots[i].dim;
  for (int i = rule->operands; i < tensor_count(op); i++)
    if (step->row_dims[i] == NO_ROWS && !(rule->combiner == COMBINE_SUM && rule->separately))
      return false;
  return rule->factors[factor].size == shape_of(program, tensor_of(op, tensor)).dims[dim];
}

// `known` has the row dimension, plus one, of the steps' results.
static int known_dim(GHashTable *known, Value value) {
  return GPOINTER_TO_INT(g_hash_table_lookup(known, value.ptr)) - 1;
}

static bool record_rows(const Head *head, const Step *step, const DimSharding *rows,
                        GHashTable *known) {
  for (int i = 0; i < tensor_count(step->op); i++) {
    Value value = tensor_of(step->op, i);
    int dim = step->row_dims[i];
    if (dim != NO_ROWS &&
        (value_layout(head->program, value)->dims[dim] != rows || rank_of(value) == MAX_RANK))
      return false;
    bool is_input = !head_has(head, defining_op(value));
    if (!can_be_joined(head->program, value) &&
        (is_input ? dim != NO_ROWS : is_used_outside(head, value)))
      return false;
    if (is_input)
      continue;
    // A sum over the rows is complete only after the last chunk, too late for another step.
    if (dim == NO_ROWS ? i < operand_count(step->op) || known_dim(known, value) != NO_ROWS
                       : known_dim(known, value) != NO_ROWS && known_dim(known, value) != dim)
      return false;
    g_hash_table_insert(known, (void *)value.ptr, GINT_TO_POINTER(dim + 1));
  }
  return true;
}

bool head_trace_rows(Head *head, int dim) {
  const DimSharding *rows = value_layout(head->program, head->logits)->dims[dim];
  g_autoptr(GHashTable) known = g_hash_table_new(NULL, NULL);
  g_autofree bool *traced = g_new0(bool, head->steps->len);
  g_hash_table_insert(known, (void *)head->logits.ptr, GINT_TO_POINTER(dim + 1));
  guint left = head->steps->len;
  for (guint before = 0; left > 0 && left != before;) {
    before = left;
    for (guint i = 0; i < head->steps->len; i++) {
      Step *step = &g_array_index(head->steps, Step, i);
      for (int tensor = 0; !traced[i] && tensor < tensor_count(step->op); tensor++) {
        int found = known_dim(known, tensor_of(step->op, tensor));
        if (found == NO_ROWS)
          continue;
        if (!follow_rule(head->program, step, tensor, found) ||
            !record_rows(head, step, rows, known))
          return false;
        traced[i] = true;
        left--;
      }
    }
  }
  // Once more, for a sum whose user was traced before it.
  for (guint i = 0; left == 0 && i < head->steps->len; i++)
    if (!record_rows(head, head_step(head, i), rows, known))
      return false;
  return left == 0;
}
