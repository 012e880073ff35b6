#include "runtime/ops/binder.h"

#include <stdlib.h>
#include <string.h>

static void compute_shards(ShardcRank *rank) {
  const ShardcLibrary *library = rank->world->library;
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
  const ShardcLibrary *library = rank->world->library;
  Binder *binder = rank->binder = calloc(1, sizeof *binder);
  if (!binder || !(rank->shard_shapes = calloc(library->layout_count + 1, sizeof(ShardShape))) ||
      !(binder->memos = calloc(library->info.function_count + 1, sizeof(Memo *))) ||
      !(binder->buffers = calloc(library->most_operands + 1, sizeof(void *))) ||
      !(binder->kernel_sizes = calloc(library->most_kernel_sizes + 1, sizeof(int64_t))))
    return status_no_memory();
  for (int i = 0; i < library->info.function_count; i++)
    if (!(binder->memos[i] = calloc(library->functions[i].step_count + 1, sizeof(Memo))))
      return status_no_memory();
  memcpy(binder->sizes, library->bounds, sizeof binder->sizes);
  rank->call.sizes = binder->sizes;
  compute_shards(rank);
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
  free(rank->shard_shapes);
}

void binder_set_sizes(ShardcRank *rank, const int64_t *sizes) {
  if (memcmp(rank->binder->sizes, sizes, sizeof rank->binder->sizes) == 0)
    return;
  memcpy(rank->binder->sizes, sizes, sizeof rank->binder->sizes);
  compute_shards(rank);
}

ShardcStatus recall_plan(ShardcRank *rank, PlanMaker *make, void **plan) {
  const Function *function = rank->call.function;
  Memo *memos = rank->binder->memos[function - rank->world->library->functions];
  Memo *memo = &memos[rank->step - function->steps];
  if (memo->generation != rank->binder->generation)
    TRY(make(rank, &memo->plan));
  memo->generation = rank->binder->generation;
  *plan = memo->plan.data;
  return NULL;
}
