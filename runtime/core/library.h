// A compiled model's manifest, decoded and checked. See docs/manifest.md.
#pragma once

#include "runtime/core/memory.h"
#include "runtime/geometry/formula.h"

#include <jansson.h>

typedef enum {
  SPACE_INPUT,
  SPACE_OUTPUT,
  SPACE_PARAMETER,
  SPACE_ARENA,
  SPACE_CONSTANT,
  SPACE_COUNT
} Space;

// An output that updates state is in SPACE_PARAMETER, so SPACE_OUTPUT numbers only the others.
typedef struct {
  int layout;
  Space space;
  int64_t at;
  int64_t offset; // in bytes, into an output that a temporary borrows
} Tensor;

// `step` points to the descriptor that the op's header in runtime/ops defines.
typedef ShardcStatus DeviceKernel(ShardcRank *rank, const void *step);

// One use of a runtime op in a function.
typedef struct {
  const struct RuntimeOp *op;
  DeviceKernel *kernel; // the back end's, if the op needs one
  const char *name;     // of the op
  const char *label;    // in a trace
  const char *location; // in the source, or NULL
  int operand_count, result_count;
  const Tensor **operands, **results; // `results` follows `operands` in memory
  bool writes_state;
  bool is_condition;  // the host reads its operand, for a loop or a branch
  json_t *attributes; // as the manifest has them; may be NULL
  void *decoded;      // the op's own form of the attributes
} Step;

typedef struct {
  const ShardcFunctionInfo *info;
  int tensor_count, step_count;
  Tensor *tensors;
  Step *steps;
  bool has_control_flow; // it has a `condition` step, or another that the host must wait for
} Function;

typedef struct {
  const char *name;
  int lanes;
} KernelInfo;

typedef struct {
  int must_be_loaded; // it does not start as zeros
  int is_trained;     // zeroing all state makes it unloaded again
} ParameterTraits;

struct ShardcLibrary {
  ShardcLibraryInfo info;
  const ShardcModel *model;
  int sharding_count, layout_count, kernel_count;
  DimSharding *shardings;
  Layout *layouts;
  KernelInfo *kernels;
  Function *functions;     // in the order of `info.functions`
  ParameterTraits *traits; // by parameter
  const char *export_id;   // of the export that it was compiled from, or NULL
  int64_t bounds[MAX_SYMBOLS];
  SizeFormula formulas[MAX_SYMBOLS];
  int most_operands;     // with results, of any step
  int most_kernel_sizes; // the longest `sizes` of any generated kernel

  json_t *manifest;        // owns the strings
  json_t *parameter_index; // by name or alias
  json_t *input_names;     // of all functions, as keys
  void *handle;            // from dlopen, or NULL
  Heap *heap;              // all other memory
};

// Refuses a model whose `cpu_features` this machine lacks.
ShardcStatus check_cpu_features(const json_t *features);

// Equal for libraries with the same manifest and constants.
uint64_t library_fingerprint(const ShardcLibrary *library);
SHARDC_MUST_USE ShardcStatus library_find_function(const ShardcLibrary *library, const char *name,
                                                   const Function **function);

static inline const Layout *layout_of(const ShardcLibrary *library, const Tensor *tensor) {
  return &library->layouts[tensor->layout];
}
