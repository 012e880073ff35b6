#include "runtime/ops/binder.h"

#include <string.h>

static void compute_shards(ShardcRank *rank) {
  const ShardcLibrary *library = rank->library;
  Place place = {rank->index, rank->binder->sizes};
  for (int i = 0; i < library->layout_count; i++) {
    const Layout *layout = &library->layouts[i];
    ShardShape *shard = &rank->shard_shapes[i];
    shard->elements = 1;
    for (int dim = 0; dim < layout->rank; dim++)
      shard->elements *= shard->shape[dim] = dim_local_size(layout->dims[dim], place);
    shard->bytes = shard->elements * dtype_bytes(layout->type);
  }
  rank->binder->generation++;
}

ShardcStatus binder_create(ShardcRank *rank) {
  const ShardcLibrary *library = rank->library;
  ALLOCATE(rank, rank->binder, 1);
  Binder *binder = rank->binder;
  ALLOCATE(rank, rank->shard_shapes, library->layout_count);
  ALLOCATE(rank, binder->memos, library->info.function_count);
  ALLOCATE(rank, binder->buffers, library->most_operands);
  ALLOCATE(rank, binder->kernel_sizes, library->most_kernel_sizes);
  for (int i = 0; i < library->info.function_count; i++)
    ALLOCATE(rank, binder->memos[i], library->functions[i].step_count);
  memcpy(binder->sizes, library->bounds, sizeof binder->sizes);
  rank->call.sizes = binder->sizes;
  compute_shards(rank);
  return NULL;
}

void binder_destroy(ShardcRank *rank) {
  const ShardcLibrary *library = rank->library;
  Memo **memos = rank->binder ? rank->binder->memos : NULL;
  for (int i = 0; memos && i < library->info.function_count && memos[i]; i++)
    for (int step = 0; step < library->functions[i].step_count; step++)
      scratch_release(&memos[i][step].plan);
}

void binder_set_sizes(ShardcRank *rank, const int64_t *sizes) {
  if (memcmp(rank->binder->sizes, sizes, sizeof rank->binder->sizes) == 0)
    return;
  memcpy(rank->binder->sizes, sizes, sizeof rank->binder->sizes);
  compute_shards(rank);
}

ShardcStatus recall_plan(ShardcRank *rank, PlanMaker *make, void **plan) {
  const Function *function = rank->call.function;
  Memo *memos = rank->binder->memos[function - rank->library->functions];
  Memo *memo = &memos[rank->step - function->steps];
  if (memo->generation != rank->binder->generation)
    TRY(make(rank, &memo->plan));
  memo->generation = rank->binder->generation;
  *plan = memo->plan.data;
  return NULL;
}
