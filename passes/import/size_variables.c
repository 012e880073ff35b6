// The variable sizes of the entry functions' arguments, and their bounds. There are three sources:
//
// - `shardc.shape = "b, 2*s + 1, 8"` on an argument, with `shardc.bounds = {b = array<i64: 1, 64>}`
// - `tensor<?x8xf32, #stablehlo.bounds<64, ?>>`
// - the assertions with which jax.export starts a function
#include "passes/import/size_inference.h"

enum { DEFAULT_BOUND = 1024 }; // of a `?` that nothing bounds

static int find_variable(const SizeAlgebra *a, const char *name) {
  for (int i = 0; i < a->variable_count; i++)
    if (g_str_equal(a->variables[i].name, name))
      return i;
  return -1;
}

static bool add_variable(SizeAlgebra *a, SizeVariable variable, MlirLocation location) {
  if (a->variable_count == MAX_SIZE_VARIABLES)
    return error_at(location, "there are more than %d variable dimensions", MAX_SIZE_VARIABLES);
  if (variable.min < 0 || variable.min > variable.max || variable.max > UNBOUNDED)
    return error_at(location, "the bounds of size '%s' must be in order, from 0 to 2^31 - 1",
                    variable.name);
  variable.name = program_intern_text(a->program, variable.name);
  a->variables[a->variable_count++] = variable;
  return true;
}

bool read_size_bounds(SizeInference *sizes) {
  Op module = module_op(sizes->algebra.program);
  MlirAttribute all = attr(module, "shardc.bounds");
  if (all.ptr && !mlirAttributeIsADictionary(all))
    return malformed(module, "shardc.bounds");
  for (intptr_t i = 0; all.ptr && i < mlirDictionaryAttrGetNumElements(all); i++) {
    MlirNamedAttribute entry = mlirDictionaryAttrGetElement(all, i);
    if (!mlirAttributeIsADenseI64Array(entry.attribute) ||
        mlirDenseArrayGetNumElements(entry.attribute) != 2)
      return malformed(module, "shardc.bounds");
    SizeVariable variable = {mlirIdentifierStr(entry.name).data,
                             mlirDenseI64ArrayGetElement(entry.attribute, 0),
                             mlirDenseI64ArrayGetElement(entry.attribute, 1)};
    if (!add_variable(&sizes->algebra, variable, op_location(module)))
      return false;
  }
  return true;
}

// With what the variables have turned out to equal in their place.
static SizeExpr substituted(SizeAlgebra *a, SizeExpr x) {
  if (x && x->kind == EXPR_VARIABLE && a->variables[x->number].value)
    return substituted(a, a->variables[x->number].value);
  return x && x->x ? expr_binary(a, x->kind, substituted(a, x->x), substituted(a, x->y)) : x;
}

SizeExpr named_variable(SizeInference *sizes, const char *name) {
  SizeAlgebra *a = &sizes->algebra;
  int index = name ? find_variable(a, name) : -1;
  return index < 0 ? NULL : substituted(a, expr_variable(a, index));
}

static SizeExpr parse_factor(SizeInference *sizes, const char **text) {
  *text = skip_space(*text);
  g_autofree char *word = g_strndup(*text, strspn(*text, G_CSET_a_2_z G_CSET_A_2_Z "_0123456789"));
  *text += strlen(word);
  gint64 number;
  return g_ascii_string_to_signed(word, 10, 0, MAX_ELEMENTS, &number, NULL)
             ? expr_constant(&sizes->algebra, number)
             : named_variable(sizes, word);
}

// A sum of products, as JAX prints it.
static SizeExpr parse_size(SizeInference *sizes, const char **text) {
  SizeAlgebra *a = &sizes->algebra;
  SizeExpr sum = expr_constant(a, 0);
  for (bool is_first = true;; is_first = false) {
    ExprKind sign = accept_word(text, "-") ? EXPR_SUB : EXPR_ADD;
    if (sign == EXPR_ADD && !is_first && !accept_word(text, "+"))
      return sum;
    SizeExpr product = parse_factor(sizes, text);
    while (accept_word(text, "*"))
      product = expr_binary(a, EXPR_MUL, product, parse_factor(sizes, text));
    sum = expr_binary(a, sign, sum, product);
  }
}

static bool parse_shape(SizeInference *sizes, const char *text, SizeFacts *facts) {
  for (int d = 0; d < facts->rank; d++) {
    SizeExpr size = parse_size(sizes, &text);
    if (!size || (facts->dims[d] && facts->dims[d] != size) ||
        !(d + 1 < facts->rank ? accept_word(&text, ",") : !*skip_space(text)))
      return false;
    facts->dims[d] = size;
  }
  return true;
}

static int64_t encoded_bound(MlirType type, int dim) {
  const char *text = opaque_text(mlirRankedTensorTypeGetEncoding(type));
  if (!text || !accept_word(&text, "bounds") || !accept_word(&text, "<"))
    return UNBOUNDED;
  for (int d = 0; d < dim && strchr(text, ','); d++)
    text = skip_space(strchr(text, ',') + 1);
  return g_ascii_isdigit(*text) ? g_ascii_strtoll(text, NULL, 10) : UNBOUNDED;
}

