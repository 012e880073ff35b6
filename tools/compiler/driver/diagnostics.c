#include "tools/compiler/driver/diagnostics.h"

enum { MAX_MESSAGE_BYTES = 4000, MAX_CALLERS = 8 };

char *diagnostic_message(MlirDiagnostic diagnostic) {
  GString *message = g_string_new(NULL);
  mlirDiagnosticPrint(diagnostic, append_to_string, message);
  return g_string_free(message, false);
}

const char *diagnostic_severity(MlirDiagnostic diagnostic) {
  static const char *const names[] = {[MlirDiagnosticError] = "error",
                                      [MlirDiagnosticWarning] = "warning",
                                      [MlirDiagnosticNote] = "note",
                                      [MlirDiagnosticRemark] = "remark"};
  return names[mlirDiagnosticGetSeverity(diagnostic)];
}

void print_message(FILE *stream, Sources *sources, SourcePlace place, const char *severity,
                   const char *message) {
  g_autoptr(GString) line = g_string_new(place.file);
  if (place.line > 0)
    g_string_append_printf(line, ":%d", place.line);
  if (place.column > 0)
    g_string_append_printf(line, ":%d", place.column);
  g_string_append_printf(line, "%s%s: %.*s%s", place.file ? ": " : "", severity, MAX_MESSAGE_BYTES,
                         message, strlen(message) > MAX_MESSAGE_BYTES ? "..." : "");
  g_strdelimit(line->str, "\a\b\r\033", '?'); // names from the model do not drive the terminal
  fprintf(stream, "%s\n", line->str);

  Excerpt excerpt = sources_excerpt(sources, place);
  if (excerpt.text)
    fprintf(stream, "%s\n%*s^\n", excerpt.text, excerpt.caret, "");
  g_free(excerpt.text);
}

// The call that led to `location`, or a null location.
static MlirLocation caller_of(MlirLocation location) {
  while (mlirLocationIsAName(location))
    location = mlirLocationNameGetChildLoc(location);
  return mlirLocationIsACallSite(location) ? mlirLocationCallSiteGetCaller(location)
                                           : (MlirLocation){NULL};
}

void print_diagnostic(FILE *stream, Sources *sources, MlirDiagnostic diagnostic) {
  g_autofree char *message = diagnostic_message(diagnostic);
  // This note would print the whole op, which may be a whole function.
  if (g_str_has_prefix(message, "see current operation"))
    return;
  MlirLocation location = mlirDiagnosticGetLocation(diagnostic);
  SourcePlace place = source_place(location);
  if (!place.file && mlirLocationIsAName(location)) // JAX's arguments have a name, but no line
    place.file = mlirIdentifierStr(mlirLocationNameGetName(location)).data;
  print_message(stream, sources, place, diagnostic_severity(diagnostic), message);
  for (int i = 0; i < MAX_CALLERS && (location = caller_of(location)).ptr; i++) {
    SourcePlace caller = source_place(location);
    if (caller.file)
      print_message(stream, sources, caller, "note", "called from");
  }
  for (intptr_t i = 0; i < mlirDiagnosticGetNumNotes(diagnostic); i++)
    print_diagnostic(stream, sources, mlirDiagnosticGetNote(diagnostic, i));
}

bool status_ok(MlirContext context, ShardcStatus status) {
  if (!status)
    return true;
  error_at(mlirLocationUnknownGet(context), "%s", shardc_status_message(status));
  shardc_status_free(status);
  return false;
}
