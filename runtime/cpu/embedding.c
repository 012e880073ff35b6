#include "runtime/core/elements.h"
#include "runtime/cpu/indices.h"
#include "runtime/cpu/pool.h"

#include <string.h>

ShardcStatus check_indices(const VocabularyShard *vocabulary, Buffer indices, int64_t count,
                           bool ignoring) {
  for (int64_t i = 0; vocabulary->strict && i < count; i++) {
    int64_t index = integer_at(indices.data, indices.type, i);
    if ((index < 0 || index >= vocabulary->whole) && !(ignoring && is_ignored(vocabulary, index)))
      return status_of_fault(&(ShardcFault){true, index, vocabulary->whole});
  }
  return NULL;
}

static void *row_of(const EmbeddingStep *step, Buffer matrix, int64_t row) {
  return element_at(matrix.data, matrix.type, row * step->width);
}

// Copies a row of `source`, or zeros if there is none.
static void set_row(const EmbeddingStep *step, void *target, Buffer source, int64_t row) {
  int64_t bytes = step->width * dtype_bytes(step->table.type);
  if (!source.data || row < 0)
    memset(target, 0, bytes);
  else if (target != row_of(step, source, row))
    memcpy(target, row_of(step, source, row), bytes);
}

static ShardcStatus look_up(const void *context, Span items, Worker *worker) {
  (void)worker;
  const EmbeddingStep *step = context;
  int64_t bytes = step->width * dtype_bytes(step->table.type);
  EACH_ITEM (i, items) {
    int64_t index = integer_at(step->indices.data, step->indices.type, i);
    char *row = row_of(step, step->rows, i);
    if (is_held(&step->vocabulary, index)) {
      set_row(step, row, step->table, local_index(&step->vocabulary, index));
      continue;
    }
    uint64_t bits = absent_bits(step, index);
    for (int64_t word = 0; word < bytes / 8; word++)
      memcpy(row + 8 * word, &bits, 8);
    memcpy(row + bytes / 8 * 8, &bits, bytes % 8);
  }
  return NULL;
}

static ShardcStatus cpu_embedding(ShardcRank *rank, const EmbeddingStep *step) {
  TRY(check_indices(&step->vocabulary, step->indices, step->count, false));
  return run_job(rank, (Job){look_up, step, step->count, step->count * step->width});
}

// For each row of the table, the positions that name it, as an ascending list that ends in -1.
typedef struct {
  const EmbeddingStep *step;
  int64_t *first, *next;
} Buckets;

static ShardcStatus add_up(const void *context, Span rows, Worker *worker) {
  const Buckets *buckets = context;
  const EmbeddingStep *step = buckets->step;
  float *sum = worker->scratch.data, *term = sum + step->width;
  EACH_ITEM (row, rows) {
    void *target = row_of(step, step->table, row);
    set_row(step, target, step->addend, row);
    if (buckets->first[row] < 0)
      continue;
    floats_widen(sum, target, step->table.type, step->width);
    for (int64_t i = buckets->first[row]; i >= 0; i = buckets->next[i]) {
      floats_widen(term, row_of(step, step->rows, i), step->rows.type, step->width);
      for (int64_t column = 0; column < step->width; column++)
        sum[column] += term[column];
    }
    floats_narrow(target, step->table.type, sum, step->width);
  }
  return NULL;
}

static ShardcStatus cpu_embedding_backward(ShardcRank *rank, const EmbeddingStep *step) {
  const VocabularyShard *vocabulary = &step->vocabulary;
  TRY(check_indices(vocabulary, step->indices, step->count, false));
  Scratch *shared = &((WorkerPool *)rank->device)->shared;
  TRY(scratch_reserve(shared, (vocabulary->count + step->count) * (int64_t)sizeof(int64_t)));
  Buckets buckets = {step, shared->data, (int64_t *)shared->data + vocabulary->count};
  memset(buckets.first, -1, vocabulary->count * sizeof(int64_t));
  for (int64_t i = step->count - 1; i >= 0; i--) {
    int64_t index = integer_at(step->indices.data, step->indices.type, i);
    int64_t row = local_index(vocabulary, index);
    if (row >= 0 && !is_ignored(vocabulary, index)) {
      buckets.next[i] = buckets.first[row];
      buckets.first[row] = i;
    }
  }
  return run_job(rank, (Job){add_up, &buckets, vocabulary->count,
                             (vocabulary->count + step->count) * step->width, 2 * step->width});
}

REGISTER_KERNEL(embedding, EmbeddingStep, cpu_embedding);
REGISTER_KERNEL(embedding_backward, EmbeddingStep, cpu_embedding_backward);
