#include "tools/compiler/emit/emit.h"

#include "lib/target/symbols.h"
#include "tools/compiler/driver/compilation.h"
#include "tools/compiler/driver/files.h"
#include "tools/compiler/emit/products.h"

Op find_declaration(Program *program, const char *name) {
  FOR_EACH_OP(op, mlirModuleGetBody(program->module)) {
    if (attr_is(op, "sym_name", name))
      return op;
  }
  return NO_OP;
}

static bool has_global(Program *program, const char *name) {
  Op op = find_declaration(program, name);
  return op.ptr && g_str_equal(op_name(op), "llvm.mlir.global") && attr_string(op, "value");
}

static char *model_symbol(const char *name) {
  char *symbol = g_strconcat(g_ascii_isdigit(*name) ? "_" : "", name, "_model", NULL);
  return g_strcanon(symbol, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS, '_');
}

bool emit_model(Program *program, const Options *options, const EmitRequest *output) {
  if (!compile_to_stage(&(Compilation){program, options}, STAGE_LOWERED))
    return false;
  MlirLocation location = op_location(module_op(program));
  if (!has_global(program, MANIFEST_SYMBOL) || !has_global(program, CONSTANTS_SYMBOL))
    return error_at(location, "the module is not what --spmd-lower-to-runtime leaves");
  bool is_shared = !g_str_has_suffix(output->path, ".o");
  // The user links an object, but a trial link tells now whether a custom op's function is missing.
  bool links = is_shared || options->link_with;
  g_autofree char *symbol = model_symbol(output->name);
  g_autoptr(GString) object = compile_object(program, options, symbol, is_shared);
  g_autoptr(GString) library = NULL, header = NULL;
  if (!object || (output->header_path && !(header = write_header(program, symbol))) ||
      (links && !(library = link_library(program, object, options,
                                         file_location(program->context, output->path)))))
    return false;
  return write_output(program->context, output->path, is_shared ? library : object) &&
         (!header || write_output(program->context, output->header_path, header));
}
