// Converts the text of Shardy's shardings to spmd's, which the verifier then checks.
#include "lib/ir/dialect.h"
#include "passes/import/importer.h"

// [{}, {}] or [{?}, {?}]
static void append_blank_dims(GString *text, MlirType type, const char *dim) {
  g_string_append_c(text, '[');
  for (int d = 0; mlirTypeIsARankedTensor(type) && d < mlirShapedTypeGetRank(type); d++)
    g_string_append_printf(text, "%s%s", d ? ", " : "", dim);
  g_string_append_c(text, ']');
}

// The sharding of the carrier of a `type` tensor. It keeps pairs together.
static MlirAttribute carrier_sharding(Importer *im, GString *text, MlirType type) {
  if (carrying_of(type) == CARRIED_AS_EMPTY)
    return NO_ATTR;
  if (carrying_of(type) == CARRIED_AS_PAIR)
    g_string_insert(text, find_unquoted(text->str, ']') - text->str,
                    mlirShapedTypeGetRank(type) ? ", {}" : "{}");
  return sharding_attr_get(im->b->program->context, text->str);
}

// Reads the `=` or `=max` after `unreduced`.
static bool read_reduction(const char **text, MlirType type, MlirLocation location, GString *ours) {
  accept_word(text, "=");
  const char *name = accept_word(text, "max") ? "max" : accept_word(text, "min") ? "min" : "sum";
  accept_word(text, "sum");
  bool is_sum = g_str_equal(name, "sum");
  Carrying carrying = carrying_of(type);
  if (carrying == CARRIED_AS_BITS || (carrying == CARRIED_AS_PAIR && !is_sum))
    return error_at(location, "a %s cannot be unreduced in this element type", name);
  MlirType element = mlirTypeIsAShaped(type) ? mlirShapedTypeGetElementType(type) : type;
  bool is_boolean = mlirTypeIsAInteger(element) && mlirIntegerTypeGetWidth(element) == 1;
  g_string_append(ours, is_sum && is_boolean ? "max" : name); // StableHLO adds booleans by `or`.
  return true;
}

// Reads `<@mesh, [{"x", ?}p1, {}], replicated={"y"}, unreduced=max{"z"}>`.
static bool read_sharding(Importer *im, const char **text, MlirType type, MlirLocation location,
                          MlirAttribute *sharding) {
  ShardyMesh mesh;
  accept_word(text, "#sdy.sharding");
  if (!accept_word(text, "<"))
    return error_at(location, "expected a Shardy sharding such as <@mesh, [{\"x\"}, {}]>");
  if (!read_mesh(im, text, location, &mesh))
    return false;
  accept_word(text, ",");
  g_autoptr(GString) ours = g_string_new("");
  const char *at = *text;
  // A maximal sharding, which puts a tensor on one device, lists no dimensions. Every rank gets it.
  if (!mesh_has_axes(mesh) && accept_word(&at, "[]"))
    append_blank_dims(ours, type, "{}");
  while (*at && *at != '>') {
    if (*at == '{') {
      const char *end = find_unquoted(at, '}');
      g_autofree char *list = g_strndup(at, end - at + 1);
      if (!view_axes(im, mesh, list, location, ours))
        return false;
      at = end + (*end != 0);
    } else if (*at == 'p' && g_ascii_isdigit(at[1])) {
      at += 1 + strspn(at + 1, G_CSET_DIGITS); // skips a priority, since we obey all annotations
    } else if (*at == 'u' && accept_word(&at, "unreduced")) {
      if (!read_reduction(&at, type, location, ours))
        return false;
    } else if (!accept_word(&at, "=")) {
      g_string_append_c(ours, *at++);
    }
  }
  *text = at + (*at != 0);
  *sharding = carrier_sharding(im, ours, type);
  return true;
}

bool import_sharding(Importer *im, MlirAttribute shardy, MlirType type, MlirLocation location,
                     MlirAttribute *sharding) {
  *sharding = shardy;
  if (!shardy.ptr)
    return true;
  const char *text = opaque_text(shardy);
  if (!text || !accept_word(&text, "sharding"))
    return error_at(location, "expected a #sdy.sharding");
  return read_sharding(im, &text, type, location, sharding);
}

static Value value_on(Op op, Side side, int index) {
  return side == SIDE_ARGUMENT ? operand(op, index) : result(op, index);
}

static int count_on(Op op, Side side) {
  return side == SIDE_ARGUMENT ? operand_count(op) : result_count(op);
}

bool import_shardings(Importer *im, Op op, const char *name, Side side, MlirAttribute *shardings) {
  const char *text = opaque_text(attr(op, name));
  if (!text || !accept_word(&text, "sharding_per_value") || !accept_word(&text, "<") ||
      !accept_word(&text, "["))
    return op_error(op, "needs a #sdy.sharding_per_value as its `%s`", name);
  for (int i = 0; i < count_on(op, side); i++) {
    if (!read_sharding(im, &text, type_of(value_on(op, side, i)), im->b->location, &shardings[i]))
      return false;
    accept_word(&text, ",");
  }
  return true;
}

MlirAttribute open_sharding(Importer *im, MlirType type) {
  if (carrying_of(type) != CARRIED_AS_PAIR)
    return NO_ATTR;
  g_autoptr(GString) text = g_string_new("");
  append_blank_dims(text, type, "{?}");
  return carrier_sharding(im, text, type);
}

static Value constrained(Importer *im, MlirAttribute sharding, Value source, Value value) {
  return im->lifted || !sharding.ptr ? value
                                     : build_constraint(im->b, expand(im, value, source), sharding);
}

bool constrain(Importer *im, MlirAttribute shardy, Value source, Value *value) {
  MlirAttribute sharding;
  if (!import_sharding(im, shardy, type_of(source), im->b->location, &sharding))
    return false;
  *value = constrained(im, sharding, source, *value);
  return true;
}

bool constrain_each(Importer *im, Op op, const char *name, Side side, Value *values) {
  if (!attr(op, name).ptr)
    return true;
  g_autofree MlirAttribute *shardings = g_new0(MlirAttribute, count_on(op, side) + 1);
  if (!import_shardings(im, op, name, side, shardings))
    return false;
  for (int i = 0; i < count_on(op, side); i++)
    values[i] = constrained(im, shardings[i], value_on(op, side, i), values[i]);
  return true;
}

bool constrain_results(Importer *im, Op op, Value *results) {
  return mlirOperationGetNumDiscardableAttributes(op) == 0 ||
         constrain_each(im, op, "sdy.sharding", SIDE_RESULT, results);
}
