// Splits a function into its forward and backward pass. The forward pass is what the forward
// results need, and the backward pass is what is left. So a weight's second gather and the copy of
// a checkpointed region, which only gradients need, fall into the backward pass by themselves.
#include "lib/ops/build.h"
#include "passes/export_fx/steps.h"
#include "passes/export_fx/windows.h"

static void add_operands(GHashTable *needed, Op op) {
  for (int i = 0; i < operand_count(op); i++)
    g_hash_table_add(needed, (void *)operand(op, i).ptr);
  for (int region = 0; region < region_count(op); region++)
    FOR_EACH_OP(inner, op_block(op, region)) {
      add_operands(needed, inner);
    }
}

// Moves the needed tensors of a grouped launch into a launch of their own, and returns that.
static Op extract_launch(Program *program, Op op, GHashTable *needed) {
  g_autoptr(GArray) indices = NEW_ARRAY(int);
  g_autoptr(GArray) operands = NEW_ARRAY(Value);
  g_autoptr(GArray) types = NEW_ARRAY(MlirType);
  for (int i = 0; i < result_count(op); i++) {
    if (!g_hash_table_contains(needed, result(op, i).ptr))
      continue;
    g_array_append_val(indices, i);
    g_array_append_vals(operands, (Value[]){operand(op, i)}, 1);
    g_array_append_vals(types, (MlirType[]){type_of(result(op, i))}, 1);
  }
  int count = (int)indices->len;
  if (count == result_count(op))
    return op;
  Builder b = builder_before(program, op);
  Op part =
      build_named(&b, op_name(op), (Value *)operands->data, count, (MlirType *)types->data, count,
                  ATTRS(same_attr(op, "axes"), same_attr(op, "kind"), same_attr(op, "sources")), 0);
  for (int i = 0; i < count; i++) {
    Value old = result(op, g_array_index(indices, int, i));
    g_hash_table_remove(needed, old.ptr);
    replace_uses(old, result(part, i));
  }
  return part;
}

// Moves the ops that compute the `needed` values to the start of `to`. `needed` gains what they
// use.
static void move_needed_ops(Program *program, MlirBlock from, GHashTable *needed, MlirBlock to) {
  g_autoptr(GArray) ops = block_ops(from);
  for (guint i = ops->len; i-- > 0;) {
    Op op = g_array_index(ops, Op, i);
    bool is_needed = false;
    for (int j = 0; j < result_count(op); j++)
      is_needed |= g_hash_table_contains(needed, result(op, j).ptr);
    if (!is_needed)
      continue;
    op = is_group_op(op) ? extract_launch(program, op, needed) : op;
    add_operands(needed, op);
    mlirOperationMoveBefore(op, mlirBlockGetFirstOperation(to));
  }
}

// Ends `block` with the function's results of one pass, and returns the set of them.
static GHashTable *yield_results(Program *program, Op function, bool backward, MlirBlock block) {
  g_autoptr(GArray) values = NEW_ARRAY(Value);
  for (int i = 0; i < port_count(function, SIDE_RESULT); i++)
    if (port_is_backward(function, SIDE_RESULT, i) == backward)
      g_array_append_vals(values, (Value[]){port_value(function, SIDE_RESULT, i)}, 1);
  Builder b = {program, block, NO_OP, op_location(function)};
  GHashTable *needed = g_hash_table_new(NULL, NULL);
  add_operands(needed,
               build_op(&b, OP_YIELD, (Value *)values->data, (int)values->len, NULL, 0, NO_ATTRS));
  return needed;
}

// Barriers have done their work once each op is in its pass, since nothing is merged afterwards.
static void erase_barriers(Op root) {
  FOR_EACH_NESTED_OP(op, root) {
    if (op_kind(op) != OP_BARRIER)
      continue;
    g_autofree Value *operands = g_new(Value, operand_count(op));
    copy_operands(op, operands);
    replace_op(op, operands);
  }
}

// Whether the backward pass should repeat the op, and save its operands in place of its result.
// That is so for views, and for cheap ops whose result is the larger.
static bool is_worth_repeating(Program *program, Op op) {
  switch (op_kind(op)) {
  case OP_CONSTANT:
  case OP_IOTA:
  case OP_RANK:
  case OP_BROADCAST:
  case OP_TRANSPOSE:
  case OP_SLICE:
  case OP_PAD:
    return true;
  case OP_RESHAPE: // After a transpose it makes a copy.
    return op_kind(defining_op(operand(op, 0))) != OP_TRANSPOSE;
  case OP_GATHER:
    return match_windows(program, op, &(WindowGrid){0});
  case OP_CAST:
    return dtype_bytes(dtype_of(result(op, 0))) > dtype_bytes(dtype_of(operand(op, 0)));
  default:
    return false;
  }
}

