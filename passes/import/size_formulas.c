// Translates expressions to the dialect's sizes. A formula is guessed from some values, and then
// checked on all of them.
#include "lib/ir/symbols.h"
#include "lib/ops/build.h"
#include "passes/import/size_expressions.h"

enum { MOST_DIVISOR = 1 << 10 };

// (slopes[0] * variable 0 + slopes[1] * variable 1 + ... + offset) / divisor, never negative.
typedef struct {
  int64_t slopes[MAX_SIZE_VARIABLES], offset, divisor;
} SizeFactor;

static SizeExpr factor_expr(SizeAlgebra *a, const SizeFactor *factor) {
  SizeExpr sum = expr_constant(a, factor->offset);
  for (int i = 0; i < a->variable_count; i++)
    if (factor->slopes[i])
      sum = expr_binary(a, EXPR_ADD, sum,
                        expr_with(a, EXPR_MUL, expr_variable(a, i), factor->slopes[i]));
  return expr_with(a, EXPR_DIV, sum, factor->divisor);
}

// x where one variable is n, and the others are largest.
static int64_t value_along(SizeAlgebra *a, SizeExpr x, int variable, int64_t n) {
  int64_t at[MAX_SIZE_VARIABLES];
  for (int i = 0; i < a->variable_count; i++)
    at[i] = i == variable ? n : a->variables[i].max;
  return expr_evaluate(x, at);
}

// The factor that depends on one variable. For b * (s // 2) * 8 and b up to 4, the values along s
// are 0, 32, 32, 64, ... Without their common divisor they gain 1 in every 2 steps, which is s / 2.
static bool guess_factor(SizeAlgebra *a, SizeExpr x, int variable, SizeFactor *factor) {
  int64_t first = a->variables[variable].min, last = a->variables[variable].max, common = 0;
  last = MIN(last, first + (x->nonlinear >> variable & 1 ? 4 * MOST_DIVISOR : 1));
  bool varies = false;
  for (int64_t n = first; n <= last; n++) {
    common = size_gcd(common, value_along(a, x, variable, n));
    varies |= value_along(a, x, variable, n) != value_along(a, x, variable, first);
  }
  for (int64_t divisor = 1; varies && common && divisor <= MOST_DIVISOR; divisor++) {
    int64_t slope =
        (value_along(a, x, variable, first + divisor) - value_along(a, x, variable, first)) /
        common;
    int64_t least = INT64_MIN, most = INT64_MAX; // offsets that fit
    for (int64_t n = first; n <= last && least <= most && ABS(slope) <= MAX_FORMULA_CONSTANT; n++) {
      int64_t offset = value_along(a, x, variable, n) / common * divisor - slope * n;
      least = MAX(least, offset);
      most = MIN(most, offset + divisor - 1);
    }
    if (least != INT64_MIN && least <= most) {
      *factor = (SizeFactor){.offset = least, .divisor = divisor};
      factor->slopes[variable] = slope;
      return true;
    }
  }
  return false;
}

// The variables that x does not merely multiply together, as bits: s and t in b * (s + t). In a
// product, x(low, low) * x(high, high) equals x(low, high) * x(high, low).
static uint64_t summed_variables(SizeAlgebra *a, SizeExpr x) {
  uint64_t summed = 0;
  for (int i = 0; i < a->variable_count; i++)
    for (int j = 0; j < i; j++) {
      uint64_t values[4];
      for (int corner = 0; corner < 4; corner++) {
        int64_t at[MAX_SIZE_VARIABLES];
        for (int k = 0; k < a->variable_count; k++)
          at[k] = (k == i && corner & 1) || (k == j && corner & 2) ? a->variables[k].min
                                                                   : a->variables[k].max;
        values[corner] = (uint64_t)expr_evaluate(x, at);
      }
      if (values[0] * values[3] != values[1] * values[2])
        summed |= UINT64_C(1) << i | UINT64_C(1) << j;
    }
  return summed;
}

