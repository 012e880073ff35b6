// Links an object against the runtime, with the system's C compiler as the driver.
#include "lib/ir/ir.h"
#include "lib/target/symbols.h"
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

static bool run_linker(const char *object, const char *library, const Options *options,
                       const char *folder, GError **error) {
  // No shell sees these, and -Xlinker lets a folder have commas.
  g_autoptr(GStrvBuilder) words = g_strv_builder_new();
  g_strv_builder_add_many(words, "cc", "-shared", "-o", library, object, NULL);
  if (options->link_with) {
    g_strv_builder_addv(words, (const char **)options->link_with);
    g_strv_builder_add(words, "-Wl,--no-undefined");
  }
  g_strv_builder_add_many(
      words, "-L", folder, options->target == TARGET_CUDA ? "-lshardc-cuda" : "-lshardc-cpu",
      "-lshardc-runtime", "-lm", "-Xlinker", "-rpath", "-Xlinker", folder, NULL);
  g_auto(GStrv) command = g_strv_builder_end(words);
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

// Reports, at its op, each custom op's function that the linker misses. False if there is none.
static bool report_missing_functions(Program *program, const char *messages) {
  bool found = false;
  FOR_EACH_OP(op, mlirModuleGetBody(program->module)) {
    const char *name = attr_string(op, "sym_name");
    if (!name || !g_str_has_prefix(name, CUSTOM_PREFIX))
      continue;
    g_autofree char *pattern = g_strdup_printf("undefined.*\\b%s\\b", name);
    if (g_regex_match_simple(pattern, messages, G_REGEX_RAW, 0)) {
      error_at(op_location(op),
               "this op calls the C function %s, which no file of --link-with defines", name);
      found = true;
    }
  }
  return found;
}

GString *link_library(Program *program, const GString *object, const Options *options,
                      MlirLocation location) {
  g_autofree char *runtime_folder = find_runtime();
  g_autofree char *cuda = g_build_filename(runtime_folder, "libshardc-cuda.so", NULL);
  if (options->target == TARGET_CUDA && !g_file_test(cuda, G_FILE_TEST_EXISTS)) {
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
    if (g_file_set_contents(input, object->str, (gssize)object->len, &error) &&
        run_linker(input, output, options, runtime_folder, &error))
      g_file_get_contents(output, &bytes, &length, &error);
    g_remove(input);
    g_remove(output);
    g_rmdir(folder);
  }
  if (!error)
    return g_string_new_len(bytes, (gssize)length);
  if (!report_missing_functions(program, error->message))
    error_at(location, "cannot link (an output that ends in .o needs no linker): %s",
             error->message);
  return NULL;
}
