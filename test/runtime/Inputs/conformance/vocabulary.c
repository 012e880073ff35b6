// Embeddings and cross-entropy, with the vocabulary cut over x.
#include "test/runtime/Inputs/conformance/suites.h"

enum { TOKENS = 45, IGNORED = -100, PADDING = 1 };

static void draw_indices(ShardcTensor *indices, int vocabulary, bool strays) {
  for (int i = 0; i < TOKENS; i++)
    set(indices, i, (double)random_below(vocabulary));
  set(indices, 0, vocabulary - 1);
  set(indices, 1, PADDING);
  if (strays) {
    set(indices, 2, -1);
    set(indices, 3, vocabulary);
  }
}

static void expect_fault(Model *model, ShardcTensor *indices, int vocabulary) {
  double kept = get(indices, 7);
  set(indices, 7, vocabulary + 3);
  ShardcStatus status = model_call(model);
  const char *wanted = text("index %d is out of range", vocabulary + 3);
  if (!strstr(shardc_status_message(status), wanted))
    fail("a bad index gave: %s", shardc_status_message(status));
  shardc_status_free(status);
  set(indices, 7, kept);
}

static void check_embedding(const char *type, const char *index_type, int vocabulary, int width,
                            bool strict, bool adds) {
  begin_case("embedding in %s %dx%d by %s, strict %d, addend %d", type, vocabulary, width,
             index_type, strict, adds);
  Model *model = model_begin(tested_mesh);
  const char *tables = text("%s %d:x %d", type, vocabulary, width);
  const char *rows = text("%s %d %d", type, TOKENS, width);
  int table = add_input(model, tables), ids = add_input(model, text("%s %d", index_type, TOKENS));
  int grad = add_input(model, rows);
  add_step(
      model, "embedding", TENSORS(table, ids), TENSORS(add_output(model, text("%s sum/x", rows))),
      text("\"padding_idx\": %d, \"out_of_range\": \"%s\"", PADDING, strict ? "error" : "zero"));
  int result = add_output(model, tables);
  add_step(model, "copy", TENSORS(table), TENSORS(result), "");
  add_step(
      model, "embedding_backward", TENSORS(grad, ids, adds ? result : NONE), TENSORS(result),
      text("\"padding_idx\": %d, \"out_of_range\": \"%s\"", PADDING, strict ? "error" : "drop"));
  ShardcTensor *inputs = model->inputs;
  draw_indices(&inputs[1], vocabulary, !strict);
  must(model_call(model));

  double *looked_up = doubles(TOKENS * width), *sums = doubles(vocabulary * width);
  for (int i = 0; adds && i < vocabulary * width; i++)
    sums[i] = get(inputs, i);
  for (int i = 0; i < TOKENS * width; i++) {
    int row = (int)get(&inputs[1], i / width);
    if (row < 0 || row >= vocabulary)
      continue;
    looked_up[i] = get(inputs, row * width + i % width);
    sums[row * width + i % width] += row == PADDING ? 0 : get(&inputs[2], i);
  }
  expect_close("rows", &model->outputs[0], looked_up, 0);
  expect_close("gradient", &model->outputs[1], sums, 1);
  if (strict)
    expect_fault(model, &inputs[1], vocabulary);
  model_end(model);
}

void test_embedding(void) {
  static const int shapes[][2] = {{2, 5}, {11, 1}, {301, 130}};
  for (int i = 0; i < COUNT_OF(shapes); i++)
    for (int variant = 0; variant < 6; variant++)
      check_embedding(float_types[variant % 3], (i + variant) % 2 ? "i32" : "i64", shapes[i][0],
                      shapes[i][1], variant & 1, variant & 2);
}

typedef struct {
  const char *type;
  int classes;
  bool weighted, strict;
  double smoothing;
} Loss;

enum { LOGITS, TARGETS, LSE, GRAD, WEIGHTS };

