// scenario NAME [ARGUMENT...]
#include "test/runtime/Inputs/scenarios/scenarios.h"

void add_floats(void *const *buffers, const int64_t *sizes, int64_t begin, int64_t end,
                ShardcFault *fault) {
  (void)sizes, (void)fault;
  for (int64_t i = begin; i < end; i++)
    ((float *)buffers[2])[i] = ((const float *)buffers[0])[i] + ((const float *)buffers[1])[i];
}

void print_tensor(const char *label, const ShardcTensor *tensor) {
  printf("%s: %s[", label, shardc_dtype_name(tensor->type));
  for (int dim = 0; dim < tensor->rank; dim++)
    printf("%s%lld", dim ? ", " : "", (long long)tensor->shape[dim]);
  printf("]");
  for (int64_t i = 0; i < element_count(tensor); i++)
    printf(" %g", get(tensor, i));
  printf("\n");
  fflush(stdout);
}

ShardcTensor counting(const char *layout) {
  ShardcTensor tensor = tensor_like(layout);
  for (int64_t i = 0; i < element_count(&tensor); i++)
    set(&tensor, i, (double)i + 1);
  return tensor;
}

int main(int argc, char **argv) {
  const Scenario *lists[] = {call_scenarios, state_scenarios, fault_scenarios, manifest_scenarios};
  tested_backend = &shardc_cpu_backend;
  for (int i = 0; argc > 1 && i < COUNT_OF(lists); i++)
    for (const Scenario *scenario = lists[i]; scenario->name; scenario++)
      if (strcmp(argv[1], scenario->name) == 0) {
        begin_case("%s", scenario->name);
        scenario->run(argv + 2);
        end_cases();
        return 0;
      }
  fail("there is no such scenario");
}
