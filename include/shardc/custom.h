// The C function behind a custom op in a native library. See docs/custom-ops.md.
//
//   const char *shardc_custom_mylib_scale(const ShardcCustomCall *call) {
//     const ShardcTensor *x = &call->operands[0], *y = &call->results[0];
//     if (x->type != SHARDC_F32)
//       return "it takes only f32";
//     ...
//     return NULL;
//   }
//
// Its name is shardc_custom_ and the op's target, with _ for all but letters and digits. It returns
// NULL, or a message that fails the call. The message must outlive the function, as a literal does.
//
// Each rank calls it on a thread of its own, at the same time as the others, with that rank's
// shards. It must fill all results, change no operand, and depend on nothing but its argument. A
// shard has no padding, and may be empty where a size varies. If all results are, it is not called.
#ifndef SHARDC_CUSTOM_H
#define SHARDC_CUSTOM_H

#include "shardc/runtime.h"

// An argument that is no tensor.
typedef struct ShardcCustomOption {
  const char *name;
  int64_t integer;  // of an integer or a boolean; otherwise 0
  double real;      // of any number; otherwise 0
  const char *text; // of a string, or as MLIR prints any other value; NULL for a number
} ShardcCustomOption;

struct ShardcCustomCall {
  int32_t operand_count, result_count, option_count;
  // Dense and row-major, in the device's memory. No result overlaps another tensor. In a gradient's
  // function, an unneeded result and a cotangent of zeros are left out: their `rank` is -1.
  const ShardcTensor *operands, *results;
  const ShardcCustomOption *options; // sorted by name
  // On CUDA, the cudaStream_t on which to queue all work, without waiting for it; otherwise NULL.
  // The stream may be capturing a graph, which later calls replay without calling the function.
  void *stream;
};

#endif
