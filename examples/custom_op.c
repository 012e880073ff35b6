// The C function behind the custom op of custom_op.py, which scales each row to the length 1.
#include <math.h>
#include <shardc/custom.h>
#include <stddef.h>

const char *shardc_custom_example_normalize(const ShardcCustomCall *call) {
  const ShardcTensor *input = &call->operands[0];
  if (input->type != SHARDC_F32 || input->rank != 2 || call->stream)
    return "it takes a matrix of f32, on the CPU";
  // This rank's rows. The op's rule keeps each row whole.
  int64_t rows = input->shape[0], columns = input->shape[1];
  const float *x = input->data;
  float *y = call->results[0].data;
  float eps = (float)call->options[0].real;
  for (int64_t row = 0; row < rows; row++, x += columns, y += columns) {
    float squares = 0;
    for (int64_t i = 0; i < columns; i++)
      squares += x[i] * x[i];
    for (int64_t i = 0; i < columns; i++)
      y[i] = x[i] / sqrtf(squares + eps);
  }
  return NULL;
}
