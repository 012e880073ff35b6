// Where values lie, as --spmd-plan-memory records it on the ops that make them:
//
//   spmd.homes = [["arena", 0, 4096], ["result", 2, 0], ["argument", 5, 0]]
//
// Each result has a space, the number of one of the function's ports, and a byte offset.
#pragma once

#include "lib/ir/function.h"

typedef enum { HOME_ARENA, HOME_RESULT, HOME_ARGUMENT, HOME_CONSTANT } HomeSpace;

typedef struct {
  HomeSpace space;
  int port;
  int64_t offset;
} Home;

enum { HOME_ALIGNMENT = 64 };

static inline int64_t aligned_bytes(int64_t bytes) {
  return (bytes + HOME_ALIGNMENT - 1) / HOME_ALIGNMENT * HOME_ALIGNMENT;
}

void set_homes(Op op, const Home *homes); // one for each result
// False if the IR does not say. A constant's offset is left to the lowering.
bool find_home(Value value, Home *home);
