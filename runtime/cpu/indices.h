// What embedding and cross-entropy do with their indices.
#pragma once

#include "runtime/ops/vocabulary.h"

// Fails on an index outside a strict vocabulary, unless `ignoring` and it is the ignored one.
SHARDC_MUST_USE ShardcStatus check_indices(const VocabularyShard *vocabulary, Buffer indices,
                                           int64_t count, bool ignoring);

// Where the index lies among the rank's entries, or -1.
static inline int64_t local_index(const VocabularyShard *vocabulary, int64_t index) {
  return is_held(vocabulary, index) ? index - vocabulary->start : -1;
}
