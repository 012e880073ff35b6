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

static ShardcStatus find_kernels(const ShardcBackend *backend, const Function *function) {
  for (Step *step = function->steps; step < function->steps + function->step_count; step++)
    REQUIRE(!step->op->kernel || (step->kernel = backend->device->find_kernel(step->op->kernel)),
            "the %s back end has no kernel '%s', which the model's %s needs", backend->target,
            step->op->kernel, step->name);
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
  for (int i = 0; i < library->info.function_count; i++)
    TRY(find_kernels(model->backend, &library->functions[i]));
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
static void distinct_path(const char *path, ino_t inode, char *distinct) {
  const char *name = strrchr(path, '/');
  char *end = mempcpy(distinct, path, name - path);
  for (; inode; inode /= 2)
    end = stpcpy(end, inode % 2 ? "/." : "/");
  strcpy(end, name);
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
    // All of its symbols are bound at once. Otherwise a PyTorch that is imported later would supply
    // omp_set_num_threads from its own OpenMP, which is not the one that oneDNN is bound to.
    open_beside_runtime(backends[i], RTLD_NOW | RTLD_LOCAL);
    // Lazy binding lets a model of another version get as far as the version check.
    handle = dlopen(path, RTLD_LAZY | RTLD_LOCAL);
  }
  return handle;
}

static ShardcStatus open_shared_library(const char *path, void **handle) {
  struct stat info;
  char file[PATH_MAX], distinct[PATH_MAX + 16 * sizeof info.st_ino];
  REQUIRE(stat(path, &info) == 0 && realpath(path, file), "%s", strerror(errno));
  distinct_path(file, info.st_ino, distinct);
  void *open_already = dlopen(file, RTLD_LAZY | RTLD_NOLOAD);
  *handle = open_with_backend(open_already ? distinct : file);
  ShardcStatus status = *handle ? NULL : status_error("%s", dlerror());
  if (open_already)
    dlclose(open_already);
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
