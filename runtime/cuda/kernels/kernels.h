// What the .cu files offer to other files. Each function queues its kernels and does not wait.
#pragma once

#include "runtime/cuda/gpu.h"
#include "runtime/ops/softmax.h"
#include "runtime/ops/sort.h"

#ifdef __cplusplus
extern "C" {
#endif

ShardcStatus cuda_softmax(ShardcRank *rank, const SoftmaxStep *step);
ShardcStatus cuda_argsort(ShardcRank *rank, const ArgsortStep *step);

// Moves the first raised fault of `count` steps into the GPU's report, and clears them all.
ShardcStatus collect_faults(Gpu *gpu, int count);

// A box between two buffers. Its offsets are already applied, and it counts in units.
typedef struct {
  const void *source;
  void *target;
  int unit_bytes;
  int64_t units;
  Box box;
} BoxCopy;

// Copies that share a launch. Start with a zero count, and flush at the end.
enum { COPIES_PER_LAUNCH = 16 };
typedef struct {
  int count;
  BoxCopy copies[COPIES_PER_LAUNCH];
} BoxCopies;

ShardcStatus copies_add(Queue *queue, BoxCopies *copies, void *target, const void *source,
                        const Box *box, int element_bytes);
ShardcStatus copies_flush(Queue *queue, BoxCopies *copies);

ShardcStatus copy_widened(Queue *queue, float *target, Buffer source, int64_t count);

// Reduces `term_count` arrays of `elements`, which follow each other in `terms`, in that order.
typedef struct {
  DType type;
  Combiner combiner;
  int record, term_count;
  int64_t elements;
  const void *terms;
  void *result;
} Combination;

ShardcStatus combine_terms(Queue *queue, const Combination *combination);

#ifdef __cplusplus
}
#endif
