// The sizes that vary from call to call: their declarations, and what holds for all their values.
#pragma once

#include "lib/ir/ir.h"

static inline bool declares_size(Op op) {
  return op_kind(op) == OP_SIZE || op_kind(op) == OP_DERIVED_SIZE;
}

// Adds such an op's size to the program's symbols, or reports what is wrong.
bool declare_symbol(Program *program, Op op);

// Whether `a` less `b` is the same in every call, as for n - 1 and n, or for two fixed sizes.
bool stay_equally_apart(const Program *program, Size a, Size b);
int64_t size_difference(const Program *program, Size a, Size b); // of two such sizes

// Visits values of the symbols at which to test a linear equation or inequality between the
// `involved` ones. If it holds at all of them, it holds in every call:
//
//   for (int64_t i = 0, at[MAX_SYMBOLS]; symbol_corner(program, involved, i, at); i++)
//
// A size is linear in each independent symbol, so the ends of their ranges are enough. Where a
// formula divides, that holds only among values of equal remainder: for n / 3 with n from 1 to 100,
// the corners are 1, 2, 3 and 98, 99, 100.
bool symbol_corner(const Program *program, unsigned involved, int64_t index, int64_t *values);
