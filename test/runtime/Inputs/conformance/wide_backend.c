// The CPU back end with AVX-512's vector length and tile shapes, in instructions that any machine
// has, so that they are tested everywhere.
#include "runtime/cpu/steps.h"

AddVectorSteps add_vector_steps_wide;

static Device device;
const ShardcBackend wide_backend = {"cpu", &device, &thread_transport};

// The other variants are not linked in.
void add_vector_steps_portable(Device *common) {
  device = *common;
  add_vector_steps_wide(&device);
}

void add_vector_steps_avx2(Device *common) {
  (void)common;
}

void add_vector_steps_avx512(Device *common) {
  (void)common;
}