// The factor that adds up the `summed` variables, as a concatenation does.
static void guess_sum(SizeAlgebra *a, SizeExpr x, uint64_t summed, SizeFactor *factor) {
  int64_t at[MAX_SIZE_VARIABLES];
  for (int i = 0; i < a->variable_count; i++)
    at[i] = summed >> i & 1 ? 0 : a->variables[i].max;
  *factor = (SizeFactor){.offset = expr_evaluate(x, at), .divisor = 1};
  int64_t common = size_constant(ABS(factor->offset));
  for (int i = 0; i < a->variable_count; i++) {
    if (!(summed >> i & 1))
      continue;
    at[i] = 1;
    factor->slopes[i] = expr_evaluate(x, at) - factor->offset;
    common = size_gcd(common, size_constant(ABS(factor->slopes[i])));
    at[i] = 0;
  }
  factor->offset /= MAX(common, 1);
  for (int i = 0; i < a->variable_count; i++)
    factor->slopes[i] /= MAX(common, 1);
}

// Whether x, whose greatest value is `max`, is a constant times the factors.
static bool is_multiple(SizeAlgebra *a, SizeExpr x, int64_t max, const SizeFactor *factors,
                        int count, int64_t *constant) {
  SizeExpr product = expr_constant(a, 1);
  for (int i = 0; i < count; i++)
    product = expr_binary(a, EXPR_MUL, product, factor_expr(a, &factors[i]));
  int64_t least, most;
  if (!expr_range(a, product, &least, &most) || most < 1)
    return false;
  *constant = max / most;
  return exprs_are_equal(a, x, expr_with(a, EXPR_MUL, product, *constant));
}

static int find_declared(SizeAlgebra *a, SizeExpr value) {
  for (int i = 0; i < a->program->symbols.count; i++)
    if (a->symbols[i] == value)
      return i;
  return -1;
}

// Both return the symbol, or -1 after reporting an error.
static int declare(SizeAlgebra *a, SizeExpr value, MlirLocation location, OpKind kind,
                   const Attr *attrs, int attr_count) {
  Builder b = {a->program, mlirModuleGetBody(a->program->module), NO_OP, location};
  for (b.before = mlirBlockGetFirstOperation(b.block); declares_size(b.before);)
    b.before = op_next(b.before);
  if (!declare_symbol(a->program, build_op(&b, kind, NO_VALUES, NULL, 0, attrs, attr_count)))
    return -1;
  a->symbols[a->program->symbols.count - 1] = value;
  return a->program->symbols.count - 1;
}

static int declare_variable(SizeAlgebra *a, int index, MlirLocation location) {
  const SizeVariable *variable = &a->variables[index];
  SizeExpr value = expr_variable(a, index);
  MlirContext context = a->program->context;
  return find_declared(a, value) >= 0
             ? find_declared(a, value)
             : declare(a, value, location, OP_SIZE,
                       ATTRS({"name", string_attr(context, variable->name)},
                             {"min", int_attr(context, variable->min)},
                             {"max", int_attr(context, variable->max)}));
}

// "(2*s-1)/3" is named 2_s_minus_1_over_3, with an underscore in front if it must have one.
static char *formula_name(const char *formula) {
  GString *name = g_string_new(formula);
  static const char *const words[][2] = {{"(", ""},       {")", ""},        {"*", "_"},
                                         {"+", "_plus_"}, {"-", "_minus_"}, {"/", "_over_"}};
  for (size_t i = 0; i < G_N_ELEMENTS(words); i++)
    g_string_replace(name, words[i][0], words[i][1], 0);
  if (g_ascii_isdigit(*name->str))
    g_string_prepend_c(name, '_');
  return g_string_free(name, false);
}

static int declare_formula(SizeAlgebra *a, SizeExpr value, const char *formula,
                           MlirLocation location) {
  g_autofree char *name = formula_name(formula);
  MlirContext context = a->program->context;
  return declare(
      a, value, location, OP_DERIVED_SIZE,
      ATTRS({"name", string_attr(context, name)}, {"formula", string_attr(context, formula)}));
}

