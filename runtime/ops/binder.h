// What an op's `bind` works with: one rank's buffers and shapes at one call's sizes.
#pragma once

#include "runtime/ops/op.h"

// A step's plan, such as a collective's messages, which stays valid until the sizes change.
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

SHARDC_MUST_USE ShardcStatus binder_create(ShardcRank *rank); // with the shards at the bounds
void binder_destroy(ShardcRank *rank);
void binder_set_sizes(ShardcRank *rank, const int64_t *sizes);

// Sets `plan` to what `make` has written for the running step. It calls `make` only for new sizes.
typedef ShardcStatus PlanMaker(const ShardcRank *rank, Scratch *plan);
SHARDC_MUST_USE ShardcStatus recall_plan(ShardcRank *rank, PlanMaker *make, void **plan);

static inline DType buffer_type(const ShardcRank *rank, const Tensor *tensor) {
  return layout_of(rank->library, tensor)->type;
}

static inline Buffer buffer_of(const ShardcRank *rank, const Tensor *tensor) {
  return (Buffer){rank_tensor_data(rank, tensor), buffer_type(rank, tensor)};
}

// Of the running step. An absent operand has NULL data.
static inline Buffer operand(const ShardcRank *rank, int index) {
  const Step *step = rank->step;
  return index < step->operand_count ? buffer_of(rank, step->operands[index]) : (Buffer){0};
}

static inline Buffer result(const ShardcRank *rank) {
  return buffer_of(rank, rank->step->results[0]);
}

static inline int rank_of(const ShardcRank *rank, const Tensor *tensor) {
  return layout_of(rank->library, tensor)->rank;
}

// The product of the local sizes of the dimensions from `first` to before `end`.
static inline int64_t extent(const ShardcRank *rank, const Tensor *tensor, int first, int end) {
  int64_t size = 1;
  for (int dim = first; dim < end && dim < rank_of(rank, tensor); dim++)
    size *= shard_shape(rank, tensor)->shape[dim];
  return size;
}

static inline int64_t row_count(const ShardcRank *rank, const Tensor *tensor) {
  return extent(rank, tensor, 0, rank_of(rank, tensor) - 1);
}

static inline int64_t row_length(const ShardcRank *rank, const Tensor *tensor) {
  return shard_shape(rank, tensor)->shape[rank_of(rank, tensor) - 1];
}

static inline bool has_results(const ShardcRank *rank, const Step *step) {
  for (int i = 0; i < step->result_count; i++)
    if (shard_shape(rank, step->results[i])->elements)
      return true;
  return false;
}

static inline ShardcStatus copy_bytes(ShardcRank *rank, void *target, const void *source,
                                      int64_t bytes) {
  return bytes && target != source ? rank->backend->device->copy(rank, target, source, bytes)
                                   : NULL;
}

// The rank's part of a dimension that an op indexes.
static inline Span indexed_span(const ShardcRank *rank, const Tensor *tensor, int dim) {
  const DimSharding *sharding = layout_of(rank->library, tensor)->dims[dim];
  return sharding->count ? part_span(sharding->parts, (Place){rank->index, rank->binder->sizes})
                         : (Span){0, 1};
}
