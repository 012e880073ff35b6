// --spmd-chunk-loss computes a head and its loss, forward and backward, on one chunk of tokens
// after another, so that the full logits never exist. It follows propagation, which decides how
// much of the logits a rank holds.
#include "lib/cost/tuning.h"
#include "lib/memory/storage.h"
#include "lib/ops/equation.h"
#include "lib/sharding/layouts.h"
#include "lib/sharding/values.h"
#include "passes/chunk_loss/chunks.h"
#include "passes/passes.h"
#include "runtime/geometry/util.h"

// A layer with this many times more outputs than inputs may be a head, whatever its loss is.
#define LEAST_WIDENING threshold("head_widening", 8)

// Splits off the longest minor part of a dimension that every rank holds whole, or else
// the part that is cut unevenly.
static bool split_rows(Program *program, const DimSharding *rows, Chunking *chunking) {
  const Part *minor = &rows->parts[rows->count - 1];
  int ranks = axes_ranks(&minor->axes);
  if (ranks > 1 && !size_divides(ranks, minor->size)) {
    *chunking =
        (Chunking){dim_from_parts(program, rows->parts, rows->count - 1), minor->size, minor->axes};
    return true;
  }
  chunking->inner = ranks > 1 ? size_constant(minor->size) / ranks : minor->size;
  const DimSharding *pieces[2];
  if (!dim_split(program, rows,
                 (Size[]){size_divide(dim_size(rows), chunking->inner), chunking->inner}, 2,
                 pieces))
    return false;
  chunking->outer = pieces[0];
  return dim_is_whole(pieces[1]);
}

// Whether the traced rows that the head takes in are small beside the logits, even when gathered.
static bool is_worth_gathering(const Head *head, const AxisList *axes) {
  double bytes = 0;
  for (guint i = 0; i < head->steps->len; i++) {
    const Step *step = head_step(head, i);
    for (int j = 0; j < operand_count(step->op); j++)
      if (step->row_dims[j] != NO_ROWS && !head_has(head, defining_op(operand(step->op, j))))
        bytes += (double)most_bytes(head->program, operand(step->op, j));
  }
  return 2 * bytes * axes_ranks(axes) < (double)most_bytes(head->program, head->logits);
}

// Traces the dimension of the logits that comes nearest to giving `wanted` chunks. Among those
// that give enough, a fixed size is better than a variable one, and then a long one than a short.
static bool choose_rows(Head *head, int64_t wanted, bool may_gather, Chunking *best) {
  Program *program = head->program;
  const Layout *logits = value_layout(program, head->logits);
  int chosen = NO_ROWS;
  double best_score = 1;
  for (int dim = 0; dim + 1 < logits->rank; dim++) {
    Chunking chunking = {0};
    if (!split_rows(program, logits->dims[dim], &chunking) || (chunking.axes.count && !may_gather))
      continue;
    double score = (double)size_max(program, chunking.inner);
    if (score >= (double)wanted && !size_symbols(chunking.inner))
      score += (double)MAX_ELEMENTS;
    if (score > best_score && head_trace_rows(head, dim) &&
        (!chunking.axes.count || is_worth_gathering(head, &chunking.axes))) {
      chosen = dim;
      best_score = score;
      *best = chunking;
    }
  }
  return chosen != NO_ROWS && head_trace_rows(head, chosen);
}

// The operand of the head's matmul that has the classes; for a traced head, no other lacks rows.
static Value weights_of(const Head *head) {
  for (guint i = 0;; i++) {
    const Step *step = head_step(head, i);
    if (step->op.ptr == head->matmul.ptr)
      return operand(step->op, step->row_dims[0] != NO_ROWS);
  }
}

