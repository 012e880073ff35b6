// Moves tensors between their whole form in host memory and the ranks' shards.
#pragma once

#include "runtime/session/session.h"

// A whole tensor, and how the ranks hold it at the sizes that they have now.
typedef struct {
  const ShardcTensor *tensor;
  int layout;
} Whole;

// Where the rank could read its shard within the whole tensor, or write it there; or NULL.
void *whole_window(const ShardcRank *rank, Whole whole, bool writing);
// Copies the rank's shard to device memory. If a reduction is pending, the first rank of each
// group gets the value, and the others a neutral term such as 0.
SHARDC_MUST_USE ShardcStatus whole_scatter(ShardcRank *rank, RankMemory *memory, Whole whole,
                                           void *shard);
// All ranks call this together, and it fills the whole tensor of each process.
SHARDC_MUST_USE ShardcStatus whole_gather(ShardcRank *rank, RankMemory *memory, Whole whole,
                                          const void *shard);
