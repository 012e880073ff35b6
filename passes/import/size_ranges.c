// Expressions are compared by their values, not by their form, since JAX spells `s // 2` with a
// dozen ops. An expression that is linear in a variable has its extremes at that variable's bounds,
// and a periodic one near them. Any other variable is tried at every value. So the answers are
// exact.
#include "passes/import/size_expressions.h"

#include <math.h>

enum { MOST_STEPS = 1 << 28, MOST_PERIOD = 1 << 14, MOST_DRIFT = 1 << 30 };
static const double MOST_EXACT = 0x1p52; // Up to here, doubles add and divide integers exactly.

// Numbers that an expression's values lie between. In doubles, which do not wrap around.
typedef struct {
  double low, high;
} SizeInterval;

static SizeInterval spanning(double a, double b, double c, double d) {
  return (SizeInterval){MIN(MIN(a, b), MIN(c, d)), MAX(MAX(a, b), MAX(c, d))};
}

static bool may_wrap(SizeInterval x) {
  return MAX(-x.low, x.high) > MOST_EXACT;
}

// Interval arithmetic. It is quick, but gives too wide a range where a variable appears twice.
static SizeInterval enclosure(SizeAlgebra *a, SizeExpr e) {
  if (e->kind == EXPR_CONSTANT)
    return (SizeInterval){(double)e->number, (double)e->number};
  if (e->kind == EXPR_VARIABLE)
    return (SizeInterval){(double)a->variables[e->number].min, (double)a->variables[e->number].max};
  SizeInterval x = enclosure(a, e->x), y = enclosure(a, e->y);
  if (may_wrap(x) || may_wrap(y))
    return e->kind >= EXPR_EQ ? (SizeInterval){0, 1} : (SizeInterval){-INFINITY, INFINITY};
  double size = MAX(MAX(-x.low, x.high), 1);
  switch (e->kind) {
  case EXPR_ADD:
    return (SizeInterval){x.low + y.low, x.high + y.high};
  case EXPR_SUB:
    return (SizeInterval){x.low - y.high, x.high - y.low};
  case EXPR_MUL:
    return spanning(x.low * y.low, x.low * y.high, x.high * y.low, x.high * y.high);
  case EXPR_DIV:
    return y.low < 1 ? (SizeInterval){-size, size}
                     : spanning(trunc(x.low / y.low), trunc(x.low / y.high), trunc(x.high / y.low),
                                trunc(x.high / y.high));
  case EXPR_REM:
    size = y.low < 1 ? size : MIN(size, y.high - 1);
    return (SizeInterval){x.low < 0 ? -size : 0, size};
  case EXPR_MAX:
    return (SizeInterval){MAX(x.low, y.low), MAX(x.high, y.high)};
  case EXPR_MIN:
    return (SizeInterval){MIN(x.low, y.low), MIN(x.high, y.high)};
  case EXPR_EQ:
    return (SizeInterval){x.low >= y.high && x.high <= y.low, x.low <= y.high && x.high >= y.low};
  default:
    return (SizeInterval){x.low >= y.high, x.high >= y.low};
  }
}

// An expression of one variable may gain `drift` whenever that gains `period`. For (s + 1) / 2 they
// are 1 and 2. Its extremes then lie within a period of the variable's bounds.
typedef struct {
  int64_t period, drift; // The period is 0 if there is none.
} SizeCycle;

typedef struct {
  SizeCycle cycle;
  bool has_range;
  int64_t min, max;
} SizeFindings;

static SizeFindings *findings_of(SizeAlgebra *a, SizeExpr x);

// x and y have the same period. A division rounds alike throughout unless the dividend crosses
// zero.
static SizeCycle combine_cycles(SizeAlgebra *a, SizeExpr e, SizeCycle x, SizeCycle y) {
  const SizeCycle none = {0};
  int64_t min, max, number = (e->y->variables ? e->x : e->y)->number;
  switch (e->kind) {
  case EXPR_ADD:
    return (SizeCycle){x.period, x.drift + y.drift};
  case EXPR_SUB:
    return (SizeCycle){x.period, x.drift - y.drift};
  case EXPR_MUL:
    return (e->x->variables && e->y->variables) || fabs((double)number) > MOST_PERIOD
               ? none
               : (SizeCycle){x.period, (x.drift + y.drift) * number};
  case EXPR_DIV:
  case EXPR_REM: {
    if (e->y->variables || number < 1 || number > MOST_PERIOD || !expr_range(a, e->x, &min, &max) ||
        (min < 0 && max > 0))
      return none;
    int64_t common = size_gcd(ABS(x.drift), number);
    return (SizeCycle){x.period * (number / common), e->kind == EXPR_DIV ? x.drift / common : 0};
  }
  default:
    if (x.drift == y.drift)
      return (SizeCycle){x.period, e->kind >= EXPR_EQ ? 0 : x.drift};
    if (!expr_range(a, expr_binary(a, EXPR_SUB, e->x, e->y), &min, &max))
      return none;
    if (e->kind >= EXPR_EQ)
      return min >= (e->kind == EXPR_EQ) || max < 0 ? (SizeCycle){1, 0} : none;
    return min < 0 && max > 0 ? none : (min >= 0) == (e->kind == EXPR_MAX) ? x : y;
  }
}

