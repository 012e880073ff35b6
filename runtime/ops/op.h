// A runtime op is one RUNTIME_OP row, in the file of this folder that decodes and binds it. sort.c
// is the shortest example. The header beside that file defines the descriptor that kernels get.
//
// A descriptor lasts until its kernel returns. Tensors are dense and row-major, strides count
// elements, and an absent optional buffer has NULL data. What an op reduces over may be empty.
#pragma once

#include "runtime/core/backend.h"

typedef struct RuntimeOp {
  const char *name;
  const char *signature; // see check_signature; NULL if `decode` checks the tensors
  // Optional. Runs when the library opens: reads the attributes into `step->decoded`, and checks
  // all that `bind` relies on, since a manifest may say anything.
  ShardcStatus (*decode)(ShardcLibrary *library, Step *step);
  // Runs in each call: fills a descriptor with the rank's sizes and buffers, and passes it to
  // `step->kernel` or to the transport.
  ShardcStatus (*bind)(ShardcRank *rank, const Step *step);
  const char *kernel;   // the name under which a back end must have registered one, or NULL
  const void *defaults; // what `step->decoded` starts as; see DECODED
  int64_t decoded_bytes;
  bool runs_if_empty; // otherwise a step whose results are all empty is skipped
  bool communicates;  // it counts as a collective in the statistics and in a trace
  bool reads_on_host; // the host waits for some of its data, so its function cannot be replayed
  // Optional. A back end may rearrange a frozen parameter in place after it is loaded, if all steps
  // that read it are of one op and pass `may_pack`. `first` is the first of those steps.
  bool (*may_pack)(const ShardcRank *rank, const Step *step, const Tensor *parameter,
                   const Step *first);
  ShardcStatus (*pack)(ShardcRank *rank, const Step *first, Buffer parameter);
} RuntimeOp;

// The type of `step->decoded`, and any fields that set this op apart from others of its file.
#define DECODED(Type, ...) .defaults = &(const Type){__VA_ARGS__}, .decoded_bytes = sizeof(Type)

// The linker gathers the pointers that have this attribute into the table of ops.
#define IN_OP_TABLE __attribute__((used, section("shardc_ops")))

// Adds a row to the table, and defines the function that compiled models call for it.
#define RUNTIME_OP(name, ...)                                                                      \
  static const RuntimeOp name##_op = {#name, __VA_ARGS__};                                         \
  ShardcStepFunction shardc_rt_##name;                                                             \
  void shardc_rt_##name(ShardcRank *rank, int32_t step) {                                          \
    run_step(rank, &name##_op, step);                                                              \
  }                                                                                                \
  static const RuntimeOp *const name##_entry IN_OP_TABLE = &name##_op

const RuntimeOp *find_runtime_op(const char *name); // or NULL
SHARDC_MUST_USE ShardcStatus step_decode(ShardcLibrary *library, Step *step);
// Runs step `index` of the function that is being called, unless the call has failed.
void run_step(ShardcRank *rank, const RuntimeOp *op, int32_t index);

// ---- For `decode`. Tensors are numbered as operands, then results.

static inline json_t *attribute(const Step *step, const char *name) {
  return json_object_get(step->attributes, name);
}

const char *text_attribute(const Step *step, const char *name, const char *otherwise);

static inline float float_attribute(const Step *step, const char *name) {
  return (float)json_number_value(attribute(step, name));
}

static inline const Layout *layout_at(const ShardcLibrary *library, const Step *step, int tensor) {
  return layout_of(library, step->operands[tensor]);
}

// A signature has a letter per tensor: f is a float that has kernels, r that or f64, s an f32
// statistic, i an i32 or i64 index, n an i32, l an i64, c an i1 or i32 condition, and a any type. A
// capital is optional. So "fiS>s" takes logits, targets and perhaps class weights, and returns
// statistics.
SHARDC_MUST_USE ShardcStatus check_signature(const ShardcLibrary *library, const Step *step,
                                             const char *signature);
// The tensor must have a dimension for each letter of an equation's term.
SHARDC_MUST_USE ShardcStatus check_term(const ShardcLibrary *library, const Step *step, int tensor,
                                        const char *term);
// The first operand and the first result must not be scalars.
SHARDC_MUST_USE ShardcStatus check_rows(const ShardcLibrary *library, const Step *step);
