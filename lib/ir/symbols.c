#include "lib/ir/symbols.h"

#include "lib/ir/shape.h"

// Every op's check visits the corners, so a formula may not have many.
enum { MAX_CORNERS = 1 << 16 };

// The `involved` symbols, and all that they are derived from.
static unsigned with_terms(const Symbols *symbols, unsigned involved) {
  for (int i = symbols->count - 1; i >= 0; i--)
    if (involved >> i & 1)
      involved |= formula_terms(&symbols->formulas[i]);
  return involved;
}

// A step of `root` by which each involved symbol changes by a fixed amount, or the root's whole
// range if that is shorter.
static int64_t period(const Symbols *symbols, unsigned involved, int root) {
  int64_t periods[MAX_SYMBOLS] = {0}, common = 1;
  int64_t range = symbols->max[root] - symbols->min[root] + 1;
  periods[root] = 1;
  for (int i = root + 1; i < symbols->count; i++) {
    if (!(involved >> i & 1))
      continue;
    const SizeFormula *formula = &symbols->formulas[i];
    for (int j = root; j < i; j++)
      if (formula->factors[j] && periods[j])
        periods[i] = MIN(range, periods[j] / size_gcd(periods[i], periods[j]) * MAX(periods[i], 1));
    if (!periods[i])
      continue;
    periods[i] = MIN(range, periods[i] * formula->divisor);
    common = MIN(range, common / size_gcd(common, periods[i]) * periods[i]);
  }
  return common;
}

static void derive(const Symbols *symbols, int64_t *values) {
  for (int i = 0; i < symbols->count; i++)
    if (symbols->formulas[i].divisor)
      values[i] = formula_evaluate(&symbols->formulas[i], values);
}

bool symbol_corner(const Program *program, unsigned involved, int64_t index, int64_t *values) {
  const Symbols *symbols = &program->symbols;
  involved = with_terms(symbols, involved);
  for (int i = 0; i < symbols->count; i++) {
    values[i] = symbols->min[i];
    if (symbols->formulas[i].divisor || !(involved >> i & 1))
      continue;
    int64_t count = period(symbols, involved, i), inward = index / 2 % count;
    values[i] = index % 2 ? symbols->max[i] - inward : symbols->min[i] + inward;
    index /= 2 * count;
  }
  derive(symbols, values);
  return index == 0;
}

bool stay_equally_apart(const Program *program, Size a, Size b) {
  unsigned first = size_symbols(a), second = size_symbols(b);
  if (a == b || !(first | second))
    return true;
  return __builtin_popcount(first) == 1 && __builtin_popcount(second) == 1 &&
         size_constant(a) == size_constant(b) &&
         program->symbols.root[__builtin_ctz(first)] ==
             program->symbols.root[__builtin_ctz(second)];
}

int64_t size_difference(const Program *program, Size a, Size b) {
  return size_max(program, a) - size_max(program, b);
}

// Adds one term, such as "- 2 * n", "+ n" or "- 5".
static bool add_term(const Program *program, Op op, const GMatchInfo *term, SizeFormula *formula) {
  g_autofree char *sign = g_match_info_fetch(term, 1), *number = g_match_info_fetch(term, 2);
  g_autofree char *name = g_match_info_fetch(term, 3);
  int64_t *sum = &formula->offset;
  if (name && *name) {
    int symbol = find_symbol(program, name);
    if (symbol < 0)
      return op_error(op, "names \"%s\", which is not declared before it", name);
    sum = &formula->factors[symbol];
  }
  int64_t value = number && *number ? MIN(g_ascii_strtoll(number, NULL, 10), INT32_MAX) : 1;
  *sum += sign && *sign == '-' ? -value : value;
  return ABS(*sum) <= MAX_FORMULA_CONSTANT || op_error(op, "has a constant above 2^27");
}

#define NAME "[A-Za-z_][A-Za-z0-9_]*"
#define TERM "(?:(?:[0-9]+\\*)?" NAME "|[0-9]+)"
#define SUM "-?" TERM "(?:[-+]" TERM ")*"

