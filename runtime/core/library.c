#include "runtime/core/library.h"

#include <string.h>
#include <zlib.h>

const ShardcLibraryInfo *shardc_library_info(const ShardcLibrary *library) {
  return &library->info;
}

uint64_t library_fingerprint(const ShardcLibrary *library) {
  const ShardcModel *model = library->model;
  uint64_t plan = crc32_z(0, (const Bytef *)model->manifest, strlen(model->manifest));
  return plan << 32 | crc32_z(0, (const Bytef *)model->constants, model->constant_bytes);
}

ShardcStatus library_find_function(const ShardcLibrary *library, const char *name,
                                   const Function **function) {
  const ShardcLibraryInfo *info = &library->info;
  if (!name)
    name = info->function_count == 1 ? info->functions[0].name : "main";
  for (int i = 0; i < info->function_count; i++)
    if (strcmp(name, info->functions[i].name) == 0) {
      *function = &library->functions[i];
      return NULL;
    }
  char names[256] = "none";
  for (int i = 0, at = 0; i < info->function_count && at < (int)sizeof names; i++)
    at += snprintf(names + at, sizeof names - at, "%s%s", i ? ", " : "", info->functions[i].name);
  return status_error("the model has no function '%s'; it has %s", name, names);
}

ShardcStatus shardc_library_function(const ShardcLibrary *library, const char *name,
                                     const ShardcFunctionInfo **info) {
  const Function *function;
  TRY(library_find_function(library, name, &function));
  *info = function->info;
  return NULL;
}

ShardcTensor shardc_library_shard(const ShardcLibrary *library, const ShardcTensorInfo *tensor,
                                  int32_t rank, const int64_t *sizes) {
  const Layout *layout = &library->layouts[tensor->layout];
  Place place = {rank, sizes ? sizes : library->bounds};
  ShardcTensor shard = {NULL, layout->type, layout->rank};
  for (int dim = 0; dim < layout->rank; dim++)
    shard.shape[dim] = dim_local_size(layout->dims[dim], place);
  return shard;
}

int64_t shardc_library_parameter_bytes(const ShardcLibrary *library, int32_t rank) {
  int64_t bytes = 0;
  for (int i = 0; i < library->info.parameter_count; i++)
    bytes += layout_local_bytes(&library->layouts[library->info.parameters[i].layout],
                                (Place){rank, library->bounds});
  return bytes;
}