static void loss_reference(Loss c, ShardcTensor *inputs, int row, double *stats, double *gradient) {
  int target = (int)get(&inputs[TARGETS], row);
  bool counts = target >= 0 && target < c.classes;
  double *x = doubles(c.classes), *w = doubles(c.classes), total_weight = 0;
  stats[0] = -INFINITY;
  for (int i = 0; i < c.classes; i++) {
    stats[0] = fmax(stats[0], x[i] = get(&inputs[LOGITS], row * c.classes + i));
    total_weight += w[i] = c.weighted ? get(&inputs[WEIGHTS], i) : 1;
  }
  for (int i = 0; i < c.classes; i++)
    stats[1] += exp(x[i] - stats[0]);
  stats[2] = counts ? x[target] : 0;
  for (int i = 0; c.smoothing > 0 && i < c.classes; i++) {
    stats[3] += w[i] * (stats[0] - x[i]);
    stats[4] += w[i];
  }
  set(&inputs[LSE], 2 * row, stats[0]); // any two terms will do
  set(&inputs[LSE], 2 * row + 1, log(stats[1]));
  for (int i = 0; counts && i < c.classes; i++) {
    double p = exp(x[i] - stats[0]) / stats[1];
    gradient[i] = get(&inputs[GRAD], row) * ((1 - c.smoothing) * w[target] * (p - (i == target)) +
                                             c.smoothing / c.classes * (total_weight * p - w[i]));
  }
}

static void check_loss(Loss c) {
  begin_case("cross-entropy of %s over %d classes, weighted %d, strict %d, smoothing %g", c.type,
             c.classes, c.weighted, c.strict, c.smoothing);
  Model *model = model_begin(tested_mesh);
  int fields = c.smoothing > 0 ? 5 : 3;
  const char *layout = text("%s %d %d:x", c.type, TOKENS, c.classes),
             *rows = text("f32 %d", TOKENS);
  const char *attributes =
      text("\"ignore_index\": %d, \"out_of_range\": \"%s\"%s", IGNORED, c.strict ? "error" : "zero",
           c.smoothing > 0 ? text(", \"label_smoothing\": %g", c.smoothing) : "");
  int logits = add_input(model, layout), targets = add_input(model, text("i64 %d", TOKENS));
  int lse = add_input(model, text("%s 2", rows)), grad = add_input(model, rows);
  int weights = c.weighted ? add_input(model, text("f32 %d", c.classes)) : NONE;
  add_step(model, "cross_entropy_stats", TENSORS(logits, targets, weights),
           TENSORS(add_output(model, text("%s %d loss/x", rows, fields))), attributes);
  int result = add_output(model, layout);
  add_step(model, "copy", TENSORS(logits), TENSORS(result), "");
  add_step(model, "cross_entropy_backward", TENSORS(result, targets, lse, grad, weights),
           TENSORS(result), attributes);
  randomize(&model->inputs[LOGITS], 6);
  draw_indices(&model->inputs[TARGETS], c.classes, !c.strict);
  set(&model->inputs[TARGETS], 4, IGNORED);
  double *stats = doubles(TOKENS * fields), *gradient = doubles(TOKENS * c.classes);
  for (int row = 0; row < TOKENS; row++)
    loss_reference(c, model->inputs, row, stats + row * fields, gradient + row * c.classes);
  must(model_call(model));
  expect_close("stats", &model->outputs[0], stats, 1);
  expect_close("gradient", &model->outputs[1], gradient, 2);
  if (c.strict)
    expect_fault(model, &model->inputs[TARGETS], c.classes);
  model_end(model);
}

void test_loss(void) {
  static const int classes[] = {2, 61, 2503};
  for (int i = 0; i < COUNT_OF(classes); i++)
    for (int variant = 0; variant < 8; variant++)
      check_loss((Loss){float_types[(i + variant) % 3], classes[i], variant & 1, variant & 2,
                        variant & 4 ? 0.25 : 0});
}
