// y[b] = factor * (the sum over i of x[b, i] * w[i]), and its gradients.
#include <shardc/custom.h>
#include <stddef.h>
#include <string.h>

const char *shardc_custom_dot(const ShardcCustomCall *call) {
  const float *x = call->operands[0].data, *w = call->operands[1].data;
  const int64_t *shape = call->operands[0].shape;
  float *y = call->results[0].data;
  if (call->option_count != 3 || call->options[0].real != 0.5 || call->options[1].integer != -3 ||
      strcmp(call->options[2].text, "fast") != 0)
    return "the options are wrong";
  for (int64_t b = 0; b < shape[0]; b++) {
    y[b] = 0;
    for (int64_t i = 0; i < shape[1]; i++)
      y[b] += (float)call->options[0].real * x[b * shape[1] + i] * w[i];
  }
  return NULL;
}

const char *shardc_custom_dot_vjp(const ShardcCustomCall *call) {
  if (call->operand_count != 3 || call->result_count != 2 || call->results[0].rank != -1)
    return "only the gradient of w is needed";
  const float *x = call->operands[0].data, *dy = call->operands[2].data;
  const int64_t *shape = call->operands[0].shape;
  float *dw = call->results[1].data;
  for (int64_t i = 0; i < shape[1]; i++) {
    dw[i] = 0;
    for (int64_t b = 0; b < shape[0]; b++)
      dw[i] += (float)call->options[0].real * x[b * shape[1] + i] * dy[b];
  }
  return NULL;
}
