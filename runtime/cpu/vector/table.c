#include "runtime/cpu/vector/kernels.h"

AddVectorSteps OF_VARIANT(add_vector_steps);

void OF_VARIANT(add_vector_steps)(Device *device) {
  device->pack = run_pack;
  device->matmul = run_matmul;
  device->softmax = device->softmax_backward = run_softmax;
  device->layer_norm = run_layer_norm;
  device->moments = run_moments;
  device->cross_entropy_stats = run_loss_stats;
  device->cross_entropy_backward = run_loss_backward;
  device->attention = run_attention;
  device->attention_backward = run_attention_backward;
}
