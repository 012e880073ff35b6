#include "runtime/ops/op.h"

#include "runtime/files/trace.h"
#include "runtime/ops/binder.h"

#include <ctype.h>
#include <stddef.h>
#include <string.h>

// ---- Decoding

const RuntimeOp *find_runtime_op(const char *name) {
  extern const RuntimeOp *const first_op[] __asm__("__start_shardc_ops");
  extern const RuntimeOp *const ops_end[] __asm__("__stop_shardc_ops");
  for (const RuntimeOp *const *op = first_op; op < ops_end; op++)
    if (strcmp((*op)->name, name) == 0)
      return *op;
  return NULL;
}

const char *text_attribute(const Step *step, const char *name, const char *otherwise) {
  const char *text = json_string_value(attribute(step, name));
  return text ? text : otherwise;
}

static bool has_type(char code, DType type) {
  switch (tolower((unsigned char)code)) {
  case 'f':
    return dtype_has_kernels(type);
  case 'r':
    return dtype_has_kernels(type) || type == SHARDC_F64;
  case 's':
    return type == SHARDC_F32;
  case 'i':
    return type == SHARDC_I32 || type == SHARDC_I64;
  case 'n':
    return type == SHARDC_I32;
  case 'l':
    return type == SHARDC_I64;
  case 'c':
    return type == SHARDC_I32 || type == SHARDC_I1;
  default:
    return true;
  }
}

ShardcStatus check_signature(const ShardcLibrary *library, const Step *step,
                             const char *signature) {
  const char *results = strchr(signature, '>') + 1;
  int most = (int)(results - 1 - signature), least = 0;
  while (islower(signature[least]))
    least++;
  REQUIRE(step->operand_count >= least && step->operand_count <= most &&
              step->result_count == (int)strlen(results),
          "it has the wrong number of tensors");
  for (int i = 0; i < step->operand_count + step->result_count; i++) {
    char code = (i < step->operand_count ? signature + i : results + i - step->operand_count)[0];
    REQUIRE(has_type(code, layout_at(library, step, i)->type), "tensor %d has the wrong type", i);
  }
  return NULL;
}

ShardcStatus check_term(const ShardcLibrary *library, const Step *step, int tensor,
                        const char *term) {
  REQUIRE(layout_at(library, step, tensor)->rank == (int)strlen(term),
          "tensor %d does not have the dimensions '%s'", tensor, term);
  return NULL;
}

ShardcStatus check_rows(const ShardcLibrary *library, const Step *step) {
  REQUIRE(layout_at(library, step, 0)->rank && layout_of(library, step->results[0])->rank,
          "it needs a last dimension");
  return NULL;
}

ShardcStatus step_decode(ShardcLibrary *library, Step *step) {
  const RuntimeOp *op = step->op;
  step->label = step->name;
  if (op->signature)
    TRY(check_signature(library, step, op->signature));
  if (op->defaults) {
    if (!(step->decoded = heap_allocate(&library->heap, op->decoded_bytes, _Alignof(max_align_t))))
      return status_no_memory();
    memcpy(step->decoded, op->defaults, op->decoded_bytes);
  }
  return op->decode ? op->decode(library, step) : NULL;
}

// ---- Running

static ShardcStatus bind_between_hooks(ShardcRank *rank, const Step *step) {
  const Device *device = rank->backend->device;
  if (device->before_step)
    TRY(device->before_step(rank));
  rank->stats.collectives += step->op->communicates;
  if (step->op->runs_if_empty || has_results(rank, step))
    TRY(step->op->bind(rank, step));
  return device->after_step ? device->after_step(rank) : NULL;
}

void run_step(ShardcRank *rank, const RuntimeOp *op, int32_t index) {
  const Function *function = rank->call.function;
  interruption_poll(rank);
  if (world_failed(rank->world))
    return;
  if (index < 0 || index >= function->step_count || function->steps[index].op != op) {
    rank_fail(rank, NULL, status_error("the model's code does not match its manifest"));
    return;
  }
  if (function->steps[index].writes_state && !interruption_allows_write(rank))
    return;
  const Step *step = rank->step = &function->steps[index];
  double begin = trace_begin(rank);
  ShardcStatus status = bind_between_hooks(rank, step);
  if (rank->trace)
    trace_end(rank, begin, op->communicates ? "communication" : "compute", step->label);
  rank->step = NULL;
  if (status)
    rank_fail(rank, step, status);
}
