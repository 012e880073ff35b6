#include "passes/import/size_expressions.h"

enum { MOST_NODES = 1 << 16 };

// Arithmetic wraps around, and a division by zero gives what spmd.div and spmd.rem do.
static int64_t apply(ExprKind kind, int64_t x, int64_t y) {
  switch (kind) {
  case EXPR_ADD:
    return (int64_t)((uint64_t)x + (uint64_t)y);
  case EXPR_SUB:
    return (int64_t)((uint64_t)x - (uint64_t)y);
  case EXPR_MUL:
    return (int64_t)((uint64_t)x * (uint64_t)y);
  case EXPR_DIV:
    return y == 0 ? -1 : y == -1 ? apply(EXPR_MUL, x, y) : x / y;
  case EXPR_REM:
    return y == 0 ? x : y == -1 ? 0 : x % y;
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
