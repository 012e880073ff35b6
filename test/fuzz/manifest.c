// A compiled model's manifest: it is refused, or all that it describes can be asked about.

#include "runtime/core/backend.h"
#include "shardc/runtime.h"
#include "test/fuzz/fuzz.h"

#include <glib.h>

static void measure(const ShardcLibrary *library, const ShardcTensorInfo *tensors, int count) {
  for (int i = 0; i < count; i++) {
    int last = shardc_library_info(library)->ranks - 1;
    ShardcTensor shard = shardc_library_shard(library, &tensors[i], last, NULL);
    g_assert(tensors[i].name && shardc_tensor_bytes(&shard) >= 0);
  }
}

static ShardcStatus never_called(ShardcRank *rank, const void *step) {
  (void)rank, (void)step;
  g_assert_not_reached();
}

static DeviceKernel *any_kernel(const char *name) {
  (void)name;
  return never_called;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  static const _Alignas(64) char constants[1 << 16];
  static ShardcEntry *const entries[1 << 12];
  static ShardcKernel *const kernels[1 << 12];
  g_autofree char *manifest = g_strndup((const char *)data, size);
  ShardcModel model = {.abi_version = SHARDC_ABI_VERSION,
                       .backend = &(ShardcBackend){"cpu", &(Device){.find_kernel = any_kernel}},
                       .manifest = manifest,
                       .constants = constants,
                       .constant_bytes = sizeof constants,
                       .entries = entries,
                       .kernels = kernels};
  ShardcLibrary *library;
  ShardcStatus status = shardc_library_create(&model, &library);
  if (status) {
    shardc_status_free(status);
    return 0;
  }
  const ShardcLibraryInfo *info = shardc_library_info(library);
  measure(library, info->parameters, info->parameter_count);
  for (int i = 0; i < info->function_count; i++) {
    measure(library, info->functions[i].inputs, info->functions[i].input_count);
    measure(library, info->functions[i].outputs, info->functions[i].output_count);
  }
  shardc_library_destroy(library);
  return 0;
}
