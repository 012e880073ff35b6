#include "tools/compiler/driver/sources.h"

#include "lib/support/text.h"

#include <sys/stat.h>

enum { MAX_SOURCE_BYTES = 1 << 28, EXCERPT_BEFORE = 120, EXCERPT_AFTER = 120 };

typedef struct {
  GString *text;
  GPtrArray *lines; // where each starts, and then the text's end; made on first use
} SourceFile;

static void source_destroy(void *data) {
  SourceFile *source = data;
  g_string_free(source->text, true);
  g_clear_pointer(&source->lines, g_ptr_array_unref);
  g_free(source);
}

Sources *sources_create(void) {
  return g_hash_table_new_full(g_str_hash, g_str_equal, g_free, source_destroy);
}

void sources_add(Sources *sources, const char *name, GString *text) {
  SourceFile *source = g_new0(SourceFile, 1);
  source->text = text;
  g_hash_table_insert(sources, g_strdup(name), source);
}

// Only .py and .mlir files are quoted: a location may name any path, and HTML reports get shared.
static GString *read_source(const char *name) {
  struct stat status;
  g_autofree char *text = NULL;
  if ((g_str_has_suffix(name, ".py") || g_str_has_suffix(name, ".mlir")) &&
      stat(name, &status) == 0 && S_ISREG(status.st_mode) && status.st_size <= MAX_SOURCE_BYTES)
    g_file_get_contents(name, &text, NULL, NULL);
  return g_string_new(text);
}

static GPtrArray *line_starts(char *text) {
  GPtrArray *starts = g_ptr_array_new();
  for (; *text; text += *text == '\n') {
    g_ptr_array_add(starts, text);
    text = strchrnul(text, '\n');
  }
  g_ptr_array_add(starts, text);
  return starts;
}

// Without its line end. The data is NULL if there is no such line.
static MlirStringRef find_line(Sources *sources, SourcePlace place) {
  if (!place.file || place.line < 1)
    return (MlirStringRef){0};
  if (!g_hash_table_contains(sources, place.file))
    sources_add(sources, place.file, read_source(place.file));
  SourceFile *source = g_hash_table_lookup(sources, place.file);
  if (!source->lines)
    source->lines = line_starts(source->text->str);
  if ((guint)place.line >= source->lines->len)
    return (MlirStringRef){0};
  const char *start = source->lines->pdata[place.line - 1], *end = source->lines->pdata[place.line];
  while (end > start && (end[-1] == '\n' || end[-1] == '\r'))
    end--;
  return mlirStringRefCreate(start, end - start);
}

SourcePlace source_place(MlirLocation location) {
  location = innermost_place(location);
  if (!location.ptr)
    return (SourcePlace){0};
  return (SourcePlace){mlirIdentifierStr(mlirLocationFileLineColRangeGetFilename(location)).data,
                       mlirLocationFileLineColRangeGetStartLine(location),
                       mlirLocationFileLineColRangeGetStartColumn(location)};
}

static void append_printable(GString *out, const char *start, const char *end) {
  g_autofree char *raw = g_strndup(start, end - start), *printable = printable_text(raw);
  g_string_append(out, printable);
}

Excerpt sources_excerpt(Sources *sources, SourcePlace place) {
  MlirStringRef found = find_line(sources, place);
  const char *line = found.data;
  if (!line)
    return (Excerpt){0};
  size_t length = found.length, indent = strspn(line, " \t");
  size_t column = MIN(MAX((size_t)MAX(place.column - 1, 0), indent), length);
  size_t start = column > EXCERPT_BEFORE ? column - EXCERPT_BEFORE : 0;
  size_t end = MIN(column + EXCERPT_AFTER, length);

  GString *text = g_string_new(start > 0 ? "..." : "");
  append_printable(text, line + start, line + column);
  int caret = (int)g_utf8_strlen(text->str, -1);
  append_printable(text, line + column, line + end);
  g_string_append(text, end < length ? "..." : "");
  return (Excerpt){g_string_free(text, false), caret};
}
