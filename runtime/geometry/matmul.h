// An einsum of two dense operands as a strided, batched matrix product.
//
// In "bsk,hkd->bshd", the adjacent letters b and s merge into the rows, k is the depth and d the
// columns. h cannot merge with d in the second operand, so it becomes a batch dimension along
// which the first operand is broadcast.
#pragma once

#include "runtime/geometry/layout.h"

enum { MATMUL_LHS, MATMUL_RHS, MATMUL_RESULT, MATMUL_TERMS };

typedef struct {
  char terms[MATMUL_TERMS][MAX_RANK + 1];
} MatmulEquation;

// False unless the text is two terms and a result of their letters, with no repeat in a term.
bool matmul_parse(const char *text, MatmulEquation *equation);

typedef struct {
  enum {
    MATMUL_ACCEPTED,
    MATMUL_SUM,       // sum the operand down to `letters` first: nothing else has the others
    MATMUL_TRANSPOSE, // the term must be `letters`: transpose an operand before, the result after
  } action;
  int term;
  char letters[MAX_RANK + 1];
} MatmulAdvice;

// Whether matmul_plan takes the equation at all sizes, or else one change that brings it closer:
// apply it and ask again. Where either operand would do, the second (often a weight) is kept.
MatmulAdvice matmul_advise(const MatmulEquation *equation);

// Element (row, column) is at row * stride + column, or if transposed at column * stride + row.
typedef struct {
  bool transposed;
  int64_t stride;
} Matrix;

typedef struct {
  int64_t size;
  int64_t a, b, c; // strides in elements; 0 broadcasts an operand
} MatmulBatch;

// c[m, n] = a[m, k] b[k, n] for each batch index. c is never transposed.
typedef struct {
  bool swapped; // a is the equation's second operand, and b its first
  int64_t m, n, k;
  Matrix a, b, c;
  int batch_rank; // major first; none has size 1, and no two could be merged
  MatmulBatch batch[MAX_RANK];
} Matmul;

// The equation must be accepted. The shapes are those of its first and second operand.
Matmul matmul_plan(const MatmulEquation *equation, const int64_t *lhs, const int64_t *rhs);
int64_t matmul_batch_count(const Matmul *matmul);
// The offsets of a, b and c for the batch index `index`, counted in row-major order.
MatmulBatch matmul_batch_offsets(const Matmul *matmul, int64_t index);
