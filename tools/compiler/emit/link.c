// Links an object against the runtime, with the system's C compiler as the driver.
#include "lib/ir/ir.h"
#include "shardc/runtime.h"
#include "tools/compiler/emit/products.h"

#include <dlfcn.h>
#include <glib/gstdio.h>

// The tools' rpath finds the runtime in a build folder, an installation or a wheel alike.
static char *find_runtime(void) {
  Dl_info library;
  dladdr((void *)shardc_library_open, &library);
  g_autofree char *folder = g_path_get_dirname(library.dli_fname);
  return g_canonicalize_filename(folder, NULL);
}

static bool run_linker(char *object, char *library, char *backend, const char *folder,
                       GError **error) {
  // No shell sees these, and -Xlinker lets a folder have commas.
  char *command[] = {
      "cc",    "-shared",          "-o",  library,    object,   "-L",       (char *)folder,
      backend, "-lshardc-runtime", "-lm", "-Xlinker", "-rpath", "-Xlinker", (char *)folder,
      NULL};
  g_autofree char *messages = NULL;
  int status;
  if (!g_spawn_sync(NULL, command, NULL, G_SPAWN_SEARCH_PATH | G_SPAWN_STDOUT_TO_DEV_NULL, NULL,
                    NULL, NULL, &messages, &status, error))
    return false;
  if (g_spawn_check_wait_status(status, error))
    return true;
  g_prefix_error(error, "%s", messages);
  return false;
}

GString *link_library(const GString *object, Target target, MlirLocation location) {
  g_autofree char *runtime_folder = find_runtime();
  g_autofree char *cuda = g_build_filename(runtime_folder, "libshardc-cuda.so", NULL);
  if (target == TARGET_CUDA && !g_file_test(cuda, G_FILE_TEST_EXISTS)) {
    error_at(location, "this build has no CUDA back end: see docs/cuda.md");
    return NULL;
  }
  g_autofree char *driver = g_find_program_in_path("cc");
  if (!driver) {
    error_at(location,
             "linking a library needs a C compiler, and there is no 'cc' on PATH: install "
             "gcc or clang, or compile to a file that ends in .o");
    return NULL;
  }
  g_autoptr(GError) error = NULL;
  g_autofree char *folder = g_dir_make_tmp("shardc-XXXXXX", &error), *bytes = NULL;
  gsize length = 0;
  if (folder) {
    g_autofree char *input = g_build_filename(folder, "model.o", NULL);
    g_autofree char *output = g_build_filename(folder, "model.so", NULL);
    char *backend = target == TARGET_CUDA ? "-lshardc-cuda" : "-lshardc-cpu";
    if (g_file_set_contents(input, object->str, (gssize)object->len, &error) &&
        run_linker(input, output, backend, runtime_folder, &error))
      g_file_get_contents(output, &bytes, &length, &error);
    g_remove(input);
    g_remove(output);
    g_rmdir(folder);
  }
  if (!error)
    return g_string_new_len(bytes, (gssize)length);
  error_at(location, "cannot link (an output that ends in .o needs no linker): %s", error->message);
  return NULL;
}
