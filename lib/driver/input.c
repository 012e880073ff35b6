#include "lib/driver/input.h"

#include "lib/driver/diagnostics.h"
#include "lib/driver/files.h"
#include "lib/ir/bytecode.h"
#include "lib/ir/spelling.h"

typedef struct {
  char open[MAX_NESTING + 1]; // the brackets that are open, outermost first
  int depth;
  GHashTable *aliases; // the depth of each `#name` and `!name` defined so far
  int *defining;       // the entry of the alias whose definition this is, if any
} Nesting;

static const char *skip_string(const char *c) {
  for (c++; *c && *c != '"' && *c != '\n'; c++)
    c += c[0] == '\\' && c[1];
  return c + (*c == '"');
}

// Returns the depth that the alias adds where it stands.
static int visit_alias(Nesting *n, const char **cursor) {
  const char *start = *cursor, *end = start + 1;
  while (g_ascii_isalnum(*end) || (*end && strchr("_$.-", *end)))
    end++;
  *cursor = end;
  if (n->depth == 0 && end[strspn(end, " \t\n")] == '=') {
    n->defining = g_new0(int, 1);
    g_hash_table_insert(n->aliases, g_strndup(start, end - start), n->defining);
    return 0;
  }
  if (!n->defining)
    return 0;
  g_autofree char *name = g_strndup(start, end - start);
  const int *depth = g_hash_table_lookup(n->aliases, name);
  return depth ? *depth : 0;
}

// Moves past one token, and returns the depth that it reaches.
static int visit_token(Nesting *n, const char **cursor) {
  const char *c = (*cursor)++;
  switch (*c) {
  case '"':
    *cursor = skip_string(c);
    break;
  case '/':
    if (c[1] == '/')
      *cursor = strchrnul(c, '\n');
    break;
  case '-':
    *cursor += c[1] == '>';
    break;
  case '#':
  case '!':
    *cursor = c;
    return n->depth + visit_alias(n, cursor);
  case '%': // only ops have values, so any definition has ended
    n->defining = NULL;
    break;
  case '(':
  case '[':
  case '{':
  case '<':
    n->open[n->depth++] = *c;
    break;
  case '>': // may be a comparison
    n->depth -= n->depth > 0 && n->open[n->depth - 1] == '<';
    break;
  case ')':
  case ']':
  case '}':
    while (n->depth > 0 && n->open[n->depth - 1] == '<')
      n->depth--;
    n->depth -= n->depth > 0;
    break;
  }
  return n->depth;
}

// The first token that lies too deep, or NULL.
static const char *find_deep_nesting(const char *text) {
  g_autoptr(GHashTable) aliases = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
  Nesting nesting = {.aliases = aliases};
  int deepest = 0; // in the current definition
  for (const char *c = text; *(c += strcspn(c, "\"/-#!%([{<>)]}"));) {
    const char *token = c;
    const int *was_defining = nesting.defining;
    int depth = visit_token(&nesting, &c);
    if (depth > MAX_NESTING)
      return token;
    deepest = nesting.defining == was_defining ? MAX(deepest, depth) : 0;
    if (nesting.defining && nesting.depth == 0)
      *nesting.defining = deepest;
  }
  return NULL;
}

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

static Program *read_bytecode(MlirContext context, const GString *data, const char *name) {
  MlirModule module = module_read_bytecode(context, mlirStringRefCreate(data->str, data->len),
                                           ref(name), MAX_NESTING);
  return mlirModuleIsNull(module) ? NULL : program_adopt(module);
}

Program *parse_input(MlirContext context, const GString *text, const char *name) {
  bool bytecode = is_bytecode(text->str, text->len);
  const char *too_deep = bytecode ? NULL : find_deep_nesting(text->str);
  if (too_deep) {
    error_at(location_in(context, name, text->str, too_deep),
             "brackets nest deeper than the limit of %d", MAX_NESTING);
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
