// Integers that the source computes from its arguments' sizes, such as `b * (s - 1)`, and their
// translation to the dialect's sizes.
#pragma once

#include "lib/ir/builder.h"

enum { MAX_SIZE_VARIABLES = 64, UNBOUNDED = INT32_MAX };

typedef enum {
  EXPR_CONSTANT,
  EXPR_VARIABLE,
  EXPR_ADD,
  EXPR_SUB,
  EXPR_MUL,
  EXPR_DIV, // rounds towards zero, as StableHLO's does
  EXPR_REM,
  EXPR_MAX,
  EXPR_MIN,
  EXPR_EQ, // 1 or 0, like the next
  EXPR_GE,
} ExprKind;

// Interned. NULL stands for an unknown value, and whatever is computed from one is NULL too.
typedef const struct SizeNode *SizeExpr;

typedef struct SizeNode {
  ExprKind kind;
  int nodes; // when it is written out as a tree
  SizeExpr x, y;
  int64_t number;                // a constant's value, or a variable's index
  uint64_t variables, nonlinear; // as bits: those that it reads, and those that it is not linear in
} SizeNode;

typedef struct {
  const char *name;
  int64_t min, max;
  bool is_anonymous; // it is a `?` of an argument, and may turn out to equal something else
  SizeExpr value;    // what it turned out to equal, or NULL
} SizeVariable;

typedef struct {
  Program *program;
  int variable_count;
  SizeVariable variables[MAX_SIZE_VARIABLES];
  SizeExpr symbols[MAX_SYMBOLS]; // the value of each size that has been declared
  GHashTable *findings;          // about each expression's values, within the present bounds
  GHashTable *sizes;             // the Size of each expression that has been translated
} SizeAlgebra;

// size_expressions.c

SizeExpr expr_constant(SizeAlgebra *a, int64_t value);
SizeExpr expr_variable(SizeAlgebra *a, int index);
SizeExpr expr_binary(SizeAlgebra *a, ExprKind kind, SizeExpr x, SizeExpr y);
SizeExpr expr_with(SizeAlgebra *a, ExprKind kind, SizeExpr x, int64_t y);
SizeExpr expr_of_size(SizeAlgebra *a, Size size);
int64_t expr_evaluate(SizeExpr x, const int64_t *variables);

// size_ranges.c

// The least and the greatest value within the variables' bounds. False if x is unknown, or if that
// takes too long to find out.
bool expr_range(SizeAlgebra *a, SizeExpr x, int64_t *min, int64_t *max);
bool expr_is_fixed(SizeAlgebra *a, SizeExpr x, int64_t *value);
bool expr_is_at_least(SizeAlgebra *a, SizeExpr x, int64_t least);
bool exprs_are_equal(SizeAlgebra *a, SizeExpr x, SizeExpr y);

// size_formulas.c

// Declares in the module the sizes that x is a product of. Equal expressions give the same Size,
// however they are written. False after reporting at `location` that the dialect cannot express it.
bool expr_to_size(SizeAlgebra *a, SizeExpr x, MlirLocation location, Size *size);
