// Where values lie, as --spmd-plan-memory records it on the ops that make them:
//
//   spmd.homes = [["arena", 0, 4096], ["result", 2, 0], ["argument", 5, 0]]
//
// Each result has a space, the number of the function's argument or result, and a byte offset.
#pragma once

#include "lib/ir/function.h"

typedef enum { SPACE_ARENA, SPACE_RESULT, SPACE_ARGUMENT, SPACE_CONSTANT } MemorySpace;

typedef struct {
  MemorySpace space;
  int index;
  int64_t offset;
} Address;

enum { BUFFER_ALIGNMENT = 64 };

static inline int64_t aligned_bytes(int64_t bytes) {
  return (bytes + BUFFER_ALIGNMENT - 1) / BUFFER_ALIGNMENT * BUFFER_ALIGNMENT;
}

void set_addresses(Op op, const Address *addresses); // one for each result
// False if the IR does not say. A constant's offset is left to the lowering.
bool find_address(Value value, Address *address);