// Whether the value is computed from constants alone, in a few elementwise steps.
static bool is_made_of_constants(Program *program, Value value, int *budget) {
  Op op = defining_op(value);
  if (!op.ptr || --*budget < 0 ||
      !(op_has(op, TRAIT_ELEMENTWISE) || is_worth_repeating(program, op)))
    return false;
  for (int i = 0; i < operand_count(op); i++)
    if (!is_made_of_constants(program, operand(op, i), budget))
      return false;
  return true;
}

typedef struct {
  Program *program;
  Op function;
  MlirBlock forward;
  GArray *saved;         // of Value
  GHashTable *available; // what stands for each value of the forward pass in the backward pass
} Saver;

static bool comes_from_forward(const Saver *s, Value value) {
  if (value_owner(value).ptr == s->function.ptr)
    return !port_is_backward(s->function, SIDE_ARGUMENT, value_number(value));
  return mlirBlockEqual(defining_block(value), s->forward);
}

static Value make_available(Saver *s, Value value, Op user) {
  enum { MOST_INDEX_OPS = 24 };
  Op op = defining_op(value);
  if (mapped_value(s->available, value).ptr)
    return mapped_value(s->available, value);
  // The indices of windows have to stay recognisable.
  bool is_index = dtype_of(value) == SHARDC_I64 &&
                  is_made_of_constants(s->program, value, &(int){MOST_INDEX_OPS});
  if (!is_index && !is_worth_repeating(s->program, op)) {
    g_array_append_val(s->saved, value);
    map_value(s->available, value, value);
    return value;
  }
  for (int i = 0; i < operand_count(op); i++)
    make_available(s, operand(op, i), user);
  Builder b = builder_before(s->program, user);
  return result(build_clone(&b, op, s->available), 0);
}

// `op` is `user`, an op of the backward block, or lies within it.
static void save_operands(Saver *s, Op op, Op user) {
  for (int i = 0; i < operand_count(op); i++)
    if (comes_from_forward(s, operand(op, i)))
      mlirOperationSetOperand(op, i, make_available(s, operand(op, i), user));
  for (int region = 0; region < region_count(op); region++)
    FOR_EACH_OP(inner, op_block(op, region)) {
      save_operands(s, inner, user);
    }
}

bool split_passes(Program *program, Op function, Passes *passes) {
  MlirBlock body = op_block(function, 0);
  Builder b = builder_before(program, function_return(function));
  Op holder = build_named(&b, "shardc.passes", NO_VALUES, NULL, 0, NO_ATTRS, 2);
  *passes = (Passes){enter_region(&b, holder, 0), enter_region(&b, holder, 1)};

  g_autoptr(GHashTable) forward = yield_results(program, function, false, passes->forward);
  move_needed_ops(program, body, forward, passes->forward);
  for (int i = 0; i < port_count(function, SIDE_ARGUMENT); i++)
    if (port_is_backward(function, SIDE_ARGUMENT, i) &&
        g_hash_table_contains(forward, port_value(function, SIDE_ARGUMENT, i).ptr))
      return op_error(function,
                      "has a forward result that needs \"%s\", an argument of the backward pass",
                      port_name(program, function, SIDE_ARGUMENT, i));
  g_autoptr(GHashTable) backward = yield_results(program, function, true, passes->backward);
  move_needed_ops(program, body, backward, passes->backward);

  erase_barriers(holder);
  erase_unused_ops(passes->backward);
  g_autoptr(GHashTable) available = g_hash_table_new(NULL, NULL);
  g_autoptr(GArray) saved = NEW_ARRAY(Value);
  Saver saver = {program, function, passes->forward, saved, available};
  FOR_EACH_OP(op, passes->backward) {
    save_operands(&saver, op, op);
  }
  Op yield = mlirBlockGetTerminator(passes->forward);
  g_autoptr(GArray) returned = g_array_set_size(NEW_ARRAY(Value), operand_count(yield));
  copy_operands(yield, (Value *)returned->data);
  g_array_append_vals(returned, saved->data, saved->len);
  passes->saved_count = (int)saved->len;
  mlirOperationSetOperands(yield, returned->len, (Value *)returned->data);
  return true;
}
