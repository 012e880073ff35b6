#include "runtime/ops/norm.h"

#include "runtime/ops/binder.h"

static ShardcStatus decode_norm(ShardcLibrary *library, Step *step) {
  NormStep *norm = step->decoded;
  norm->epsilon = float_attribute(step, "epsilon");
  norm->rms = json_is_true(attribute(step, "rms"));
  return check_rows(library, step);
}

static ShardcStatus bind_norm(ShardcRank *rank, const Step *step) {
  NormStep norm = *(const NormStep *)step->decoded;
  norm.rows = row_count(rank, step->operands[0]);
  norm.length = row_length(rank, step->operands[0]);
  norm.input = operand(rank, 0);
  norm.gain = operand(rank, 1);
  norm.bias = operand(rank, 2);
  norm.result = result(rank);
  return step->kernel(rank, &norm);
}

RUNTIME_OP(layer_norm, "fFF>f", decode_norm, bind_norm, "layer_norm", DECODED(NormStep, 0));
RUNTIME_OP(moments, "f>s", decode_norm, bind_norm, "moments", DECODED(NormStep, 0));
