#include "test/runtime/Inputs/conformance/suites.h"

typedef struct {
  const char *type;
  int outer, length, inner;
  bool log, split; // split: the dimension is cut, and statistics are combined
} Case;

static void build(Model *model, Case c, bool backward) {
  const char *layout =
      text("%s %d %d%s %d", c.type, c.outer, c.length, c.split ? ":x" : "", c.inner);
  const char *attributes = text("\"dim\": 1, \"log\": %s", c.log ? "true" : "false");
  const char *direction = backward ? "_backward" : "";
  int x = add_input(model, layout), grad = backward ? add_input(model, layout) : NONE;
  int result = add_output(model, layout);
  if (!c.split) { // in place
    add_step(model, "copy", TENSORS(backward ? grad : x), TENSORS(result), "");
    add_step(model, text("%ssoftmax%s", c.log ? "log_" : "", direction),
             TENSORS(backward ? x : NONE, result), TENSORS(result), attributes);
    return;
  }
  const char *stats = text("f32 %d %d %d", c.outer, c.inner, backward ? 1 : 2);
  int partial = add_temporary(model, text("%s %s/x", stats, backward ? "sum" : "softmax"));
  int combined = add_view(model, partial, stats);
  add_step(model, text("softmax%s_stats", direction), TENSORS(x, grad), TENSORS(partial),
           attributes);
  add_step(model, "all_reduce", TENSORS(partial), TENSORS(combined), "");
  add_step(model, text("softmax%s_finish", direction), TENSORS(x, grad, combined), TENSORS(result),
           attributes);
}

static void forward_reference(Case c, const ShardcTensor *x, int64_t first, double *wanted) {
  int64_t end = first + c.length * c.inner;
  double max = -INFINITY, sum = 0;
  for (int64_t i = first; i < end; i += c.inner)
    max = fmax(max, get(x, i));
  for (int64_t i = first; i < end; i += c.inner)
    sum += exp(get(x, i) - max);
  for (int64_t i = first; i < end; i += c.inner)
    wanted[i] = c.log ? get(x, i) - max - log(sum) : exp(get(x, i) - max) / sum;
}

static void backward_reference(Case c, const ShardcTensor *y, const ShardcTensor *dy, int64_t first,
                               double *wanted) {
  int64_t end = first + c.length * c.inner;
  double sum = 0;
  for (int64_t i = first; i < end; i += c.inner)
    sum += get(dy, i) * (c.log ? 1 : get(y, i));
  for (int64_t i = first; i < end; i += c.inner)
    wanted[i] = c.log ? get(dy, i) - exp(get(y, i)) * sum : get(y, i) * (get(dy, i) - sum);
}

static void check(Case c, bool backward) {
  begin_case("softmax of %s %dx%dx%d, log %d, split %d, backward %d", c.type, c.outer, c.length,
             c.inner, c.log, c.split, backward);
  Model *model = model_begin(tested_mesh);
  build(model, c, backward);
  ShardcTensor *x = model->inputs;
  if (!backward) {
    // Values that overflow unless the maximum is taken out, a row whose only finite entry is its
    // last, and a row with a NaN.
    for (int64_t i = 0; i < element_count(x); i++)
      set(x, i, 100 + 8 * random_real());
    for (int i = 0; i < c.length - 1; i++)
      set(x, i * c.inner, -INFINITY);
    set(x, element_count(x) - 1, NAN);
  }
  must(model_call(model));
  double *wanted = doubles(element_count(x));
  for (int64_t row = 0; row < c.outer * c.inner; row++) {
    int64_t first = row / c.inner * c.length * c.inner + row % c.inner;
    if (backward)
      backward_reference(c, x, x + 1, first, wanted);
    else
      forward_reference(c, x, first, wanted);
  }
  expect_close("result", model->outputs, wanted, 2);
  model_end(model);
}

void test_softmax(void) {
  static const int shapes[][3] = {{3, 1, 1},    {4, 2, 1},  {5, 37, 1},
                                  {3, 5003, 1}, {2, 12, 3}, {2, 35, 41}};
  for (int i = 0; i < COUNT_OF(shapes); i++)
    for (int variant = 0; variant < 8; variant++)
      for (int type = 0; type < 2; type++)
        check((Case){float_types[type ? 1 + (i + variant) % 2 : 0], shapes[i][0], shapes[i][1],
                     shapes[i][2], variant & 1, variant & 2},
              variant & 4);
}
