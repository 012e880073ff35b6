#include "runtime/ops/sort.h"

#include "runtime/ops/binder.h"

static ShardcStatus decode_argsort(ShardcLibrary *library, Step *step) {
  ArgsortStep *sort = step->decoded;
  sort->descending = json_is_true(attribute(step, "descending"));
  return check_rows(library, step);
}

static ShardcStatus bind_argsort(ShardcRank *rank, const Step *step) {
  ArgsortStep sort = *(const ArgsortStep *)step->decoded;
  sort.rows = row_count(rank, step->operands[0]);
  sort.length = row_length(rank, step->operands[0]);
  sort.kept = row_length(rank, step->results[0]);
  sort.input = operand(rank, 0);
  sort.result = result(rank).data;
  return step->kernel(rank, &sort);
}

RUNTIME_OP(argsort, "a>n", decode_argsort, bind_argsort, "argsort", DECODED(ArgsortStep, 0));
