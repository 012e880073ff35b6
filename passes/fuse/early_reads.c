// A scatter changes its tensor in place only if nothing reads the old one afterwards. Otherwise
// it needs a copy, and the gradient of n writes into one tensor would make n of them:
//
//   %rest = scatter "set" %dy, %zeros at row i
//   %row = gather %dy at row i
//
// So a read of a small part moves before the scatter, and is stored there.
#include "passes/fuse/graph.h"

enum { MOST_MOVED_OPS = 32 };

static bool is_small_read(Program *program, Op op, Value tensor) {
  return (op_kind(op) == OP_GATHER || op_kind(op) == OP_SLICE) &&
         same_value(operand(op, 0), tensor) && is_small_part(program, result(op, 0), tensor);
}

static bool stands_after(Op op, Op other) {
  return same_block(op, other) && !mlirOperationIsBeforeInBlock(op, other);
}

// Lists `op` after the ops that compute its indices, as far as they follow the scatter too.
static bool list_moves(Op op, Op scatter, GPtrArray *moves, int *budget) {
  if (!stands_after(op, scatter) || g_ptr_array_find(moves, op.ptr, NULL))
    return true;
  if (--*budget < 0 || !can_generate(op) || !is_inlinable(op_info(op)->generator->role))
    return false;
  for (int i = 0; i < operand_count(op); i++)
    if (!list_moves(defining_op(operand(op, i)), scatter, moves, budget))
      return false;
  g_ptr_array_add(moves, op.ptr);
  return true;
}

// Moves nothing unless that leaves the scatter as the last user of its tensor.
static void read_before(Program *program, Op scatter, GHashTable *early_reads) {
  Value tensor = operand(scatter, 0);
  g_autoptr(GPtrArray) moves = g_ptr_array_new();
  g_autoptr(GPtrArray) reads = g_ptr_array_new();
  int budget = MOST_MOVED_OPS;
  FOR_EACH_USE(use, tensor) {
    Op user = use_owner(use);
    if (user.ptr == scatter.ptr)
      continue;
    if (!is_small_read(program, user, tensor) || reads->len == MOST_MOVED_OPS ||
        !list_moves(user, scatter, moves, &budget))
      return;
    g_ptr_array_add(reads, user.ptr);
  }
  for (guint i = 0; i < moves->len; i++)
    mlirOperationMoveBefore((Op){moves->pdata[i]}, scatter);
  for (guint i = 0; i < reads->len; i++)
    g_hash_table_add(early_reads, reads->pdata[i]);
}

GHashTable *read_before_updates(Program *program, Op function) {
  GHashTable *early_reads = g_hash_table_new(NULL, NULL);
  FOR_EACH_NESTED_OP(op, function) {
    if (op_kind(op) == OP_SCATTER && op_kind(parent_op(op)) != OP_KERNEL)
      read_before(program, op, early_reads);
  }
  return early_reads;
}
