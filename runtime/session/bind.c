#include "runtime/session/bind.h"

#include "runtime/geometry/util.h"
#include "runtime/session/collective.h"

#include <stdlib.h>
#include <string.h>

static void compute_shares(ShardcRank *rank) {
  const ShardcLibrary *library = rank->world->library;
  Place place = {rank->index, rank->binder->sizes};
  for (int i = 0; i < library->layout_count; i++) {
    const Layout *layout = &library->layouts[i];
    Share *share = &rank->shares[i];
    share->elements = 1;
    for (int dim = 0; dim < layout->rank; dim++)
      share->elements *= share->shape[dim] = dim_local_size(layout->dims[dim], place);
    share->bytes = share->elements * dtype_bytes(layout->type);
  }
  rank->binder->generation++;
}

ShardcStatus binder_create(ShardcRank *rank) {
  const ShardcLibrary *library = rank->world->library;
  Binder *binder = rank->binder = calloc(1, sizeof *binder);
  if (!binder || !(rank->shares = calloc(library->layout_count + 1, sizeof(Share))) ||
      !(binder->memos = calloc(library->info.function_count + 1, sizeof(Memo *))) ||
      !(binder->buffers = calloc(library->most_operands + 1, sizeof(void *))) ||
      !(binder->kernel_sizes = calloc(library->most_kernel_sizes + 1, sizeof(int64_t))))
    return status_no_memory();
  for (int i = 0; i < library->info.function_count; i++)
    if (!(binder->memos[i] = calloc(library->functions[i].step_count + 1, sizeof(Memo))))
      return status_no_memory();
  memcpy(binder->sizes, library->bounds, sizeof binder->sizes);
  rank->call.sizes = binder->sizes;
  compute_shares(rank);
  return NULL;
}

void binder_destroy(ShardcRank *rank) {
  Binder *binder = rank->binder;
  if (!binder)
    return;
  for (int i = 0; binder->memos && binder->memos[i]; i++) {
    for (int step = 0; step < rank->world->library->functions[i].step_count; step++)
      scratch_release(&binder->memos[i][step].plan);
    free(binder->memos[i]);
  }
  free(binder->memos);
  free(binder->buffers);
  free(binder->kernel_sizes);
  free(binder);
  free(rank->shares);
}

void binder_set_sizes(ShardcRank *rank, const int64_t *sizes) {
  if (memcmp(rank->binder->sizes, sizes, sizeof rank->binder->sizes) == 0)
    return;
  memcpy(rank->binder->sizes, sizes, sizeof rank->binder->sizes);
  compute_shares(rank);
}

// ---- Helpers; tensors are numbered as operands, then results.

typedef ShardcStatus Planner(const ShardcRank *rank, Scratch *plan);

static ShardcStatus recall_plan(ShardcRank *rank, Planner *planner, void **plan) {
  const Function *function = rank->call.function;
  Memo *memos = rank->binder->memos[function - rank->world->library->functions];
  Memo *memo = &memos[rank->step - function->steps];
  if (memo->generation != rank->binder->generation)
    TRY(planner(rank, &memo->plan));
  memo->generation = rank->binder->generation;
  *plan = memo->plan.data;
  return NULL;
}

static Buffer operand(const ShardcRank *rank, int index) {
  const Step *step = rank->step;
  return index < step->operand_count ? buffer_of(rank, step->operands[index]) : (Buffer){0};
}

static Buffer result(const ShardcRank *rank) {
  return buffer_of(rank, rank->step->results[0]);
}

static int rank_of(const ShardcRank *rank, const Tensor *tensor) {
  return layout_of(rank->world->library, tensor)->rank;
}

// The product of the local sizes of the dimensions from `first` to before `end`.
static int64_t extent(const ShardcRank *rank, const Tensor *tensor, int first, int end) {
  int64_t size = 1;
  for (int dim = first; dim < end && dim < rank_of(rank, tensor); dim++)
    size *= rank_share(rank, tensor)->shape[dim];
  return size;
}

static int64_t row_count(const ShardcRank *rank, const Tensor *tensor) {
  return extent(rank, tensor, 0, rank_of(rank, tensor) - 1);
}

static int64_t row_length(const ShardcRank *rank, const Tensor *tensor) {
  return rank_share(rank, tensor)->shape[rank_of(rank, tensor) - 1];
}

static Vocabulary vocabulary_of(const ShardcRank *rank, const Tensor *tensor, int dim) {
  Span span = indexed_span(rank, tensor, dim);
  const DimSharding *cut = layout_of(rank->world->library, tensor)->dims[dim];
  return (Vocabulary){span.start, span.count, dim_whole_size(cut, rank->call.sizes),
                      rank->step->indexed.rule};
}

// ---- Steps

