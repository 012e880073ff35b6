#include "tools/compiler/driver/input.h"

#include "lib/sharding/module.h"
#include "tools/compiler/driver/bytecode.h"
#include "tools/compiler/driver/diagnostics.h"
#include "tools/compiler/driver/files.h"
#include "tools/compiler/driver/nesting.h"

static MlirLocation location_in(MlirContext context, const char *name, const char *text,
                                const char *at) {
  unsigned line = 1;
  for (const char *end; (end = memchr(text, '\n', at - text)); text = end + 1)
    line++;
  return mlirLocationFileLineColGet(context, ref(name), line, at - text + 1);
}

// StableHLO's pretty form and its bytecode can only be read with its dialects.
typedef struct {
  bool foreign_bytecode;
  MlirLocation found;
} Unconverted;

static MlirLogicalResult catch_unconverted(MlirDiagnostic diagnostic, void *data) {
  Unconverted *unconverted = data;
  g_autofree char *message = diagnostic_message(diagnostic);
  if (!unconverted->foreign_bytecode &&
      !g_regex_match_simple("custom op '(stablehlo|chlo|sdy)\\.", message, G_REGEX_RAW, 0))
    return mlirLogicalResultFailure(); // the next handler takes it
  unconverted->found = mlirDiagnosticGetLocation(diagnostic);
  return mlirLogicalResultSuccess();
}

static bool mentions(const GString *data, const char *word) {
  return memmem(data->str, data->len, word, strlen(word));
}

Program *parse_input(MlirContext context, const GString *text, const char *name) {
  bool bytecode = is_bytecode(text->str, text->len);
  Hazard hazard = bytecode ? (Hazard){0} : find_hazard(text->str);
  if (hazard.token) {
    report_hazard(location_in(context, name, text->str, hazard.token), hazard);
    return NULL;
  }

  Unconverted unconverted = {bytecode && (mentions(text, "stablehlo") || mentions(text, "vhlo"))};
  MlirDiagnosticHandlerID handler =
      mlirContextAttachDiagnosticHandler(context, catch_unconverted, &unconverted, NULL);
  g_autoptr(Program) program = bytecode ? read_bytecode(context, text, name)
                                        : program_parse(context, text->str, text->len, name);
  mlirContextDetachDiagnosticHandler(context, handler);
  if (unconverted.found.ptr) {
    error_at(unconverted.found,
             "this is StableHLO %s, and shardc reads the generic form: convert it with "
             "`python -m shardc convert`",
             bytecode ? "bytecode" : "in its pretty form");
    return NULL;
  }
  if (!program || !program_verify(program))
    return NULL;
  respell_types(program);
  return g_steal_pointer(&program);
}
