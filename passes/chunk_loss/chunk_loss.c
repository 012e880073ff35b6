// --spmd-chunk-loss computes a head and its loss, forward and backward, on one chunk of tokens
// after another, so that the full logits never exist. It follows propagation, which decides how
// much of the logits a rank holds.
#include "lib/cost/tuning.h"
#include "lib/ops/equation.h"
#include "lib/sharding/values.h"
#include "passes/chunk_loss/early_gradient.h"
#include "passes/chunk_loss/head.h"
#include "passes/passes.h"
#include "runtime/geometry/util.h"

// Whether the traced rows that the head takes in are small beside the logits, even when gathered.
static bool is_worth_gathering(const LossHead *head, const AxisList *axes) {
  double bytes = 0;
  FOR_EACH_ITEM(TiledOp, tiled, head->region->ops) {
    for (int j = 0; j < operand_count(tiled->op); j++)
      if (tiled->row_dims[j] != NO_ROWS &&
          !tile_region_has(head->region, defining_op(operand(tiled->op, j))))
        bytes += (double)most_bytes(head->program, operand(tiled->op, j));
  }
  return 2 * bytes * axes_ranks(axes) < (double)most_bytes(head->program, head->logits);
}

// Traces the dimension of the logits that comes nearest to giving `wanted` chunks. Among those
// that give enough, a fixed size is better than a variable one, and then a long one than a short.
static bool choose_rows(LossHead *head, int64_t wanted, bool may_gather, Tiling *best) {
  Program *program = head->program;
  const Layout *logits = value_layout(program, head->logits);
  int chosen = NO_ROWS;
  double best_score = 1;
  for (int dim = 0; dim + 1 < logits->rank; dim++) {
    Tiling tiling = {0};
    if (!choose_tiled_part(program, logits->dims[dim], &tiling) ||
        (tiling.axes.count && !may_gather))
      continue;
    double score = (double)size_max(program, tiling.inner);
    if (score >= (double)wanted && !size_symbols(tiling.inner))
      score += (double)MAX_ELEMENTS;
    if (score > best_score && tile_region_trace(head->region, head->logits, dim) &&
        (!tiling.axes.count || is_worth_gathering(head, &tiling.axes))) {
      chosen = dim;
      best_score = score;
      *best = tiling;
    }
  }
  return chosen != NO_ROWS && tile_region_trace(head->region, head->logits, chosen);
}

// The weights are the operand of the head's matmul that has no rows.
static Value weights_of(const LossHead *head) {
  const TiledOp *tiled = (const TiledOp *)head->region->ops->data;
  while (tiled->op.ptr != head->matmul.ptr)
    tiled++;
  return operand(tiled->op, tiled->row_dims[0] != NO_ROWS);
}

// The planner may have gathered the weights a second time for the backward pass. In chunks, that
// pass follows right away, so both use the first copy.
static void share_reshards(const LossHead *head) {
  g_autoptr(GArray) reshards = NEW_ARRAY(Value);
  FOR_EACH_ITEM(TiledOp, tiled, head->region->ops) {
    Op op = tiled->op;
    for (int j = 0; j < operand_count(op); j++) {
      Value value = operand(op, j);
      Op reshard = defining_op(value);
      if (op_kind(reshard) != OP_RESHARD || tile_region_has(head->region, reshard))
        continue;
      g_array_append_val(reshards, value);
      const Value *first = (const Value *)reshards->data;
      while (!same_value(operand(defining_op(*first), 0), operand(reshard, 0)) ||
             value_layout(head->program, *first) != value_layout(head->program, value))
        first++;
      if (same_value(*first, value))
        continue;
      g_array_set_size(reshards, reshards->len - 1);
      mlirOperationSetOperand(op, j, *first);
      if (!is_used(value))
        mlirOperationDestroy(reshard);
    }
  }
}

static bool is_used_after(Value value, Op last) {
  FOR_EACH_USE(use, value) {
    Op user = use_owner(use);
    if (same_block(user, last) && mlirOperationIsBeforeInBlock(last, user))
      return true;
  }
  return false;
}

// What the layers before the head keep for their backward pass.
static int64_t saved_bytes(const LossHead *head) {
  Op last = last_tiled_op(head->region);
  int64_t bytes = 0;
  for (Op op = mlirBlockGetFirstOperation(parent_block(last)); op.ptr != head->matmul.ptr;
       op = op_next(op))
    for (int i = 0; i < result_count(op); i++)
      bytes += is_used_after(result(op, i), last) ? most_bytes(head->program, result(op, i)) : 0;
  return bytes;
}

