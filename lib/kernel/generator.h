// How an op's elements are computed in a generated kernel. OpInfo points to one of these.
#pragma once

#include "lib/ir/interfaces.h"
#include "lib/kernel/position.h"

typedef enum {
  ROLE_MAP,    // reads its operands at its own position, after broadcasting
  ROLE_VIEW,   // the same position under another shape
  ROLE_INDEX,  // reads its operands elsewhere, or has none
  ROLE_REDUCE, // combines the elements along `dims`
  ROLE_ROOT,   // lays out the kernel's loops, so it is the last op and gives the only result
  ROLE_UPDATE, // a root that changes its first operand in place
} GeneratorRole;

static inline bool is_root(GeneratorRole role) {
  return role == ROLE_ROOT || role == ROLE_UPDATE;
}
// Whether the op needs no loop of its own, so that a user can compute any one of its elements.
static inline bool is_inlinable(GeneratorRole role) {
  return role != ROLE_REDUCE && !is_root(role);
}

// An op's operand elements. bf16 and f16 come as f32, so an inexact result needs round_to.
typedef struct {
  Body *body;
  Op op;
  Scalar x, y, z;
  DType type; // of the first operand
} Operands;

// The element at `position`. Where `guard` does not hold, the position may be out of range and
// nothing may be read.
typedef Scalar ElementRule(Body *body, Op op, Position position, Scalar guard);

struct Generator {
  GeneratorRole role;
  int cost; // roughly, in additions; for ROLE_INDEX, per operand
  // One of these:
  Scalar (*scalar)(Operands in);
  Scalar (*function)(Body *body, Scalar x); // of one f32; the result is rounded to the op's type
  Opcode opcode;                            // of one or two operands, with an exact result
  ElementRule *element;
  void (*root)(Body *body, Op op);
  bool (*accepts)(Op op); // NULL accepts every form of the op
  bool rereads;           // a root that reads each element of its operands several times
};

#define GENERATOR(...) .generator = (&(const Generator){__VA_ARGS__}) // in an op's row

// False for ops without a generator, and for forms that have to be expanded or held in memory.
bool can_generate(Op op);
