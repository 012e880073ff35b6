#include "tools/compiler/driver/nesting.h"

#include <glib.h>
#include <string.h>

typedef struct {
  char open[MAX_NESTING + 1]; // the brackets that are open, outermost first
  int depth;
  GHashTable *aliases; // the depth of each `#name` and `!name` defined so far
  int *defining;       // the entry of the alias whose definition this is, if any
} Brackets;

static const char *skip_string(const char *c) {
  for (c++; *c && *c != '"' && *c != '\n'; c++)
    c += c[0] == '\\' && c[1];
  return c + (*c == '"');
}

// Returns the depth that the alias adds where it stands.
static int visit_alias(Brackets *n, const char **cursor) {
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
static int visit_token(Brackets *n, const char **cursor) {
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

static bool starts_affine_attribute(const char *c) {
  if (!g_str_has_prefix(c, "affine_map") && !g_str_has_prefix(c, "affine_set"))
    return false;
  c += strlen("affine_map");
  while (*(c += strspn(c, " \t\n")) == '/' && c[1] == '/')
    c = strchrnul(c, '\n');
  return *c == '<';
}

Hazard find_hazard(const char *text) {
  g_autoptr(GHashTable) aliases = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
  Brackets nesting = {.aliases = aliases};
  int deepest = 0; // in the current definition
  for (const char *c = text; *(c += strcspn(c, "\"/-#!%([{<>)]}a"));) {
    const char *token = c;
    if (starts_affine_attribute(token))
      return (Hazard){token, .is_affine = true};
    const int *was_defining = nesting.defining;
    int depth = visit_token(&nesting, &c);
    if (depth > MAX_NESTING)
      return (Hazard){token};
    deepest = nesting.defining == was_defining ? MAX(deepest, depth) : 0;
    if (nesting.defining && nesting.depth == 0)
      *nesting.defining = deepest;
  }
  return (Hazard){0};
}

bool report_hazard(MlirLocation location, Hazard hazard) {
  return hazard.is_affine
             ? error_at(location, "affine maps and sets are not supported")
             : error_at(location, "brackets nest deeper than the limit of %d", MAX_NESTING);
}