static SizeCycle find_cycle(SizeAlgebra *a, SizeExpr e) {
  const SizeCycle none = {0};
  if (!e->x)
    return (SizeCycle){1, e->kind == EXPR_VARIABLE};
  if (__builtin_popcountll(e->variables) > 1 || may_wrap(enclosure(a, e)))
    return none;
  SizeCycle x = findings_of(a, e->x)->cycle, y = findings_of(a, e->y)->cycle;
  if (!x.period || !y.period)
    return none;
  int64_t period = x.period / size_gcd(x.period, y.period) * y.period;
  if (period > MOST_PERIOD)
    return none;
  x = (SizeCycle){period, x.drift * (period / x.period)};
  y = (SizeCycle){period, y.drift * (period / y.period)};
  SizeCycle cycle = x.drift || y.drift ? combine_cycles(a, e, x, y) : x;
  return cycle.period > MOST_PERIOD || ABS(cycle.drift) > MOST_DRIFT ? none : cycle;
}

static SizeFindings *findings_of(SizeAlgebra *a, SizeExpr x) {
  SizeFindings *findings = g_hash_table_lookup(a->findings, x);
  if (!findings) {
    findings = g_memdup2(&(SizeFindings){find_cycle(a, x)}, sizeof *findings);
    g_hash_table_insert(a->findings, (void *)x, findings);
  }
  return findings;
}

// How many values at each end of a variable's range hold the extremes of x.
static int64_t margin(SizeExpr x, SizeCycle cycle, int variable) {
  return !(x->nonlinear >> variable & 1) ? 1 : cycle.period ? cycle.period : UNBOUNDED;
}

// Moves on to the next values of the variables at which x could have an extreme.
static bool advance(SizeAlgebra *a, SizeExpr x, SizeCycle cycle, int64_t *at) {
  for (uint64_t rest = x->variables; rest; rest &= rest - 1) {
    int i = __builtin_ctzll(rest);
    int64_t min = a->variables[i].min, max = a->variables[i].max, count = margin(x, cycle, i);
    if (at[i] < max) {
      at[i] = at[i] + 1 == min + count ? MAX(at[i] + 1, max - count + 1) : at[i] + 1;
      return true;
    }
    at[i] = min;
  }
  return false;
}

// Stops as soon as it has seen a value below `least`, or values more than `width` apart.
static bool search_range(SizeAlgebra *a, SizeExpr x, int64_t least, uint64_t width, int64_t *min,
                         int64_t *max) {
  if (!x)
    return false;
  if (!x->variables) {
    *min = *max = x->number;
    return true;
  }
  SizeInterval around = enclosure(a, x);
  if (may_wrap(around))
    return false;
  if (around.low == around.high) {
    *min = *max = (int64_t)around.low;
    return true;
  }
  SizeFindings *found = findings_of(a, x);
  *min = found->min, *max = found->max;
  if (found->has_range)
    return true;
  // A comparison of linear expressions holds throughout if their difference says so.
  if (x->kind == EXPR_GE && expr_is_at_least(a, expr_binary(a, EXPR_SUB, x->x, x->y), 0))
    return (*min = *max = 1);
  int64_t at[MAX_SIZE_VARIABLES];
  double steps = x->nodes;
  for (int i = 0; i < a->variable_count; i++) {
    at[i] = a->variables[i].min;
    if (x->variables >> i & 1)
      steps *= (double)MIN(a->variables[i].max - at[i] + 1, 2 * margin(x, found->cycle, i));
  }
  if (steps > MOST_STEPS)
    return false;
  *min = INT64_MAX, *max = INT64_MIN;
  do {
    int64_t value = expr_evaluate(x, at);
    *min = MIN(*min, value);
    *max = MAX(*max, value);
    if (*min < least || (uint64_t)(*max - *min) > width)
      return true;
  } while (advance(a, x, found->cycle, at));
  *found = (SizeFindings){found->cycle, true, *min, *max};
  return true;
}

bool expr_range(SizeAlgebra *a, SizeExpr x, int64_t *min, int64_t *max) {
  return search_range(a, x, INT64_MIN, UINT64_MAX, min, max);
}

bool expr_is_fixed(SizeAlgebra *a, SizeExpr x, int64_t *value) {
  int64_t max;
  return search_range(a, x, INT64_MIN, 0, value, &max) && *value == max;
}

bool expr_is_at_least(SizeAlgebra *a, SizeExpr x, int64_t least) {
  int64_t min, max;
  if (!x)
    return false;
  SizeInterval around = enclosure(a, x);
  return (around.low >= (double)least && !may_wrap(around)) ||
         (search_range(a, x, least, UINT64_MAX, &min, &max) && min >= least);
}

bool exprs_are_equal(SizeAlgebra *a, SizeExpr x, SizeExpr y) {
  int64_t difference;
  return expr_is_fixed(a, expr_binary(a, EXPR_SUB, x, y), &difference) && difference == 0;
}
