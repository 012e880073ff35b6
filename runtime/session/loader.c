// Opens a compiled model, from memory or by its path.
#include "runtime/session/loader.h"

#include "runtime/geometry/util.h"
#include "runtime/ops/op.h"

#include <dlfcn.h>
#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

static ShardcStatus find_kernels(ShardcLibrary *library) {
  for (int i = 0; i < library->info.function_count; i++)
    for (int step = 0; step < library->functions[i].step_count; step++)
      TRY(step_find_kernel(library, &library->functions[i].steps[step]));
  return NULL;
}

static ShardcStatus decode_model(ShardcLibrary *library, const ShardcModel *model) {
  REQUIRE(model->abi_version == SHARDC_ABI_VERSION,
          "the model was compiled for runtime version %" PRId64
          ", and this is version %d: compile it again",
          model->abi_version, SHARDC_ABI_VERSION);
  library->model = model;
  TRY(status_within(manifest_decode(library), "bad manifest"));
  REQUIRE(strcmp(library->info.target, model->backend->target) == 0,
          "the model is for %s, but is linked with the %s back end", library->info.target,
          model->backend->target);
  TRY(find_kernels(library));
  return check_cpu_features(json_object_get(library->manifest, "cpu_features"));
}

ShardcStatus shardc_library_create(const ShardcModel *model, ShardcLibrary **library) {
  *library = calloc(1, sizeof **library);
  ShardcStatus status = *library ? decode_model(*library, model) : status_no_memory();
  if (status) {
    shardc_library_destroy(*library);
    *library = NULL;
  }
  return status;
}

void shardc_library_destroy(ShardcLibrary *library) {
  if (!library)
    return;
  heap_release(library->heap);
  json_decref(library->parameter_index);
  json_decref(library->input_names);
  json_decref(library->manifest);
  if (library->handle)
    dlclose(library->handle);
  free(library);
}

// dlopen knows an open library by its path, even when the file has been replaced since. This
// spells the file's inode number into an equivalent path, as "/." and "/" before its last part.
static char *distinct_path(const char *path, ino_t inode) {
  char spelling[16 * sizeof inode + 1], *end = spelling, *distinct;
  for (*end = '\0'; inode; inode /= 2)
    end = stpcpy(end, inode % 2 ? "/." : "/");
  const char *name = strrchr(path, '/');
  return asprintf(&distinct, "%.*s%s%s", (int)(name - path), path, spelling, name) < 0 ? NULL
                                                                                       : distinct;
}

void *open_beside_runtime(const char *name, int flags) {
  Dl_info runtime;
  const char *own = dladdr((void *)distinct_path, &runtime) ? runtime.dli_fname : "";
  const char *slash = strrchr(own, '/');
  char path[PATH_MAX];
  snprintf(path, sizeof path, "%.*s%s", slash ? (int)(slash + 1 - own) : 0, own, name);
  return dlopen(path, flags);
}

// A model names the folder of the runtime that compiled it, which this machine may lack. A back end
// that is loaded already takes precedence.
static void *open_with_backend(const char *path) {
  static const char *const backends[] = {"libshardc-cpu.so", "libshardc-cuda.so"};
  void *handle = NULL;
  for (int i = 0; i < COUNT_OF(backends) && !handle; i++) {
    open_beside_runtime(backends[i], RTLD_LAZY | RTLD_LOCAL);
    // Lazy binding lets a model of another version get as far as the version check.
    handle = dlopen(path, RTLD_LAZY | RTLD_LOCAL);
  }
  return handle;
}

static ShardcStatus open_shared_library(const char *path, void **handle) {
  struct stat info;
  char *file = stat(path, &info) == 0 ? realpath(path, NULL) : NULL;
  REQUIRE(file, "%s", strerror(errno));
  void *open_already = dlopen(file, RTLD_LAZY | RTLD_NOLOAD);
  char *name = open_already ? distinct_path(file, info.st_ino) : file;
  *handle = name ? open_with_backend(name) : NULL;
  ShardcStatus status = *handle ? NULL : name ? status_error("%s", dlerror()) : status_no_memory();
  if (open_already) {
    dlclose(open_already);
    free(name);
  }
  free(file);
  return status;
}

ShardcStatus shardc_library_open(const char *path, ShardcLibrary **library) {
  *library = NULL;
  void *handle = NULL;
  TRY(status_within(open_shared_library(path, &handle), "cannot open the compiled model %s", path));
  const ShardcModel *model = dlsym(handle, "shardc_model");
  ShardcStatus status = model ? shardc_library_create(model, library)
                              : status_error("it is not a model that `shardc compile` wrote");
  if (status)
    dlclose(handle);
  else
    (*library)->handle = handle;
  return status_within(status, "%s", path);
}
