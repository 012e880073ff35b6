#include "runtime/ops/softmax.h"

#include "runtime/geometry/util.h"
#include "runtime/ops/binder.h"

static ShardcStatus decode_softmax(ShardcLibrary *library, Step *step) {
  SoftmaxStep *softmax = step->decoded;
  json_int_t dim = json_integer_value(attribute(step, "dim"));
  REQUIRE(dim >= 0 && dim < larger(layout_at(library, step, 0)->rank, 1), "there is no such dim");
  softmax->dim = (int)dim;
  softmax->log |= json_is_true(attribute(step, "log"));
  softmax->keeps_infinity = json_is_true(attribute(step, "keeps_infinity"));
  return NULL;
}

static ShardcStatus bind_softmax(ShardcRank *rank, const Step *step) {
  SoftmaxStep bound = *(const SoftmaxStep *)step->decoded;
  const Tensor *input = step->operands[0];
  bound.outer = extent(rank, input, 0, bound.dim);
  bound.length = extent(rank, input, bound.dim, bound.dim + 1);
  bound.inner = extent(rank, input, bound.dim + 1, MAX_RANK);
  bound.input = operand(rank, 0);
  if (bound.backward)
    bound.grad = operand(rank, 1);
  if (bound.phase == SOFTMAX_STATS) {
    bound.stats = result(rank).data;
  } else {
    bound.stats = operand(rank, 1 + bound.backward).data;
    bound.result = result(rank);
  }
  return step->kernel(rank, &bound);
}

#define SOFTMAX(...) decode_softmax, bind_softmax, "softmax", DECODED(SoftmaxStep, __VA_ARGS__)
RUNTIME_OP(softmax, "f>f", SOFTMAX(SOFTMAX_WHOLE));
RUNTIME_OP(log_softmax, "f>f", SOFTMAX(SOFTMAX_WHOLE, .log = true));
RUNTIME_OP(softmax_stats, "f>s", SOFTMAX(SOFTMAX_STATS));
RUNTIME_OP(softmax_finish, "fs>f", SOFTMAX(SOFTMAX_FINISH));
RUNTIME_OP(softmax_backward, "ff>f", SOFTMAX(SOFTMAX_WHOLE, .backward = true));
RUNTIME_OP(log_softmax_backward, "ff>f", SOFTMAX(SOFTMAX_WHOLE, .log = true, .backward = true));
RUNTIME_OP(softmax_backward_stats, "ff>s", SOFTMAX(SOFTMAX_STATS, .backward = true));
RUNTIME_OP(softmax_backward_finish, "ffs>f", SOFTMAX(SOFTMAX_FINISH, .backward = true));
