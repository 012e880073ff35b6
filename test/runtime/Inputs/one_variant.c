// Gives the CPU back end the variant of vector/ named "tested", whatever the machine has.
#include "runtime/cpu/steps.h"

AddVectorSteps add_vector_steps_tested;

void add_vector_steps_portable(Device *device) {
  add_vector_steps_tested(device);
}

void add_vector_steps_avx2(Device *device) {
  (void)device;
}

void add_vector_steps_avx512(Device *device) {
  (void)device;
}
