// What slice, concatenate and pad share. Each takes a part of a dimension or adds to one.
#pragma once

#include "lib/ops/build.h"
#include "lib/sharding/rule.h"

bool expect_like_input(RuleBuilder *r); // The result has the first operand's rank and type.
void map_parallel(RuleBuilder *r, int tensor, int dim); // for a dimension that the op leaves alone
// Maps a dimension that consists of equal pieces, each sharded by `factor`: [q | k | v] is (3, f).
void map_pieces(RuleBuilder *r, int tensor, int dim, int factor);

// Sets one entry of a list attribute, if the op has that list.
void set_list_entry(Program *program, Op op, const char *name, int dim, int64_t value);

static inline Value build_counting(Builder *b, Size size) {
  return build_iota(b, (Shape){SHARDC_I64, 1, {size}}, 0);
}

static inline Value index_constant(Builder *b, int64_t value) {
  return build_integer(b, SHARDC_I64, value);
}

// The elements of x at `places` along `dim`, and zeros where there is none. This serves where a
// slice's or a pad's attributes cannot, as when an offset varies with a size.
Value build_picked(Builder *b, Value x, int dim, Value places);