static int declare_factor(SizeAlgebra *a, const SizeFactor *factor, MlirLocation location) {
  g_autoptr(GString) formula = g_string_new(NULL);
  for (int i = 0; i < a->variable_count; i++) {
    int64_t slope = factor->slopes[i];
    if (!slope)
      continue;
    if (declare_variable(a, i, location) < 0)
      return -1;
    g_string_append(formula, slope < 0 ? "-" : formula->len ? "+" : "");
    if (ABS(slope) != 1)
      g_string_append_printf(formula, "%" G_GINT64_FORMAT "*", ABS(slope));
    g_string_append(formula, a->variables[i].name);
  }
  SizeExpr value = factor_expr(a, factor);
  if (find_declared(a, value) >= 0)
    return find_declared(a, value);
  if (factor->offset)
    g_string_append_printf(formula, "%+" G_GINT64_FORMAT, factor->offset);
  if (factor->divisor > 1)
    g_string_append_printf(g_string_prepend_c(formula, '('), ")/%" G_GINT64_FORMAT,
                           factor->divisor);
  return declare_formula(a, value, formula->str, location);
}

// A padded image has a size such as 2 * (s // 2) + 1, which follows from its number of windows.
// Returns the symbol, or -1 after reporting an error.
static int declare_from_earlier(SizeAlgebra *a, SizeExpr x, int64_t min, int64_t max,
                                MlirLocation location) {
  const Symbols *symbols = &a->program->symbols;
  for (int i = 0; i < symbols->count; i++)
    if (exprs_are_equal(a, x, a->symbols[i]))
      return i;
  for (int i = 0; i < symbols->count; i++) {
    int64_t slope = (max - min) / MAX(symbols->max[i] - symbols->min[i], 1);
    int64_t offset = min - slope * symbols->min[i];
    SizeExpr value = expr_with(a, EXPR_ADD, expr_with(a, EXPR_MUL, a->symbols[i], slope), offset);
    if (!exprs_are_equal(a, x, value))
      continue;
    g_autofree char *formula = g_strdup_printf("%" G_GINT64_FORMAT "*%s%+" G_GINT64_FORMAT, slope,
                                               symbols->names[i], offset);
    return declare_formula(a, value, formula, location);
  }
  error_at(location, "a size must be a product such as b * (s + t - 1) * (u // 2), in which no "
                     "variable repeats. If it comes from a slice, bound the sizes so that the "
                     "slice always fits");
  return -1;
}

static bool translate(SizeAlgebra *a, SizeExpr x, MlirLocation location, Size *size) {
  int64_t min, max, constant;
  if (!expr_range(a, x, &min, &max))
    return error_at(location, "a size is too intricate to be checked within its bounds");
  if (min < 0 || max > MAX_ELEMENTS)
    return error_at(location,
                    "a size ranges from %" G_GINT64_FORMAT " to %" G_GINT64_FORMAT
                    ": narrow the bounds of the variable sizes",
                    min, max);
  if (min == max) {
    *size = max;
    return true;
  }
  g_autofree SizeFactor *factors = g_new(SizeFactor, a->variable_count + 1);
  int count = 0;
  uint64_t summed = summed_variables(a, x);
  for (int i = 0; i < a->variable_count; i++)
    count += (x->variables & ~summed) >> i & 1 && guess_factor(a, x, i, &factors[count]);
  if (summed)
    guess_sum(a, x, summed, &factors[count++]);
  if (!is_multiple(a, x, max, factors, count, &constant)) {
    int symbol = declare_from_earlier(a, x, min, max, location);
    *size = size_make(1, 1U << MAX(symbol, 0));
    return symbol >= 0;
  }
  *size = constant;
  for (int i = 0; i < count; i++) {
    int symbol = declare_factor(a, &factors[i], location);
    if (symbol < 0)
      return false;
    *size = size_multiply(*size, size_make(1, 1U << symbol));
  }
  return true;
}

bool expr_to_size(SizeAlgebra *a, SizeExpr x, MlirLocation location, Size *size) {
  const Size *known = g_hash_table_lookup(a->sizes, x);
  if (known)
    *size = *known;
  else if (!translate(a, x, location, size))
    return false;
  else
    g_hash_table_insert(a->sizes, (void *)x, g_memdup2(size, sizeof *size));
  return true;
}