static bool plan_chunks(LossHead *head, const Options *options, Tiling *tiling) {
  Program *program = head->program;
  int64_t bytes = most_bytes(program, head->logits);
  int64_t wanted = divide_up(bytes, MAX_LOGITS_BYTES);
  if (!choose_rows(head, wanted, false, tiling) && !choose_rows(head, wanted, true, tiling))
    return false;
  const Layout *weights = value_layout(program, weights_of(head));
  int64_t chunk_bytes =
      MAX(MAX_LOGITS_BYTES, most_bytes(program, weights_of(head)) / CHUNK_WEIGHTS_DIVISOR);
  if (!options->memory_limit)
    chunk_bytes = MAX(chunk_bytes, saved_bytes(head) / CHUNK_SAVED_DIVISOR);
  int64_t rows = size_max(program, tiling->inner);
  int64_t longest = MAX(chunk_bytes / divide_up(bytes, rows), 1);
  tiling->size = divide_up(rows, MAX(divide_up(rows, longest), 2));
  // The ranks get equal shares of a chunk. A last chunk of one row could not be sharded at all.
  int ranks = axes_ranks(&tiling->axes);
  tiling->size = divide_up(tiling->size, ranks) * ranks;
  while (ranks > 1 && rows % tiling->size == 1)
    tiling->size += ranks;
  // An f32 gradient that is half as large as the logits would undo much of the saving. Then there
  // are about eight chunks at most, and as many roundings.
  tiling->wide_sums =
      layout_local_elements(weights, largest_place(program)) * (int64_t)sizeof(float) < bytes / 2;
  return true;
}

// Whether a linear layer widens each row many times over.
static bool makes_many_classes(Program *program, Op einsum) {
  Equation equation = equation_of(einsum);
  int rank = rank_of(result(einsum, 0));
  if (equation.count != 2 || rank < 2)
    return false;
  Shape shape = shape_of(program, operand(einsum, 0));
  int64_t width = 1;
  for (int dim = 0; dim < shape.rank; dim++) {
    char letter = equation.inputs[0][dim];
    if (!term_has(equation.output, letter))
      width *= size_max(program, shape.dims[dim]);
    else if (term_has(equation.inputs[1], letter))
      return false;
  }
  Size classes = shape_of(program, result(einsum, 0)).dims[rank - 1];
  return size_max(program, classes) / LEAST_WIDENING >= width;
}

bool chunk_loss(Program *program, const Options *options) {
  // A loss on smoothed or soft labels is a sum over a log-softmax, or over x - logsumexp(x).
  static const OpKind kinds[] = {OP_CROSS_ENTROPY, OP_LOG_SOFTMAX, OP_SOFTMAX_STATS, OP_EINSUM};
  g_autoptr(GArray) losses = NEW_ARRAY(Op);
  for (size_t i = 0; i < G_N_ELEMENTS(kinds); i++) {
    g_autoptr(GArray) found = ops_of_kind(program, kinds[i]);
    g_array_append_vals(losses, found->data, found->len);
  }
  for (guint i = 0; i < losses->len; i++) {
    Op op = g_array_index(losses, Op, i);
    bool is_matmul = op_kind(op) == OP_EINSUM; // its result may go to a loss of any other form
    Value logits = is_matmul ? result(op, 0) : operand(op, 0);
    if (most_bytes(program, logits) <= MAX_LOGITS_BYTES ||
        (is_matmul && !makes_many_classes(program, op)))
      continue;
    g_auto(TileRegion) region = tile_region_new(program);
    LossHead head = {program, &region, logits};
    Tiling tiling;
    if (!find_head(&head, !is_matmul) || !plan_chunks(&head, options, &tiling) ||
        !detach_from_backward_call(&head))
      continue;
    // The head takes along any other loss on its logits.
    for (guint later = losses->len; --later > i;)
      if (tile_region_has(&region, g_array_index(losses, Op, later)))
        g_array_remove_index(losses, later);
    share_reshards(&head);
    tiling.reason = "the loss takes unevenly sharded tokens in chunks";
    build_tiles(&region, tiling, op_location(head.matmul));
  }
  return true;
}
