
#include "tools/compiler/driver/driver.h"
#include "tools/compiler/driver/files.h"
#include "tools/compiler/emit/emit.h"

#include <sys/stat.h>

static char *without_extension(const char *path) {
  const char *dot = strrchr(path, '.');
  return dot && !strchr(dot, '/') ? g_strndup(path, dot - path) : g_strdup(path);
}

// A device such as /dev/null gets no header beside it.
static bool is_device(const char *path) {
  struct stat status;
  return stat(path, &status) == 0 && S_ISCHR(status.st_mode);
}

bool shardc_compile(const char *model, const ShardcCompileRequest *request,
                    const ShardcCompilerOptions *options) {
  g_autoptr(Driver) driver = driver_create(options);
  if (!driver)
    return false;
  if (!request->output || !*request->output || g_str_equal(request->output, "-"))
    return driver_error(driver, "the output has to be a file");
  g_autofree char *stem = without_extension(request->output);
  g_autofree char *name = g_path_get_basename(stem);
  g_autofree char *header = is_device(request->output) ? NULL : g_strconcat(stem, ".h", NULL);
  EmitRequest output = {.path = request->output,
                        .name = request->name ? request->name : name,
                        .header_path = request->header ? request->header : header};
  if (output.header_path && same_file(output.path, output.header_path))
    return driver_error(driver, "the output and its header would both be '%s'", output.path);
  if (!driver_protect_model(driver, model, output.path) ||
      !driver_protect_model(driver, model, output.header_path))
    return false;
  g_autoptr(Program) program = driver_load(driver, model);
  return program && emit_model(program, &driver->options, &output);
}
