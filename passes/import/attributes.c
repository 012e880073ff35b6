// Reads the attributes of unverified ops.
#include "passes/import/importer.h"

#include <inttypes.h>
#include <string.h>

// No size or offset is larger, so sums of a few of them cannot overflow.
static const int64_t largest = INT64_C(1) << SIZE_SYMBOL_SHIFT;

bool malformed(Op op, const char *name) {
  return op_error(op, "has a missing or malformed `%s`", name);
}

static bool append(Ints *values, int64_t value) {
  if (values->count == MAX_RANK || value >= largest || value <= -largest)
    return false;
  values->at[values->count++] = value;
  return true;
}

static bool is_narrow_signless(MlirType type) {
  return mlirTypeIsAInteger(type) && mlirIntegerTypeIsSignless(type) &&
         mlirIntegerTypeGetWidth(type) <= 64;
}

static bool is_dense_i64(MlirAttribute value) {
  DType type;
  return mlirAttributeIsADenseIntElements(value) &&
         dtype_from_mlir(mlirShapedTypeGetElementType(mlirAttributeGetType(value)), &type) &&
         type == SHARDC_I64;
}

bool read_int(Op op, const char *name, int64_t *value) {
  MlirAttribute found = attr(op, name);
  if (!found.ptr || !mlirAttributeIsAInteger(found) ||
      !is_narrow_signless(mlirAttributeGetType(found)))
    return malformed(op, name);
  *value = mlirIntegerAttrGetValueInt(found);
  return true;
}

bool read_ints(Op op, const char *name, Ints *values) {
  MlirAttribute found = attr(op, name);
  *values = (Ints){0};
  if (!found.ptr || !mlirAttributeIsADenseI64Array(found))
    return malformed(op, name);
  for (intptr_t i = 0; i < mlirDenseArrayGetNumElements(found); i++)
    if (!append(values, mlirDenseI64ArrayGetElement(found, i)))
      return malformed(op, name);
  return true;
}

bool read_per_dim(Op op, const char *name, int rank, int64_t min, bool optional, Ints *values) {
  if (optional && !attr(op, name).ptr) {
    for (values->count = 0; values->count < rank; values->count++)
      values->at[values->count] = min;
    return true;
  }
  if (!read_ints(op, name, values))
    return false;
  if (values->count != rank)
    return op_error(op, "has %d values in `%s` for %d dimensions", values->count, name, rank);
  for (int d = 0; d < rank; d++)
    if (values->at[d] < min)
      return op_error(op, "has a value below %" PRId64 " in `%s`", min, name);
  return true;
}

bool read_padding(Op op, int rank, Ints *low, Ints *high) {
  MlirAttribute found = attr(op, "padding");
  *low = *high = (Ints){0};
  if (found.ptr &&
      (!is_dense_i64(found) || mlirElementsAttrGetNumElements(found) != 2 * (int64_t)rank))
    return malformed(op, "padding");
  for (int i = 0; i < 2 * rank; i++)
    if (!append(i % 2 ? high : low, found.ptr ? mlirDenseElementsAttrGetInt64Value(found, i) : 0))
      return malformed(op, "padding");
  return true;
}

const char *opaque_text(MlirAttribute attribute) {
  return attribute.ptr && mlirAttributeIsAOpaque(attribute) ? mlirOpaqueAttrGetData(attribute).data
                                                            : NULL;
}

const char *enum_word(Op op, const char *name) {
  const char *text = opaque_text(attr(op, name));
  const char *space = text ? strrchr(text, ' ') : NULL;
  return space ? space + 1 : "";
}

const char *skip_space(const char *text) {
  return text + strspn(text, " \t\r\n");
}

bool accept_word(const char **text, const char *word) {
  const char *at = skip_space(*text);
  if (!g_str_has_prefix(at, word))
    return false;
  *text = skip_space(at + strlen(word));
  return true;
}

const char *find_unquoted(const char *text, char wanted) {
  for (bool is_quoted = false; *text && (is_quoted || *text != wanted); text++) {
    is_quoted ^= *text == '"';
    text += is_quoted && text[0] == '\\' && text[1];
  }
  return text;
}

// What follows "field =", or NULL.
static const char *find_field(const char *text, const char *field) {
  for (const char *at = text; (at = strstr(at, field)); at++) {
    const char *after = skip_space(at + strlen(field));
    if (*after == '=' && at > text && at[-1] != '_' && !g_ascii_isalnum(at[-1]))
      return skip_space(after + 1);
  }
  return NULL;
}

bool read_field(Op op, const char *name, const char *field, Ints *values) {
  const char *text = opaque_text(attr(op, name));
  *values = (Ints){0};
  if (!text)
    return malformed(op, name);
  if (!(text = find_field(text, field)))
    return true;
  bool list = *text == '[';
  text = skip_space(text + list);
  if (list && *text == ']')
    return true;
  for (;; text++) {
    char *end;
    int64_t value = g_ascii_strtoll(text, &end, 10);
    if (end == text || !append(values, value))
      return malformed(op, field);
    text = skip_space(end);
    if (!list || *text == ']')
      return true;
    if (*text != ',')
      return malformed(op, field);
  }
}

void import_precision(Op op, Op contraction) {
  MlirAttribute config = attr(op, "precision_config");
  const char *precision = "default";
  if (attr(op, "algorithm").ptr || (config.ptr && !mlirAttributeIsAArray(config)))
    return;
  for (intptr_t i = 0; config.ptr && i < mlirArrayAttrGetNumElements(config); i++) {
    const char *text = opaque_text(mlirArrayAttrGetElement(config, i));
    if (text && g_str_has_suffix(text, " HIGH"))
      precision = "high";
    else if (!text || !g_str_has_suffix(text, " DEFAULT"))
      return;
  }
  set_attr(contraction, "precision", string_attr(mlirOperationGetContext(op), precision));
}

bool claim_dims(Op op, const char *name, const Ints *dims, int rank, unsigned *mask) {
  for (int i = 0; i < dims->count; i++) {
    int64_t dim = dims->at[i];
    if (dim < 0 || dim >= rank)
      return op_error(op, "names dimension %" PRId64 " of %d in `%s`", dim, rank, name);
    if (*mask >> dim & 1)
      return op_error(op, "names dimension %" PRId64 " a second time in `%s`", dim, name);
    *mask |= 1U << dim;
  }
  return true;
}

bool read_dim(Op op, const char *name, int rank, int *dim) {
  Ints one = {1};
  unsigned mask = 0;
  if (!read_int(op, name, one.at) || !claim_dims(op, name, &one, rank, &mask))
    return false;
  *dim = (int)one.at[0];
  return true;
}

bool check_shape(Importer *im, Op op, const char *what, Shape got, Shape wanted) {
  Program *program = im->b->program;
  return (got.type == wanted.type && same_dims(&got, &wanted)) ||
         op_error(op, "has %s of %s, where %s is needed", what, shape_text(program, &got),
                  shape_text(program, &wanted));
}
