// Expressions are compared by their values, not by their form, since JAX spells `s // 2` with a
// dozen ops. An expression that is linear in a variable has its extremes at that variable's bounds,
// and any other variable is tried at every value. So the answers are exact.
#include "passes/import/size_expressions.h"

#include "lib/ir/symbols.h"
#include "lib/ops/build.h"

enum { MOST_NODES = 1 << 12, MOST_STEPS = 1 << 28, MOST_DIVISOR = 1 << 10 };

// Arithmetic wraps around, and a division by zero gives zero.
static int64_t apply(ExprKind kind, int64_t x, int64_t y) {
  switch (kind) {
  case EXPR_ADD:
    return (int64_t)((uint64_t)x + (uint64_t)y);
  case EXPR_SUB:
    return (int64_t)((uint64_t)x - (uint64_t)y);
  case EXPR_MUL:
    return (int64_t)((uint64_t)x * (uint64_t)y);
  case EXPR_DIV:
    return y == 0 || y == -1 ? apply(EXPR_MUL, x, y) : x / y;
  case EXPR_REM:
    return y == 0 || y == -1 ? 0 : x % y;
  case EXPR_MAX:
    return MAX(x, y);
  case EXPR_MIN:
    return MIN(x, y);
  default:
    return kind == EXPR_EQ ? x == y : x >= y;
  }
}

static SizeExpr intern(SizeAlgebra *a, SizeNode node) {
  return program_intern(a->program, &node, sizeof node);
}

SizeExpr expr_constant(SizeAlgebra *a, int64_t value) {
  return intern(a, (SizeNode){EXPR_CONSTANT, 1, .number = value});
}

SizeExpr expr_variable(SizeAlgebra *a, int index) {
  return intern(a, (SizeNode){EXPR_VARIABLE, 1, .number = index, UINT64_C(1) << index});
}

static bool is_number(SizeExpr x, int64_t number) {
  return x->kind == EXPR_CONSTANT && x->number == number;
}

SizeExpr expr_binary(SizeAlgebra *a, ExprKind kind, SizeExpr x, SizeExpr y) {
  if (!x || !y || x->nodes + y->nodes >= MOST_NODES)
    return NULL;
  if (x->kind == EXPR_CONSTANT && y->kind == EXPR_CONSTANT)
    return expr_constant(a, apply(kind, x->number, y->number));
  if (kind <= EXPR_DIV && is_number(y, kind >= EXPR_MUL))
    return x;
  if ((kind == EXPR_ADD || kind == EXPR_MUL) && is_number(x, kind == EXPR_MUL))
    return y;
  if (x == y && (kind == EXPR_SUB || kind == EXPR_EQ))
    return expr_constant(a, kind == EXPR_EQ);
  uint64_t variables = x->variables | y->variables, nonlinear = x->nonlinear | y->nonlinear;
  nonlinear |= kind == EXPR_MUL ? x->variables & y->variables : kind > EXPR_MUL ? variables : 0;
  return intern(a, (SizeNode){kind, 1 + x->nodes + y->nodes, x, y, 0, variables, nonlinear});
}

SizeExpr expr_with(SizeAlgebra *a, ExprKind kind, SizeExpr x, int64_t y) {
  return expr_binary(a, kind, x, expr_constant(a, y));
}

SizeExpr expr_of_size(SizeAlgebra *a, Size size) {
  SizeExpr product = expr_constant(a, size_constant(size));
  for (int i = 0; i < MAX_SYMBOLS; i++)
    if (size_symbols(size) >> i & 1)
      product = expr_binary(a, EXPR_MUL, product, a->symbols[i]);
  return product;
}

int64_t expr_evaluate(SizeExpr x, const int64_t *variables) {
  if (!x->x)
    return x->kind == EXPR_CONSTANT ? x->number : variables[x->number];
  return apply(x->kind, expr_evaluate(x->x, variables), expr_evaluate(x->y, variables));
}

// Moves on to the next values of the variables at which x could have an extreme.
static bool advance(SizeAlgebra *a, SizeExpr x, int64_t *at) {
  for (uint64_t rest = x->variables; rest; rest &= rest - 1) {
    int i = __builtin_ctzll(rest);
    if (at[i] < a->variables[i].max) {
      at[i] = x->nonlinear >> i & 1 ? at[i] + 1 : a->variables[i].max;
      return true;
    }
    at[i] = a->variables[i].min;
  }
  return false;
}

bool expr_range(SizeAlgebra *a, SizeExpr x, int64_t *min, int64_t *max) {
  if (!x)
    return false;
  // A comparison of linear expressions holds throughout if their difference says so.
  if (x->kind == EXPR_GE && expr_is_at_least(a, expr_binary(a, EXPR_SUB, x->x, x->y), 0))
    return (*min = *max = 1);
  int64_t at[MAX_SIZE_VARIABLES];
  double steps = x->nodes;
  for (int i = 0; i < a->variable_count; i++) {
    at[i] = a->variables[i].min;
    if (x->variables >> i & 1)
      steps *= x->nonlinear >> i & 1 ? (double)(a->variables[i].max - at[i] + 1) : 2;
  }
  if (steps > MOST_STEPS)
    return false;
  *min = INT64_MAX, *max = INT64_MIN;
  do {
    int64_t value = expr_evaluate(x, at);
    *min = MIN(*min, value);
    *max = MAX(*max, value);
  } while (advance(a, x, at));
  return true;
}

bool expr_is_fixed(SizeAlgebra *a, SizeExpr x, int64_t *value) {
  int64_t max;
  return expr_range(a, x, value, &max) && *value == max;
}

bool expr_is_at_least(SizeAlgebra *a, SizeExpr x, int64_t least) {
  int64_t min, max;
  return expr_range(a, x, &min, &max) && min >= least;
}

bool exprs_are_equal(SizeAlgebra *a, SizeExpr x, SizeExpr y) {
  int64_t difference;
  return expr_is_fixed(a, expr_binary(a, EXPR_SUB, x, y), &difference) && difference == 0;
}

// ---- Translation. A formula is guessed from some values, and then checked on all of them.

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
    for (int64_t n = first; n <= last && least <= most && ABS(slope) <= MOST_STEPS; n++) {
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

// A sum of several variables, as a concatenation has.
static void guess_sum(SizeAlgebra *a, SizeExpr x, SizeFactor *factor) {
  int64_t at[MAX_SIZE_VARIABLES] = {0}, common;
  *factor = (SizeFactor){.offset = expr_evaluate(x, at), .divisor = 1};
  common = size_constant(ABS(factor->offset));
  for (int i = 0; i < a->variable_count; i++) {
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
  g_autofree char *name = formula_name(formula->str);
  MlirContext context = a->program->context;
  return declare(
      a, value, location, OP_DERIVED_SIZE,
      ATTRS({"name", string_attr(context, name)}, {"formula", string_attr(context, formula->str)}));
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
  g_autofree SizeFactor *factors = g_new(SizeFactor, a->variable_count + 1);
  int count = 0;
  for (int i = 0; i < a->variable_count && min < max; i++)
    count += x->variables >> i & 1 && guess_factor(a, x, i, &factors[count]);
  if (!is_multiple(a, x, max, factors, count, &constant)) {
    guess_sum(a, x, factors);
    if (!is_multiple(a, x, max, factors, count = 1, &constant))
      return error_at(location, "a size must be a sum of variable sizes, or a product such as "
                                "b * (s - 1) * (t // 2) in which none repeats");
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
