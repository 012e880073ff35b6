#include "test/runtime/Inputs/conformance/suites.h"

enum { ROWS = 5 };

// Far from zero, so that a one-pass variance would lose its digits.
static void fill(ShardcTensor *x) {
  for (int64_t i = 0; i < element_count(x); i++)
    set(x, i, (x->type == SHARDC_F32 ? 30 : 3) + random_real());
}

static void moments_of(const ShardcTensor *x, int row, bool rms, double *moments) {
  int64_t length = x->shape[1];
  moments[0] = (double)length;
  moments[1] = moments[2] = 0;
  for (int64_t i = 0; !rms && i < length; i++)
    moments[1] += get(x, row * length + i) / moments[0];
  for (int64_t i = 0; i < length; i++)
    moments[2] += pow(get(x, row * length + i) - moments[1], 2);
}

static void check_layer_norm(const char *type, int length, int affine, bool rms) {
  begin_case("layer_norm of %s rows of %d, %d affine, rms %d", type, length, affine, rms);
  Model *model = model_begin(tested_mesh);
  const char *rows = text("%s %d:x %d", type, ROWS, length), *row = text("%s %d", type, length);
  int x = add_input(model, rows), gain = affine > 0 ? add_input(model, row) : NONE;
  int bias = affine > 1 ? add_input(model, row) : NONE;
  add_step(model, "layer_norm", TENSORS(x, gain, bias), TENSORS(add_output(model, rows)),
           text("\"epsilon\": 0.125, \"rms\": %s", rms ? "true" : "false"));
  ShardcTensor *inputs = model->inputs;
  fill(inputs);
  must(model_call(model));
  double *wanted = doubles(ROWS * length), moments[3] = {0};
  for (int i = 0; i < ROWS * length; i++) {
    if (i % length == 0)
      moments_of(inputs, i / length, rms, moments);
    wanted[i] = (get(inputs, i) - moments[1]) / sqrt(moments[2] / length + 0.125) *
                    (affine > 0 ? get(&inputs[1], i % length) : 1) +
                (affine > 1 ? get(&inputs[2], i % length) : 0);
  }
  expect_close("result", model->outputs, wanted, inputs->type == SHARDC_F32 ? 8 : 1);
  model_end(model);
}

static void check_moments(const char *type, int length) {
  begin_case("moments of %s rows of %d", type, length);
  Model *model = model_begin(tested_mesh);
  add_step(model, "moments", TENSORS(add_input(model, text("%s %d %d:x", type, ROWS, length))),
           TENSORS(add_output(model, text("f32 %d 3 moments/x", ROWS))), "");
  fill(model->inputs);
  must(model_call(model));
  double *wanted = doubles(ROWS * 3);
  for (int row = 0; row < ROWS; row++)
    moments_of(model->inputs, row, false, wanted + 3 * row);
  expect_close("moments", model->outputs, wanted, 2);
  model_end(model);
}

void test_norms(void) {
  static const int lengths[] = {2, 37, 768, 4099};
  for (int i = 0; i < COUNT_OF(lengths); i++)
    for (int type = 0; type < COUNT_OF(float_types); type++) {
      check_layer_norm(float_types[type], lengths[i], (i + type) % 3, false);
      check_layer_norm(float_types[type], lengths[i], (i + type) % 2, true);
      check_moments(float_types[type], lengths[i]);
    }
}
