// Turns steps into the descriptors of steps.h, for one rank at one call's sizes.
#pragma once

#include "runtime/core/backend.h"
#include "runtime/core/memory.h"

// What is worth keeping of a step while the sizes stay the same.
typedef struct {
  uint64_t generation;
  Scratch plan;
} Memo;

typedef struct Binder {
  int64_t sizes[MAX_SYMBOLS];
  uint64_t generation; // counts the changes of `sizes`
  Memo **memos;        // by function and step
  void **buffers;      // for a generated kernel
  int64_t *kernel_sizes;
} Binder;

SHARDC_MUST_USE ShardcStatus binder_create(ShardcRank *rank); // with the shares at the bounds
void binder_destroy(ShardcRank *rank);
void binder_set_sizes(ShardcRank *rank, const int64_t *sizes);

// Sends `rank->step`, which is not a condition, to the back end.
SHARDC_MUST_USE ShardcStatus run_step(ShardcRank *rank);

// A matmul step's product, without its buffers, for the shares that the rank has now.
MatmulStep describe_matmul(const ShardcRank *rank, const Step *step);
AttentionStep describe_attention(const ShardcRank *rank, const Step *step);

static inline DType buffer_type(const ShardcRank *rank, const Tensor *tensor) {
  return layout_of(rank->world->library, tensor)->type;
}

static inline Buffer buffer_of(const ShardcRank *rank, const Tensor *tensor) {
  return (Buffer){rank_tensor_data(rank, tensor), buffer_type(rank, tensor)};
}

// The rank's part of a dimension that an op indexes.
static inline Span indexed_span(const ShardcRank *rank, const Tensor *tensor, int dim) {
  const DimSharding *cut = layout_of(rank->world->library, tensor)->dims[dim];
  return cut->count ? part_span(cut->parts, (Place){rank->index, rank->binder->sizes})
                    : (Span){0, 1};
}