bool read_argument_sizes(SizeInference *sizes, Op function, int index, SizeFacts *facts) {
  Value argument = port_value(function, SIDE_ARGUMENT, index);
  MlirLocation location = mlirValueGetLocation(argument);
  const char *shape = string_value(port_attr(function, SIDE_ARGUMENT, index, "shardc.shape"));
  if (shape)
    return parse_shape(sizes, shape, facts) ||
           error_at(location,
                    "the shape (%s) must have each size of its type, as a sum of products of "
                    "numbers and bounded sizes",
                    shape);
  for (int d = 0; d < facts->rank; d++) {
    if (facts->dims[d])
      continue;
    g_autofree char *name = g_strdup_printf("%s_arg%d_dim%d", function_name(function), index, d);
    g_strcanon(name, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS, '_');
    SizeVariable variable = {name, 1, encoded_bound(type_of(argument), d), true};
    if (!named_variable(sizes, name) && !add_variable(&sizes->algebra, variable, location))
      return false;
    facts->dims[d] = named_variable(sizes, name);
  }
  return true;
}

static bool define(SizeInference *sizes, SizeExpr x, SizeExpr value) {
  SizeVariable *variables = sizes->algebra.variables;
  if (x->kind != EXPR_VARIABLE || !variables[x->number].is_anonymous ||
      value->variables & x->variables)
    return false;
  if (value->kind == EXPR_VARIABLE) {
    SizeVariable *kept = &variables[value->number];
    kept->min = MAX(kept->min, variables[x->number].min);
    kept->max = MIN(kept->max, variables[x->number].max);
  }
  variables[x->number].value = value;
  return sizes->is_outdated = true;
}

void equate(SizeInference *sizes, SizeExpr x, SizeExpr y) {
  if (!x || !y || x == y || sizes->is_outdated)
    return;
  bool is_later = x->variables > y->variables; // The earlier variable stays.
  if (!define(sizes, is_later ? x : y, is_later ? y : x))
    define(sizes, is_later ? y : x, is_later ? x : y);
}

void assume(SizeInference *sizes, SizeExpr condition) {
  if (condition && condition->kind == EXPR_EQ)
    equate(sizes, condition->x, condition->y);
  if (!condition || condition->kind != EXPR_GE)
    return;
  SizeExpr margin = expr_binary(&sizes->algebra, EXPR_SUB, condition->x, condition->y);
  if (!margin || margin->nonlinear || __builtin_popcountll(margin->variables) != 1)
    return;
  int index = __builtin_ctzll(margin->variables);
  SizeVariable *variable = &sizes->algebra.variables[index];
  int64_t at[MAX_SIZE_VARIABLES] = {0}, offset = expr_evaluate(margin, at);
  at[index] = 1;
  int64_t slope = expr_evaluate(margin, at) - offset;
  SizeVariable before = *variable;
  if (slope > 0)
    variable->min = MAX(variable->min, divide_up(MAX(-offset, 0), slope));
  else if (slope < 0)
    variable->max = MIN(variable->max, offset < 0 ? -1 : offset / -slope);
  sizes->is_outdated |= variable->min != before.min || variable->max != before.max;
}

void bound_bare_sizes(SizeInference *sizes) {
  SizeAlgebra *a = &sizes->algebra;
  // Whoever exports from JAX can state the bound that they mean.
  if (attr(module_op(a->program), "jax.uses_shape_polymorphism").ptr)
    return;
  for (int i = 0; i < a->variable_count; i++)
    if (a->variables[i].max == UNBOUNDED && a->variables[i].min <= DEFAULT_BOUND) {
      a->variables[i].max = DEFAULT_BOUND;
      sizes->is_outdated = true;
    }
}

bool check_sizes_are_bounded(SizeInference *sizes, Op function) {
  for (int i = 0; i < port_count(function, SIDE_ARGUMENT); i++) {
    Value argument = port_value(function, SIDE_ARGUMENT, i);
    SizeFacts facts = facts_of(sizes, argument);
    for (int d = 0; d < facts.rank; d++)
      for (uint64_t rest = facts.dims[d]->variables; rest; rest &= rest - 1) {
        const SizeVariable *variable = &sizes->algebra.variables[__builtin_ctzll(rest)];
        if (variable->min > variable->max)
          return error_at(mlirValueGetLocation(argument),
                          "dimension %d of argument %d has bounds that no size meets", d, i);
        if (variable->max == UNBOUNDED)
          return error_at(mlirValueGetLocation(argument),
                          "dimension %d of argument %d has no upper bound: give its type a "
                          "#stablehlo.bounds, or in JAX its size a constraint such as \"b <= 64\"",
                          d, i);
      }
  }
  return true;
}
