// The parts of the CPU back end that are the same for every instruction set.
#pragma once

#include "runtime/cpu/pool.h"

ShardcStatus cpu_embedding(ShardcRank *rank, const EmbeddingStep *step);
ShardcStatus cpu_embedding_backward(ShardcRank *rank, const EmbeddingStep *step);
ShardcStatus cpu_argsort(ShardcRank *rank, const ArgsortStep *step);

// Fails on an index outside a strict vocabulary, unless `ignoring` and it is the ignored one.
SHARDC_MUST_USE ShardcStatus check_indices(const Vocabulary *vocabulary, Buffer indices,
                                           int64_t count, bool ignoring);

static inline bool is_ignored(const Vocabulary *vocabulary, int64_t index) {
  return vocabulary->rule.has_ignored && index == vocabulary->rule.ignored;
}

// Where the index lies among the rank's entries, or -1.
static inline int64_t local_index(const Vocabulary *vocabulary, int64_t index) {
  bool held = index >= vocabulary->start && index < vocabulary->start + vocabulary->count;
  return held ? index - vocabulary->start : -1;
}

extern const Transport thread_transport;

// Each puts the steps that vector/ has for one instruction set into the table.
typedef void AddVectorSteps(Device *device);
AddVectorSteps add_vector_steps_portable, add_vector_steps_avx2, add_vector_steps_avx512;
