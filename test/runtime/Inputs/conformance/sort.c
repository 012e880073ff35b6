#include "test/runtime/Inputs/conformance/suites.h"

enum { ROWS = 4 };

static bool is_less(double a, double b) {
  return a < b || (!isnan(a) && isnan(b));
}

static void check(const char *type, int length, int kept, bool descending) {
  begin_case("argsort of %s rows of %d to %d, descending %d", type, length, kept, descending);
  Model *model = model_begin(tested_mesh);
  add_step(model, "argsort", TENSORS(add_input(model, text("%s %d:x %d", type, ROWS, length))),
           TENSORS(add_output(model, text("i32 %d:x %d", ROWS, kept))),
           descending ? "\"descending\": true" : "");
  ShardcTensor *x = model->inputs;
  static const double specials[] = {NAN, -0.0, 0.0, -NAN, INFINITY, -INFINITY};
  for (int i = 0; i < ROWS * length; i++)
    set(x, i,
        dtype_is_float(x->type) && i % 5 == 0 ? specials[random_below(COUNT_OF(specials))]
                                              : (double)random_below(41) - 20 * (*type != 'u'));
  must(model_call(model));
  double *wanted = doubles(ROWS * kept);
  for (int i = 0; i < ROWS * length; i++) {
    int first = i - i % length, place = 0;
    for (int j = first; j < first + length; j++) {
      double a = get(x, descending ? i : j), b = get(x, descending ? j : i);
      place += is_less(a, b) || (j < i && !is_less(b, a));
    }
    if (place < kept)
      wanted[i / length * kept + place] = i % length;
  }
  expect_close("indices", model->outputs, wanted, 0);
  model_end(model);
}

void test_sort(void) {
  static const char *const types[] = {"f32", "bf16", "f16",  "i1",  "i8",
                                      "i32", "i64",  "ui16", "ui64"};
  static const int shapes[][2] = {{1, 1}, {19, 19}, {100, 3}, {257, 257}};
  for (int type = 0; type < COUNT_OF(types); type++)
    for (int i = 0; i < COUNT_OF(shapes); i++)
      check(types[type], shapes[i][0], shapes[i][1], (type + i) % 2);
}
