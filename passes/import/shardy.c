// Converts the text of Shardy's meshes and shardings to spmd's, which the verifier then checks.
#include "lib/ir/dialect.h"
#include "lib/ops/build.h"
#include "passes/import/importer.h"

#include <string.h>

// Steps over `word` and the space around it, if it comes next.
static bool accept(const char **text, const char *word) {
  const char *at = skip_space(*text);
  if (!g_str_has_prefix(at, word))
    return false;
  *text = skip_space(at + strlen(word));
  return true;
}

// Steps over one character, or a whole quoted string.
static const char *step(const char *text) {
  if (*text++ != '"')
    return text;
  while (*text && *text != '"')
    text += text[0] == '\\' && text[1] ? 2 : 1;
  return text + (*text != 0);
}

// The first `end` outside strings, or the end of the text.
static const char *find(const char *text, char end) {
  while (*text && *text != end)
    text = step(text);
  return text;
}

// Reads `mesh<["x"=2], device_ids=[1, 0]>`. Ranks are not devices, so their order is dropped.
static bool read_mesh(Importer *im, const char **text, MlirLocation location) {
  if (!accept(text, "mesh") || !accept(text, "<") || !accept(text, "["))
    return error_at(location, "expected a Shardy mesh such as mesh<[\"x\"=2]>");
  const char *end = find(*text, ']');
  if (end > *text) {
    g_autofree char *axes = g_strdup_printf("[%.*s]", (int)(end - *text), *text);
    if (im->mesh && strcmp(im->mesh, axes) != 0)
      return error_at(location, "a module has one mesh, but this one has %s and %s", im->mesh,
                      axes);
    im->mesh = program_intern_text(im->b->program, axes);
    im->mesh_location = location;
  }
  *text = find(end, '>');
  return accept(text, ">") || error_at(location, "a Shardy mesh lacks its closing bracket");
}

bool import_meshes(Importer *im) {
  FOR_EACH_OP(op, mlirModuleGetBody(im->b->program->module)) {
    if (op_kind(op) == OP_FUNC)
      continue;
    const char *text = opaque_text(attr(op, "mesh"));
    const char *name = attr_string(op, "sym_name");
    if (!text || !name)
      return op_error(op, "needs a `mesh` and a `sym_name`");
    if (!read_mesh(im, &text, op_location(op)))
      return false;
    g_hash_table_add(im->meshes, (void *)name);
  }
  return true;
}

static bool read_mesh_reference(Importer *im, const char **text, MlirLocation location) {
  if (!accept(text, "@"))
    return read_mesh(im, text, location);
  const char *end = find(*text, ',');
  g_autofree char *name = g_strndup(*text, end - *text);
  *text = end;
  return g_hash_table_contains(im->meshes, g_strstrip(g_strdelimit(name, "\"", ' '))) ||
         error_at(location, "a sharding names the mesh @%s, which the module lacks", name);
}

// Reads `<@mesh, [{"x", ?}p1, {}], replicated={"y"}, unreduced={"z"}>`.
static bool read_sharding(Importer *im, const char **text, MlirLocation location,
                          MlirAttribute *sharding) {
  if (!accept(text, "<"))
    return error_at(location, "expected a Shardy sharding such as <@mesh, [{\"x\"}, {}]>");
  if (!read_mesh_reference(im, text, location))
    return false;
  accept(text, ",");
  g_autoptr(GString) ours = g_string_new("");
  const char *at = *text;
  while (*at && *at != '>') {
    if (*at == 'p' && g_ascii_isdigit(at[1])) {
      at += 1 + strspn(at + 1, "0123456789"); // skips a priority, since we obey all annotations
    } else if (*at == 'u' && accept(&at, "unreduced")) {
      g_string_append(ours, "sum");
    } else if (!accept(&at, "=")) {
      const char *next = step(at);
      g_string_append_len(ours, at, next - at);
      at = next;
    }
  }
  *text = at + (*at != 0);
  *sharding = sharding_attr_get(im->b->program->context, ours->str);
  return true;
}

bool import_sharding(Importer *im, MlirAttribute shardy, MlirLocation location,
                     MlirAttribute *sharding) {
  *sharding = shardy;
  if (!shardy.ptr)
    return true;
  const char *text = opaque_text(shardy);
  if (!text || !accept(&text, "sharding"))
    return error_at(location, "expected a #sdy.sharding");
  return read_sharding(im, &text, location, sharding);
}

MlirAttribute carrier_sharding(Importer *im, MlirAttribute sharding, MlirType type) {
  if (carrying_of(type) != CARRIED_AS_PAIR)
    return sharding;
  const char *given = sharding_attr_text(sharding), *end = given ? find(given, ']') : "]";
  g_autoptr(GString) text = given ? g_string_new_len(given, end - given) : g_string_new("[");
  int rank = (int)mlirShapedTypeGetRank(type);
  for (int dim = 0; !given && dim < rank; dim++)
    g_string_append(text, dim ? ", {?}" : "{?}");
  g_string_append_printf(text, "%s{}%s", rank ? ", " : "", end);
  return sharding_attr_get(im->b->program->context, text->str);
}

static Value constrained(Importer *im, MlirAttribute sharding, Value source, Value value) {
  sharding = carrier_sharding(im, sharding, type_of(source));
  return im->lifted ? value : build_constraint(im->b, expand(im, value, source), sharding);
}

bool constrain(Importer *im, MlirAttribute shardy, Value source, Value *value) {
  MlirAttribute sharding;
  if (!import_sharding(im, shardy, im->b->location, &sharding))
    return false;
  if (sharding.ptr)
    *value = constrained(im, sharding, source, *value);
  return true;
}

bool constrain_results(Importer *im, Op op, Value *results) {
  if (mlirOperationGetNumDiscardableAttributes(op) == 0 || !attr(op, "sdy.sharding").ptr)
    return true;
  const char *text = opaque_text(attr(op, "sdy.sharding"));
  if (!text || !accept(&text, "sharding_per_value") || !accept(&text, "<") || !accept(&text, "["))
    return op_error(op, "needs a #sdy.sharding_per_value as its `sdy.sharding`");
  for (int i = 0; i < result_count(op); i++) {
    MlirAttribute sharding;
    if (!read_sharding(im, &text, im->b->location, &sharding))
      return false;
    accept(&text, ",");
    results[i] = constrained(im, sharding, result(op, i), results[i]);
  }
  return true;
}
