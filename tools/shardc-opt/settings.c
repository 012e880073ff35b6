#include "tools/shardc-opt/settings.h"

#include <mlir-c/Pass.h>
#include <mlir-c/Transforms.h>

static bool run_upstream(Program *program, MlirPass pass) {
  MlirPassManager manager = mlirPassManagerCreate(program->context);
  mlirPassManagerAddOwnedPass(manager, pass);
  MlirLogicalResult status =
      mlirPassManagerRunOnOp(manager, mlirModuleGetOperation(program->module));
  mlirPassManagerDestroy(manager);
  return mlirLogicalResultIsSuccess(status);
}

static bool cse(Program *program, const Options *options G_GNUC_UNUSED) {
  return run_upstream(program, mlirCreateTransformsCSE());
}

static bool canonicalize(Program *program, const Options *options G_GNUC_UNUSED) {
  return run_upstream(program, mlirCreateTransformsCanonicalizer());
}

static const Pass upstream_passes[] = {
    {cse, "cse", "Eliminate common subexpressions", STAGE_SOURCE, STAGE_LOWERED},
    {canonicalize, "canonicalize", "Fold, and erase unused ops", STAGE_SOURCE, STAGE_LOWERED},
    {NULL}};

static const Pass *const pass_tables[] = {pipeline, upstream_passes, NULL};

#define FOR_EACH_PASS(pass)                                                                        \
  for (const Pass *const *table = pass_tables; *table; table++)                                    \
    for (const Pass *pass = *table; pass->flag; pass++)

static const Pass *find_pass(const char *flag) {
  FOR_EACH_PASS(pass) {
    if (g_str_equal(pass->flag, flag))
      return pass;
  }
  return NULL;
}

static bool add_pass(GPtrArray *list, const char *flag, GError **error) {
  const Pass *pass = find_pass(flag);
  if (pass) {
    g_ptr_array_add(list, (void *)pass);
    return true;
  }
  g_set_error(error, G_OPTION_ERROR, G_OPTION_ERROR_BAD_VALUE, "there is no pass '%s'", flag);
  return false;
}

static gboolean on_pass(const char *flag, const char *text G_GNUC_UNUSED, void *settings,
                        GError **error) {
  return add_pass(((Settings *)settings)->passes, flag + strlen("--"), error);
}

static gboolean on_print(const char *flag, const char *text, void *data, GError **error) {
  Settings *settings = data;
  GPtrArray *list = strstr(flag, "after") ? settings->print_after : settings->print_before;
  g_auto(GStrv) names = g_strsplit(text, ",", -1);
  for (char **name = names; *name; name++) {
    if (!add_pass(list, *name, error))
      return false;
  }
  return true;
}

static void add_pass_flags(GOptionGroup *group, bool optional) {
  FOR_EACH_PASS(pass) {
    const GOptionEntry entry[] = {
        {pass->flag, 0, G_OPTION_FLAG_NO_ARG, G_OPTION_ARG_CALLBACK, on_pass, pass->summary},
        {NULL}};
    // The pipeline runs some passes twice.
    if (pass->is_optional == optional && find_pass(pass->flag) == pass)
      g_option_group_add_entries(group, entry);
  }
}

static GOptionGroup *own_flags(Settings *s) {
  const GOptionEntry entries[] = {
      {"output", 'o', 0, G_OPTION_ARG_FILENAME, &s->output, "Write the result here", "FILE"},
      {"split-input-file", 0, 0, G_OPTION_ARG_NONE, &s->split_input,
       "Treat the pieces between `// -----` lines as files of their own"},
      {"verify-diagnostics", 0, 0, G_OPTION_ARG_NONE, &s->verify_diagnostics,
       "Check that errors match the expected-error comments"},
      {"emit-bytecode", 0, 0, G_OPTION_ARG_NONE, &s->emit_bytecode, "Write bytecode, not text"},
      {"mlir-print-ir-before-all", 0, 0, G_OPTION_ARG_NONE, &s->print_before_all,
       "Print the IR before each pass"},
      {"mlir-print-ir-after-all", 0, 0, G_OPTION_ARG_NONE, &s->print_after_all,
       "Print the IR after each pass"},
      {"mlir-print-ir-before", 0, 0, G_OPTION_ARG_CALLBACK, on_print,
       "Print the IR before these passes", "PASS,..."},
      {"mlir-print-ir-after", 0, 0, G_OPTION_ARG_CALLBACK, on_print,
       "Print the IR after these passes", "PASS,..."},
      {"mlir-print-debuginfo", 0, 0, G_OPTION_ARG_NONE, &s->print_locations, "Print locations"},
      {"mlir-print-op-generic", 0, 0, G_OPTION_ARG_NONE, &s->print_generic,
       "Print ops in the generic form"},
      {"mlir-timing", 0, 0, G_OPTION_ARG_NONE, &s->timing, "Report the time of each pass"},
      {NULL}};
  GOptionGroup *group = flag_group(entries, s);
  add_pass_flags(group, false); // so that the help lists the pipeline first, in its order
  add_pass_flags(group, true);
  return group;
}

void settings_parse(Settings *settings, int argc, char **argv) {
  *settings = (Settings){.passes = g_ptr_array_new(),
                         .print_before = g_ptr_array_new(),
                         .print_after = g_ptr_array_new()};
  Command command = {
      "shardc-opt", "Runs passes on FILE or standard input, in the order given, and prints the IR.",
      false, own_flags(settings)};
  // As with mlir-opt, a long flag may have one dash.
  g_autoptr(GPtrArray) copies = g_ptr_array_new_with_free_func(g_free);
  g_autofree char **arguments = g_memdup2(argv, (argc + 1) * sizeof *argv);
  for (int i = 1; i < argc && !g_str_equal(argv[i], "--"); i++) {
    if (argv[i][0] == '-' && g_ascii_isalpha(argv[i][1]) && argv[i][2])
      g_ptr_array_add(copies, arguments[i] = g_strconcat("-", argv[i], NULL));
  }
  settings->line = parse_command_line(command, argc, arguments);
  if (settings->emit_bytecode && settings->split_input)
    usage_error(command.name, "--emit-bytecode writes one module: drop --split-input-file");
}

void settings_clear(Settings *settings) {
  command_line_clear(&settings->line);
  g_free(settings->output);
  g_ptr_array_unref(settings->passes);
  g_ptr_array_unref(settings->print_before);
  g_ptr_array_unref(settings->print_after);
}
