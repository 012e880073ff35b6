// --spmd-add-pieces adds small pieces to a large sum in place.
//
// The gradient of n slices of one tensor is a sum of n terms, each of which is zeros around one
// piece. Adding whole terms takes n times the tensor's size, so each add becomes a scatter that
// touches only the piece:
//
//   %term = pad %piece, 0 low [7, 0] high [992, 0]        (1 x 64 to 1000 x 64)
//   %next = add %sum, %term                   ->   %next = scatter "sum" %sum, %piece at row 7
//
// The pass follows partitioning, so it has no effect on the plan.
#include "lib/cost/tuning.h"
#include "lib/ir/regions.h"
#include "lib/ops/local.h"
#include "lib/sharding/values.h"
#include "passes/add_pieces/piece.h"
#include "passes/passes.h"

// A tree of adds in one block, in which only the root has other users. At most one of its terms,
// the base, is dense, so rebuilding it never reorders dense terms.
typedef struct {
  Op root;
  int pieces;
  Op base_user; // the add that takes the base, until the base is part of the total
  int base_side;
  bool is_rebuilt;
  Value total; // the sum of the terms that have been rebuilt so far
} Sum;

static Value base_of(const Sum *sum) {
  return operand(sum->base_user, sum->base_side);
}

static bool is_add_without_broadcast(Op op) {
  return same_type(operand(op, 0), result(op, 0)) && same_type(operand(op, 1), result(op, 0));
}

// The sparse terms are the pieces, and the sums of only pieces that have one user in their block.
static GHashTable *find_sparse_terms(Program *program, const GArray *adds) {
  GHashTable *sparse = g_hash_table_new(NULL, NULL);
  FOR_EACH_ITEM(Op, add, adds) {
    if (!is_add_without_broadcast(*add))
      continue;
    bool is_sparse = same_block(*add, only_user(result(*add, 0)));
    for (int side = 0; side < 2; side++) {
      Value term = operand(*add, side);
      SparseTerm piece;
      if (sparse_form(program, term, &piece).ptr)
        g_hash_table_add(sparse, (void *)term.ptr);
      is_sparse &= g_hash_table_contains(sparse, term.ptr);
    }
    if (is_sparse)
      g_hash_table_add(sparse, (void *)result(*add, 0).ptr);
  }
  return sparse;
}

static bool is_sparse_operand(GHashTable *sparse, Op add, int side) {
  return g_hash_table_contains(sparse, operand(add, side).ptr);
}

static bool is_piece_operand(GHashTable *sparse, Op add, int side) {
  return is_sparse_operand(sparse, add, side) && op_kind(defining_op(operand(add, side))) != OP_ADD;
}

static bool is_in_loop(Op op) {
  while (op.ptr && !is_loop(op))
    op = parent_op(op);
  return op.ptr;
}

// One fused kernel adds a few terms faster, unless the program repeats it: in a loop, or between
// writes into one tensor, as the gradient of `out[t] = f(out[t - 1])` does.
static bool is_worth_rebuilding(const Sum *sum) {
  return sum->pieces >= FEWEST_PIECES || is_in_loop(sum->root) ||
         (sum->base_user.ptr && op_kind(defining_op(base_of(sum))) == OP_SCATTER);
}

// Maps each add that has a sparse operand to its sum, which `sums` owns.
static GHashTable *find_sums(const GArray *adds, GHashTable *sparse, GPtrArray *sums) {
  GHashTable *sum_of = g_hash_table_new(NULL, NULL);
  for (guint i = adds->len; i-- > 0;) {
    Op add = g_array_index(adds, Op, i), user = only_user(result(add, 0));
    if (!is_add_without_broadcast(add) ||
        !(is_sparse_operand(sparse, add, 0) || is_sparse_operand(sparse, add, 1)))
      continue;
    Sum *sum = g_hash_table_lookup(sum_of, user.ptr);
    if (!sum || !same_block(add, user)) {
      sum = g_memdup2(&(Sum){add}, sizeof *sum);
      g_ptr_array_add(sums, sum);
    }
    g_hash_table_insert(sum_of, add.ptr, sum);
    for (int side = 0; side < 2; side++) {
      sum->pieces += is_piece_operand(sparse, add, side);
      if (!is_sparse_operand(sparse, add, side)) { // the base, or an add that leads to it
        sum->base_user = add;
        sum->base_side = side;
      }
    }
    sum->is_rebuilt = is_worth_rebuilding(sum);
  }
  return sum_of;
}

static Value plus_term(Builder *b, Value total, Value term) {
  if (!total.ptr)
    return term;
  const Layout *layout = value_layout(b->program, term);
  SparseTerm piece;
  Value sparse = sparse_form(b->program, term, &piece);
  if (!sparse.ptr)
    return build_local(b, OP_ADD, VALUES(total, term), layout, NO_ATTRS);
  total = build_local_reshape(b, total, value_layout(b->program, sparse));
  return build_local_reshape(b, build_piece_scatter(b, total, &piece), layout);
}

static bool base_exists_at(const Sum *sum, Op add) {
  Op producer = defining_op(base_of(sum));
  return sum->base_user.ptr == add.ptr || !same_block(add, producer) ||
         mlirOperationIsBeforeInBlock(producer, add);
}

// Each piece is added at the place of its add. The base goes first if it exists by then, since
// otherwise the first piece has to be padded to the whole size.
static void rebuild_add(Program *program, Op add, Sum *sum, GHashTable *sparse) {
  Builder b = builder_before(program, add);
  if (sum->base_user.ptr && base_exists_at(sum, add)) {
    sum->total = plus_term(&b, sum->total, base_of(sum));
    sum->base_user = NO_OP;
  }
  for (int side = 0; side < 2; side++)
    if (is_piece_operand(sparse, add, side))
      sum->total = plus_term(&b, sum->total, operand(add, side));
  if (add.ptr == sum->root.ptr)
    replace_uses(result(add, 0), sum->total);
}

bool add_pieces(Program *program, const Options *options G_GNUC_UNUSED) {
  g_autoptr(GArray) adds = ops_of_kind(program, OP_ADD);
  g_autoptr(GPtrArray) sums = g_ptr_array_new_with_free_func(g_free);
  g_autoptr(GHashTable) sparse = find_sparse_terms(program, adds);
  g_autoptr(GHashTable) sum_of = find_sums(adds, sparse, sums);
  bool changed = false;
  FOR_EACH_ITEM(Op, add, adds) {
    Sum *sum = g_hash_table_lookup(sum_of, add->ptr);
    if (sum && sum->is_rebuilt) {
      rebuild_add(program, *add, sum, sparse);
      changed = true;
    }
  }
  if (changed)
    erase_unused_ops(mlirModuleGetBody(program->module));
  return true;
}
