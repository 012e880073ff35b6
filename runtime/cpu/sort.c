// A merge sort that keeps only the first `kept` of each run, so top-k takes n log k steps.
#include "runtime/ops/sort.h"
#include "runtime/core/elements.h"
#include "runtime/cpu/pool.h"

typedef struct {
  uint64_t key;
  int64_t index;
} SortItem;

static void merge(SortItem *target, const SortItem *left, int64_t left_count, const SortItem *right,
                  int64_t right_count, int64_t kept) {
  const SortItem *left_end = left + left_count, *right_end = right + right_count;
  SortItem *end = target + smaller(kept, left_count + right_count);
  while (target < end && left < left_end && right < right_end) {
    bool takes_right = right->key < left->key;
    *target++ = *(takes_right ? right : left);
    right += takes_right;
    left += !takes_right;
  }
  for (const SortItem *rest = left < left_end ? left : right; target < end;)
    *target++ = *rest++;
}

static ShardcStatus sort_rows(const void *context, Span rows, Worker *worker) {
  const ArgsortStep *step = context;
  int64_t length = step->length, kept = step->kept;
  SortItem *runs = worker->scratch.data, *merged = runs + length;
  Buffer input = step->input; // a copy, so that the loop need not look its type up again
  uint64_t flip = -(uint64_t)step->descending;
  EACH_ITEM (row, rows) {
    for (int64_t i = 0; i < length; i++)
      runs[i] = (SortItem){sort_key(input.data, input.type, row * length + i) ^ flip, i};
    for (int64_t width = 1; width < length; width *= 2) {
      for (int64_t left = 0; left < length; left += 2 * width) {
        int64_t right = smaller(left + width, length), end = smaller(right + width, length);
        merge(merged + left, runs + left, smaller(kept, right - left), runs + right,
              smaller(kept, end - right), kept);
      }
      SortItem *spare = runs;
      runs = merged;
      merged = spare;
    }
    for (int64_t i = 0; i < kept; i++)
      step->result[row * kept + i] = (int32_t)runs[i].index;
  }
  return NULL;
}

static ShardcStatus cpu_argsort(ShardcRank *rank, const ArgsortStep *step) {
  int64_t floats = 2 * step->length * (int64_t)(sizeof(SortItem) / sizeof(float));
  return run_job(rank, (Job){sort_rows, step, step->rows, 32 * step->rows * step->length, floats});
}

REGISTER_KERNEL(argsort, ArgsortStep, cpu_argsort);