// The planner may gather weights again for the backward pass, which now comes right away.
static void share_reshards(const Head *head) {
  g_autoptr(GArray) reshards = g_array_new(false, false, sizeof(Value));
  for (guint i = 0; i < head->steps->len; i++) {
    Op op = head_step(head, i)->op;
    for (int j = 0; j < operand_count(op); j++) {
      Value value = operand(op, j);
      Op reshard = defining_op(value);
      if (op_kind(reshard) != OP_RESHARD || head_has(head, reshard))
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
    Op user = mlirOpOperandGetOwner(use);
    if (mlirBlockEqual(mlirOperationGetBlock(user), mlirOperationGetBlock(last)) &&
        mlirOperationIsBeforeInBlock(last, user))
      return true;
  }
  return false;
}

// What the layers before the head keep for their backward pass.
static int64_t saved_bytes(const Head *head) {
  Op last = head_step(head, head->steps->len - 1)->op;
  int64_t bytes = 0;
  for (Op op = mlirBlockGetFirstOperation(mlirOperationGetBlock(last)); op.ptr != head->matmul.ptr;
       op = op_next(op))
    for (int i = 0; i < result_count(op); i++)
      bytes += is_used_after(result(op, i), last) ? most_bytes(head->program, result(op, i)) : 0;
  return bytes;
}

static bool plan_chunks(Head *head, const Options *options, Chunking *chunking) {
  Program *program = head->program;
  int64_t bytes = most_bytes(program, head->logits);
  int64_t wanted = divide_up(bytes, MAX_LOGITS_BYTES);
  if (!choose_rows(head, wanted, false, chunking) && !choose_rows(head, wanted, true, chunking))
    return false;
  const Layout *weights = value_layout(program, weights_of(head));
  int64_t chunk_bytes =
      MAX(MAX_LOGITS_BYTES, most_bytes(program, weights_of(head)) / CHUNK_WEIGHTS_DIVISOR);
  if (!options->memory_limit)
    chunk_bytes = MAX(chunk_bytes, saved_bytes(head) / CHUNK_SAVED_DIVISOR);
  int64_t rows = size_max(program, chunking->inner);
  int64_t longest = MAX(chunk_bytes / divide_up(bytes, rows), 1);
  chunking->run = divide_up(rows, MAX(divide_up(rows, longest), 2));
  // The ranks get equal shares of a run. A last run of one row could not be cut at all.
  int ranks = axes_ranks(&chunking->axes);
  chunking->run = divide_up(chunking->run, ranks) * ranks;
  while (ranks > 1 && rows % chunking->run == 1)
    chunking->run += ranks;
  // An f32 gradient that is half as large as the logits would undo much of the saving. Then there
  // are about eight chunks at most, and as many roundings.
  chunking->wide_sums =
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

// The head of a loss, or of a matmul whose result a loss of any other form may take; or NULL.
static Head *large_head(Program *program, Op op) {
  bool is_matmul = op_kind(op) == OP_EINSUM;
  Value logits = is_matmul ? result(op, 0) : operand(op, 0);
  if (most_bytes(program, logits) <= MAX_LOGITS_BYTES ||
      (is_matmul && !makes_many_classes(program, op)))
    return NULL;
  return find_head(program, logits, !is_matmul);
}

bool chunk_loss(Program *program, const Options *options) {
  // A loss on smoothed or soft labels is a sum over a log-softmax, or over x - logsumexp(x).
  static const OpKind kinds[] = {OP_CROSS_ENTROPY, OP_LOG_SOFTMAX, OP_SOFTMAX_STATS, OP_EINSUM};
  g_autoptr(GArray) losses = g_array_new(false, false, sizeof(Op));
  for (size_t i = 0; i < G_N_ELEMENTS(kinds); i++) {
    g_autoptr(GArray) found = ops_of_kind(program, kinds[i]);
    g_array_append_vals(losses, found->data, found->len);
  }
  for (guint i = 0; i < losses->len; i++) {
    g_autoptr(Head) head = large_head(program, g_array_index(losses, Op, i));
    Chunking chunking;
    if (!head || !plan_chunks(head, options, &chunking))
      continue;
    // The head takes along any other loss on its logits.
    for (guint later = losses->len; --later > i;)
      if (head_has(head, g_array_index(losses, Op, later)))
        g_array_remove_index(losses, later);
    share_reshards(head);
    build_chunks(head, &chunking);
  }
  return true;
}
