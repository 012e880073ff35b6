// A compiled model's manifest, decoded and checked. See docs/manifest.md.
#pragma once

#include "runtime/core/status.h"
#include "runtime/geometry/layout.h"
#include "runtime/geometry/matmul.h"

#include <jansson.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
#define STEP_KIND(name) STEP_##name,
  SHARDC_STEPS(STEP_KIND)
#undef STEP_KIND
      STEP_condition,
  STEP_KIND_COUNT
} StepKind;

const char *step_name(StepKind kind);

static inline bool step_is_collective(StepKind kind) {
  return kind >= STEP_all_reduce && kind <= STEP_permute;
}

typedef enum {
  SPACE_INPUT,
  SPACE_OUTPUT,
  SPACE_PARAMETER,
  SPACE_ARENA,
  SPACE_CONSTANT,
  SPACE_COUNT
} Space;

// A state output is in SPACE_PARAMETER, and the other outputs are numbered without those.
typedef struct {
  int layout;
  Space space;
  int64_t at;
  int64_t offset; // in bytes, into an output that a temporary borrows
} Tensor;

enum { ATTENTION_Q, ATTENTION_K, ATTENTION_V, ATTENTION_MASK, ATTENTION_OUTPUT, ATTENTION_TERMS };

// What the keys score that a boolean mask or causality hides.
typedef enum {
  HIDDEN_DROPPED, // -inf
  HIDDEN_FILLED,  // a constant
  HIDDEN_BIASED,  // their own score plus a constant
} HiddenKeys;

typedef struct {
  char terms[ATTENTION_TERMS][MAX_RANK + 1];
  char key;    // the letter that counts the keys
  char causal; // the letter of the queries' positions, or 0
  bool masked, has_offset;
  float scale;
  HiddenKeys hidden;
  float hidden_constant;
  DType score_type;
} AttentionAttributes;

typedef struct {
  int kernel;
  int cut_count, grid_count;
  int *cuts, *grid;
} KernelAttributes;

typedef enum { ADDEND_NONE, ADDEND_BIAS, ADDEND_FULL } Addend;

// How an op treats the indices of a vocabulary.
typedef struct {
  bool strict; // an index outside the vocabulary is a fault, and not just skipped
  bool has_ignored;
  int64_t ignored; // `ignore_index` or `padding_idx`
} IndexRule;

typedef struct {
  StepKind kind;
  int operand_count, result_count;
  const Tensor **operands, **results; // `results` follows `operands` in memory
  bool writes_state;
  const char *location;
  json_t *attributes; // as written, for what only one back end reads; may be NULL
  union {
    KernelAttributes kernel;
    AttentionAttributes attention;
    struct {
      MatmulEquation equation;
      Addend addend;
    } matmul;
    struct {
      int dim;
      bool log, keeps_infinity;
    } softmax;
    struct {
      float epsilon;
      bool rms;
    } norm;
    struct {
      IndexRule rule;
      float smoothing;
      bool drops; // `out_of_range` is `drop`
    } indexed;
    bool descending;
  };
} Step;

typedef struct {
  const ShardcFunctionInfo *info;
  int tensor_count, step_count;
  Tensor *tensors;
  Step *steps;
  bool has_control_flow; // it has a `condition` step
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
  int cut_count, layout_count, kernel_count;
  DimSharding *cuts;
  Layout *layouts;
  KernelInfo *kernels;
  Function *functions;     // in the order of `info.functions`
  ParameterTraits *traits; // by parameter
  const char *export_id;   // of the export that it was compiled from, or NULL
  int64_t bounds[MAX_SYMBOLS];
  int most_operands;     // with results, of any step
  int most_kernel_sizes; // the longest `sizes` of any generated kernel

  json_t *manifest;        // owns the strings
  json_t *parameter_index; // by name or alias
  json_t *input_names;     // of all functions, as keys
  void *handle;            // from dlopen, or NULL
  struct Block *blocks;    // all other memory
};

// Zeroed memory that lasts as long as the library, or NULL.
void *library_allocate(ShardcLibrary *library, int64_t count, int64_t bytes);
// Fills the library from its model's manifest.
ShardcStatus manifest_decode(ShardcLibrary *library);
// Reads a step's attributes, and checks its tensors against them.
ShardcStatus step_decode(ShardcLibrary *library, Step *step);
// Refuses a model whose `cpu_features` this machine lacks.
ShardcStatus check_cpu_features(const json_t *features);

// Equal for libraries with the same manifest and constants.
uint64_t library_fingerprint(const ShardcLibrary *library);
SHARDC_MUST_USE ShardcStatus library_find_function(const ShardcLibrary *library, const char *name,
                                                   const Function **function);

static inline const Layout *layout_of(const ShardcLibrary *library, const Tensor *tensor) {
  return &library->layouts[tensor->layout];
}

// dlopen, for another of the runtime's own libraries.
void *open_beside_runtime(const char *name, int flags);

#ifdef __cplusplus
}
#endif
