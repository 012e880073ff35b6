// Opens a compiled model by its path.
#include "runtime/core/library.h"
#include "runtime/geometry/util.h"

#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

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
