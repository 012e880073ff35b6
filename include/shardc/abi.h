// What a compiled model exports, and the runtime calls that it makes. See docs/manifest.md.
#ifndef SHARDC_ABI_H
#define SHARDC_ABI_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

// A model runs only on a runtime of its own ABI version, which covers its manifest and steps too.
#define SHARDC_ABI_VERSION 4

typedef struct ShardcRank ShardcRank;
typedef struct ShardcBackend ShardcBackend;

typedef struct ShardcFault {
  int64_t raised; // 0 until an index is out of range
  int64_t index, bound;
} ShardcFault;

typedef void ShardcEntry(ShardcRank *rank);
typedef void ShardcKernel(void *const *buffers, const int64_t *sizes, int64_t begin, int64_t end,
                          ShardcFault *fault);

// A function that the user links, for a custom op. shardc/custom.h defines its argument.
typedef struct ShardcCustomCall ShardcCustomCall;
typedef const char *ShardcCustomFunction(const ShardcCustomCall *call);

typedef struct ShardcCustomEntry {
  const char *name; // NULL ends a table
  ShardcCustomFunction *function;
} ShardcCustomEntry;

// A model named NAME exports `const ShardcModel NAME_model`. A shared library also exports the
// same data as `shardc_model`, for programs that open it by path.
typedef struct ShardcModel {
  int64_t abi_version;
  const ShardcBackend *backend; // &shardc_cpu_backend or &shardc_cuda_backend
  const char *manifest;
  const void *constants;
  int64_t constant_bytes;
  ShardcEntry *const *entries;
  ShardcKernel *const *kernels;              // CPU only
  const char *ptx;                           // CUDA only
  const ShardcCustomEntry *custom_functions; // read only if the manifest has a `custom` step
} ShardcModel;

extern const ShardcBackend shardc_cpu_backend;  // in libshardc-cpu
extern const ShardcBackend shardc_cuda_backend; // in libshardc-cuda

// Each op in docs/manifest.md has a function of this type, such as shardc_rt_softmax.
typedef void ShardcStepFunction(ShardcRank *rank, int32_t step);

// The step's scalar operand, or 0 once the call has failed, so that loops end.
int32_t shardc_rt_condition(ShardcRank *rank, int32_t step);

#ifdef __cplusplus
}
#endif

#endif