static ShardcStatus run_kernel(ShardcRank *rank, const Step *step, const Device *device) {
  const KernelAttributes *kernel = &step->kernel;
  const DimSharding *cuts = rank->world->library->cuts;
  Place place = {rank->index, rank->call.sizes};
  int64_t *sizes = rank->binder->kernel_sizes;
  KernelStep bound = {.kernel = kernel->kernel,
                      .buffer_count = step->operand_count + step->result_count,
                      .buffers = rank->binder->buffers,
                      .sizes = sizes,
                      .items = 1};
  for (int i = 0; i < kernel->grid_count; i++)
    bound.items *= dim_local_size(&cuts[kernel->grid[i]], place);
  if (!bound.items)
    return NULL;
  for (int i = 0; i < bound.buffer_count; i++) {
    rank->binder->buffers[i] = rank_tensor_data(rank, step->operands[i]);
    bound.bytes += rank_share(rank, step->operands[i])->bytes;
  }
  for (int i = 0; i < kernel->cut_count; i++) {
    const DimSharding *cut = &cuts[kernel->cuts[i]];
    for (const Part *part = cut->parts; part < cut->parts + cut->count; part++) {
      Span span = part_span(part, place);
      sizes[bound.size_count++] = size_evaluate(part->size, place.symbols);
      sizes[bound.size_count++] = span.start;
      sizes[bound.size_count++] = span.count;
    }
  }
  return device->kernel(rank, &bound);
}

static ShardcStatus copy_bytes(ShardcRank *rank, void *target, const void *source, int64_t bytes) {
  return bytes && target != source ? rank->backend->device->copy(rank, target, source, bytes)
                                   : NULL;
}

static ShardcStatus run_copy(ShardcRank *rank, const Step *step) {
  for (int i = 0; i < step->operand_count; i++)
    TRY(copy_bytes(rank, rank_tensor_data(rank, step->results[i]), operand(rank, i).data,
                   rank_share(rank, step->results[i])->bytes));
  return NULL;
}

MatmulStep describe_matmul(const ShardcRank *rank, const Step *step) {
  MatmulStep bound = {.addend_kind = step->matmul.addend};
  bound.shape = matmul_plan(&step->matmul.equation, rank_share(rank, step->operands[0])->shape,
                            rank_share(rank, step->operands[1])->shape);
  const Tensor *b = step->operands[!bound.shape.swapped];
  bound.b_parameter = b->space == SPACE_PARAMETER ? (int)b->at : -1;
  if (bound.addend_kind == ADDEND_BIAS)
    bound.bias_length = rank_share(rank, step->operands[2])->elements;
  return bound;
}

static ShardcStatus plan_matmul(const ShardcRank *rank, Scratch *plan) {
  TRY(scratch_reserve(plan, sizeof(MatmulStep)));
  *(MatmulStep *)plan->data = describe_matmul(rank, rank->step);
  return NULL;
}

// With nothing to contract, the result is zeros or the addend, over and over.
static ShardcStatus run_empty_matmul(ShardcRank *rank, const Step *step, const Device *device) {
  char *c = result(rank).data;
  int64_t bytes = rank_share(rank, step->results[0])->bytes;
  if (!step->matmul.addend)
    return device->zero(rank, c, bytes);
  int64_t done = rank_share(rank, step->operands[2])->bytes;
  TRY(copy_bytes(rank, c, operand(rank, 2).data, done));
  for (; done < bytes; done *= 2)
    TRY(copy_bytes(rank, c + done, c, smaller(done, bytes - done)));
  return NULL;
}

static ShardcStatus run_matmul(ShardcRank *rank, const Step *step, const Device *device) {
  void *plan;
  TRY(recall_plan(rank, plan_matmul, &plan));
  MatmulStep *bound = plan;
  if (!bound->shape.k)
    return run_empty_matmul(rank, step, device);
  bound->a = operand(rank, bound->shape.swapped);
  bound->b = operand(rank, !bound->shape.swapped);
  bound->addend = operand(rank, 2);
  bound->c = result(rank);
  return device->matmul(rank, bound);
}

static ShardcStatus run_softmax(ShardcRank *rank, SoftmaxPhase phase, bool backward) {
  const Step *step = rank->step;
  const Tensor *input = step->operands[0];
  int dim = step->softmax.dim;
  SoftmaxStep bound = {.phase = phase,
                       .log = step->softmax.log,
                       .keeps_infinity = step->softmax.keeps_infinity,
                       .outer = extent(rank, input, 0, dim),
                       .length = extent(rank, input, dim, dim + 1),
                       .inner = extent(rank, input, dim + 1, MAX_RANK),
                       .input = operand(rank, 0)};
  if (backward)
    bound.grad = operand(rank, 1);
  if (phase == SOFTMAX_STATS) {
    bound.stats = result(rank).data;
  } else {
    bound.stats = operand(rank, 1 + backward).data;
    bound.result = result(rank);
  }
  const Device *device = rank->backend->device;
  return (backward ? device->softmax_backward : device->softmax)(rank, &bound);
}

static ShardcStatus run_norm(ShardcRank *rank, const Step *step, const Device *device) {
  NormStep bound = {.rows = row_count(rank, step->operands[0]),
                    .length = row_length(rank, step->operands[0]),
                    .input = operand(rank, 0),
                    .gain = operand(rank, 1),
                    .bias = operand(rank, 2),
                    .result = result(rank),
                    .epsilon = step->norm.epsilon,
                    .rms = step->norm.rms};
  return (step->kind == STEP_moments ? device->moments : device->layer_norm)(rank, &bound);
}

