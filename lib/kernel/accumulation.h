// For the generators of ops that run along dimensions: each item runs an inner nest of loops.
#pragma once

#include "lib/kernel/body.h"

// The dimensions `mask` of an op's first operand, as seen from one item.
typedef struct {
  const Layout *layout;
  Position item, along;
  unsigned mask;
  int nest;
  bool is_row;
} Reduced;

Reduced reduce_over(Body *body, Op op, unsigned mask);
Position reduced_position(Body *body, const Reduced *reduced); // in that operand

// The value of x's type that `opcode` combines with no effect.
Scalar identity_of(Body *body, Opcode opcode, Scalar x);
// Combines x over `nest`. `how` is S_REDUCE for the total, or S_SCAN for the running value.
Scalar accumulate(Body *body, Opcode how, Opcode opcode, Scalar x, int nest);
// The same of the op's first operand, by its `kind`. A 16-bit float is not rounded.
Scalar accumulate_by_kind(Body *body, Op op, Opcode how, const Reduced *reduced);