static bool parse_formula(const Program *program, Op op, SizeFormula *formula) {
  g_autoptr(GRegex) spaces = g_regex_new(" *([-+*/()]) *", 0, 0, NULL);
  g_autofree char *text =
      g_regex_replace(spaces, attr_string(op, "formula"), -1, 0, "\\1", 0, NULL);
  if (!g_regex_match_simple("^(?:" SUM "|(?:" TERM "|\\(" SUM "\\))/[1-9][0-9]{0,7})\\z", text, 0,
                            0))
    return op_error(op, "needs a sum such as \"2 * n + m - 1\", or a quotient such as "
                        "\"(n - 5) / 5\"");
  char *slash = strchr(text, '/');
  formula->divisor = slash ? g_ascii_strtoll(slash + 1, NULL, 10) : 1;
  g_autoptr(GRegex) terms = g_regex_new("(-?)(?=\\w)([0-9]*)\\*?(" NAME ")?", 0, 0, NULL);
  g_autoptr(GMatchInfo) term = NULL;
  g_regex_match_full(terms, text, slash ? slash - text : -1, 0, 0, &term, NULL);
  for (; g_match_info_matches(term); g_match_info_next(term, NULL))
    if (!add_term(program, op, term, formula))
      return false;
  return formula_terms(formula) || op_error(op, "depends on no size");
}

// The symbol is the program's last.
static bool find_bounds(Program *program, Op op, int symbol) {
  int64_t *min = &program->symbols.min[symbol], *max = &program->symbols.max[symbol];
  int64_t at[MAX_SYMBOLS];
  if (symbol_corner(program, 1U << symbol, MAX_CORNERS, at))
    return op_error(op,
                    "divides by too much to be checked: the divisors on the way to it may "
                    "multiply to at most %d",
                    MAX_CORNERS / 2);
  *min = INT64_MAX, *max = INT64_MIN;
  for (int64_t i = 0; symbol_corner(program, 1U << symbol, i, at); i++) {
    *min = MIN(*min, at[symbol]);
    *max = MAX(*max, at[symbol]);
  }
  return (*min >= 0 && *max >= 1 && *max <= INT32_MAX) ||
         op_error(op,
                  "ranges from %" G_GINT64_FORMAT " to %" G_GINT64_FORMAT
                  ", but must lie from 0 to 2^31 - 1, and reach 1",
                  *min, *max);
}

static bool read_bounds(Program *program, Op op, int symbol) {
  Symbols *symbols = &program->symbols;
  int64_t min = attr_int(op, "min", 0), max = attr_int(op, "max", 0);
  if (min < 0 || min > max || max < 1 || max > INT32_MAX)
    return op_error(op, "needs 0 <= from <= to, and 1 <= to < 2^31");
  symbols->min[symbol] = min;
  symbols->max[symbol] = max;
  symbols->typical[symbol] = min + (max - min + 3) / 4;
  const char *follows = attr_string(op, "follows");
  if (!follows)
    return true;
  int leader = find_symbol(program, follows);
  if (leader < 0)
    return op_error(op, "follows \"%s\", which is not declared before it", follows);
  if (symbols->max[leader] - symbols->min[leader] != max - min)
    return op_error(op, "must have a range as wide as that of \"%s\"", follows);
  symbols->formulas[symbol] = (SizeFormula){.offset = min - symbols->min[leader], .divisor = 1};
  symbols->formulas[symbol].factors[leader] = 1;
  return true;
}

// The earliest symbol from which this one stays at a fixed distance.
static int find_root(const Symbols *symbols, int symbol) {
  const SizeFormula *formula = &symbols->formulas[symbol];
  unsigned terms = formula_terms(formula);
  bool shifts =
      __builtin_popcount(terms) == 1 && formula->factors[__builtin_ctz(terms)] == formula->divisor;
  return shifts ? symbols->root[__builtin_ctz(terms)] : symbol;
}

bool declare_symbol(Program *program, Op op) {
  Symbols *symbols = &program->symbols;
  const char *name = attr_string(op, "name");
  if (!g_regex_match_simple("^" NAME "\\z", name, 0, 0))
    return op_error(op, "name \"%s\" is not an identifier", name);
  if (find_symbol(program, name) >= 0)
    return op_error(op, "\"%s\" is declared twice", name);
  if (symbols->count == MAX_SYMBOLS)
    return op_error(op, "is past the limit of %d variable sizes", MAX_SYMBOLS);
  int symbol = symbols->count;
  bool is_derived = op_kind(op) == OP_DERIVED_SIZE;
  if (is_derived ? !parse_formula(program, op, &symbols->formulas[symbol])
                 : !read_bounds(program, op, symbol))
    return false;
  symbols->names[symbols->count++] = name;
  symbols->root[symbol] = find_root(symbols, symbol);
  derive(symbols, symbols->typical);
  return !is_derived || find_bounds(program, op, symbol);
}