static ShardcStatus run_embedding(ShardcRank *rank, const Step *step, const Device *device) {
  bool backward = step->kind == STEP_embedding_backward;
  const Tensor *table = backward ? step->results[0] : step->operands[0];
  EmbeddingStep bound = {.vocabulary = vocabulary_of(rank, table, 0),
                         .count = rank_share(rank, step->operands[1])->elements,
                         .width = row_length(rank, table),
                         .indices = operand(rank, 1),
                         .table = buffer_of(rank, table),
                         .rows = backward ? operand(rank, 0) : result(rank),
                         .addend = operand(rank, 2)};
  return (backward ? device->embedding_backward : device->embedding)(rank, &bound);
}

static ShardcStatus run_loss(ShardcRank *rank, const Step *step, const Device *device) {
  const Tensor *logits = step->operands[0];
  LossStep bound = {.vocabulary = vocabulary_of(rank, logits, rank_of(rank, logits) - 1),
                    .rows = row_count(rank, logits),
                    .logits = operand(rank, 0),
                    .targets = operand(rank, 1),
                    .keeps_softmax = step->indexed.drops,
                    .smoothing = step->indexed.smoothing};
  if (step->kind == STEP_cross_entropy_stats) {
    bound.weights = operand(rank, 2).data;
    bound.stats = result(rank).data;
    bound.stat_count = (int)row_length(rank, step->results[0]);
    return device->cross_entropy_stats(rank, &bound);
  }
  bound.lse = operand(rank, 2).data;
  bound.grad = operand(rank, 3).data;
  bound.weights = operand(rank, 4).data;
  bound.result = result(rank);
  return device->cross_entropy_backward(rank, &bound);
}

static ShardcStatus run_attention(ShardcRank *rank, const Step *step, const Device *device) {
  AttentionStep bound = describe_attention(rank, step);
  bool backward = step->kind == STEP_attention_backward;
  return (backward ? device->attention_backward : device->attention)(rank, &bound);
}

static ShardcStatus run_argsort(ShardcRank *rank, const Step *step, const Device *device) {
  return device->argsort(rank, &(ArgsortStep){.rows = row_count(rank, step->operands[0]),
                                              .length = row_length(rank, step->operands[0]),
                                              .kept = row_length(rank, step->results[0]),
                                              .descending = step->descending,
                                              .input = operand(rank, 0),
                                              .result = result(rank).data});
}

static ShardcStatus run_collective(ShardcRank *rank, const Step *step) {
  void *memory;
  TRY(recall_plan(rank, plan_collective, &memory));
  CollectivePlan *plan = memory;
  for (int i = 0; i < step->operand_count; i++) {
    plan->transfers[i].source = rank_tensor_data(rank, step->operands[i]);
    plan->transfers[i].target = rank_tensor_data(rank, step->results[i]);
  }
  rank->stats.bytes_sent += plan->bytes_sent;
  rank->stats.collectives++;
  return rank->backend->transport->collective(rank, &plan->step);
}

static bool has_work(const ShardcRank *rank, const Step *step) {
  bool indexes = step->kind >= STEP_embedding && step->kind <= STEP_cross_entropy_backward;
  if (indexes && rank_share(rank, step->operands[1])->elements)
    return true;
  for (int i = 0; i < step->result_count; i++)
    if (rank_share(rank, step->results[i])->elements)
      return true;
  return false;
}

ShardcStatus run_step(ShardcRank *rank) {
  const Step *step = rank->step;
  const Device *device = rank->backend->device;
  if (step_is_collective(step->kind))
    return run_collective(rank, step);
  if (step->kind == STEP_kernel)
    return run_kernel(rank, step, device);
  if (!has_work(rank, step))
    return NULL;
  switch (step->kind) {
  case STEP_copy:
    return run_copy(rank, step);
  case STEP_matmul:
    return run_matmul(rank, step, device);
  case STEP_softmax:
  case STEP_log_softmax:
    return run_softmax(rank, SOFTMAX_WHOLE, false);
  case STEP_softmax_backward:
  case STEP_log_softmax_backward:
    return run_softmax(rank, SOFTMAX_WHOLE, true);
  case STEP_softmax_stats:
  case STEP_softmax_backward_stats:
    return run_softmax(rank, SOFTMAX_STATS, step->kind == STEP_softmax_backward_stats);
  case STEP_softmax_finish:
  case STEP_softmax_backward_finish:
    return run_softmax(rank, SOFTMAX_FINISH, step->kind == STEP_softmax_backward_finish);
  case STEP_layer_norm:
  case STEP_moments:
    return run_norm(rank, step, device);
  case STEP_embedding:
  case STEP_embedding_backward:
    return run_embedding(rank, step, device);
  case STEP_cross_entropy_stats:
  case STEP_cross_entropy_backward:
    return run_loss(rank, step, device);
  case STEP_attention:
  case STEP_attention_stats:
  case STEP_attention_backward:
    return run_attention(rank, step, device);
  case STEP_argsort:
    return run_argsort(rank, step, device);
  default:
    return NULL;
  }
}
