#include "tools/shardc-opt/expectations.h"

#include "tools/compiler/driver/diagnostics.h"

typedef struct {
  SourcePlace comment;
  int line; // where the diagnostic is due; 0 for one that has no line
  char *severity, *text;
  GRegex *pattern; // NULL if it is malformed
  bool met;
} Expectation;

struct Expectations {
  Driver *driver;
  GArray *list;
  MlirDiagnosticHandlerID handler;
  bool surprised;
};

static void expectation_clear(void *data) {
  Expectation *expectation = data;
  g_free(expectation->severity);
  g_free(expectation->text);
  g_clear_pointer(&expectation->pattern, g_regex_unref);
}

// The text stands for itself, except between {{ and }} where `has_patterns` is set.
static GRegex *compile_pattern(const char *text, bool has_patterns) {
  g_autoptr(GString) pattern = g_string_new(NULL);
  while (*text) {
    const char *open = has_patterns ? strstr(text, "{{") : NULL;
    const char *close = open ? strstr(open, "}}") : NULL;
    g_autofree char *literal = g_regex_escape_string(text, close ? (int)(open - text) : -1);
    g_string_append(pattern, literal);
    if (!close)
      break;
    g_string_append_printf(pattern, "(?:%.*s)", (int)(close - open - 2), open + 2);
    text = close + 2;
  }
  return g_regex_new(pattern->str, G_REGEX_RAW, 0, NULL);
}

// @above and @below pass over lines that hold other expectations.
static int target_line(const char *offset, char **lines, int line, const GRegex *comment) {
  if (g_str_equal(offset, "unknown"))
    return 0;
  int step = g_str_equal(offset, "below") - g_str_equal(offset, "above");
  if (step == 0)
    return line + (int)strtol(offset, NULL, 10);
  while (line > 0 && lines[line - 1] && g_regex_match(comment, lines[line - 1], 0, NULL))
    line += step;
  return line;
}

static void read_comments(GArray *list, const char *text, const char *name) {
  g_autoptr(GRegex) comment =
      g_regex_new("expected-(error|warning|note|remark)(-re)? *"
                  "(?:@([+-][0-9]{1,6}|above|below|unknown))? *{{(.*)}}\\s*$",
                  G_REGEX_RAW, 0, NULL);
  g_autofree char *valid = g_utf8_make_valid(text, -1);
  g_auto(GStrv) lines = g_strsplit(valid, "\n", -1);
  for (int i = 0; lines[i]; i++) {
    g_autoptr(GMatchInfo) match = NULL;
    if (!strstr(lines[i], "expected-") || !g_regex_match(comment, lines[i], 0, &match))
      continue;
    g_auto(GStrv) parts = g_match_info_fetch_all(match);
    Expectation expectation = {
        .comment = {name, i + 1, (int)(strstr(lines[i], parts[0]) - lines[i]) + 1},
        .line = target_line(parts[3], lines, i + 1, comment),
        .severity = g_strdup(parts[1]),
        .text = g_strdup(parts[4]),
        .pattern = compile_pattern(parts[4], *parts[2])};
    g_array_append_val(list, expectation);
  }
}

static bool is_expected(Expectations *expectations, MlirDiagnostic diagnostic) {
  g_autofree char *message = diagnostic_message(diagnostic);
  SourcePlace place = source_place(mlirDiagnosticGetLocation(diagnostic));
  FOR_EACH_ITEM(Expectation, e, expectations->list) {
    if (!e->met && e->line == place.line &&
        (place.line == 0 || g_str_equal(place.file, e->comment.file)) &&
        g_str_equal(e->severity, diagnostic_severity(diagnostic)) && e->pattern &&
        g_regex_match(e->pattern, message, 0, NULL))
      return e->met = true;
  }
  return false;
}

static MlirLogicalResult check(MlirDiagnostic diagnostic, void *data) {
  Expectations *expectations = data;
  if (!is_expected(expectations, diagnostic)) {
    g_autofree char *message = diagnostic_message(diagnostic);
    g_autofree char *complaint =
        g_strdup_printf("unexpected %s: %s", diagnostic_severity(diagnostic), message);
    print_message(expectations->driver->errors, expectations->driver->sources,
                  source_place(mlirDiagnosticGetLocation(diagnostic)), "error", complaint);
    expectations->surprised = true;
  }
  for (intptr_t i = 0; i < mlirDiagnosticGetNumNotes(diagnostic); i++)
    is_expected(expectations, mlirDiagnosticGetNote(diagnostic, i));
  return mlirLogicalResultSuccess();
}

Expectations *expectations_begin(Driver *driver, const char *text, const char *name) {
  Expectations *expectations = g_new0(Expectations, 1);
  expectations->driver = driver;
  expectations->list = NEW_ARRAY(Expectation);
  g_array_set_clear_func(expectations->list, expectation_clear);
  read_comments(expectations->list, text, name);
  expectations->handler =
      mlirContextAttachDiagnosticHandler(driver->context, check, expectations, NULL);
  return expectations;
}

bool expectations_finish(Expectations *expectations) {
  Driver *driver = expectations->driver;
  mlirContextDetachDiagnosticHandler(driver->context, expectations->handler);
  bool matched = !expectations->surprised;
  FOR_EACH_ITEM(const Expectation, e, expectations->list) {
    if (e->met)
      continue;
    g_autofree char *complaint =
        g_strdup_printf("expected %s \"%s\" %s", e->severity, e->text,
                        e->pattern ? "was not produced" : "is not a valid pattern");
    print_message(driver->errors, driver->sources, e->comment, "error", complaint);
    matched = false;
  }
  g_array_unref(expectations->list);
  g_free(expectations);
  return matched;
}
