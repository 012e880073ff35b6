// An op's sharding rule: which dimensions of its operands and results go together.
//
// As in an einsum, dimensions are made of factors, and a factor has one sharding wherever it
// stands. For "mk,kn->mn", sharding m shards the first operand and the result. Sharding k shards
// both operands, and leaves the result, which lacks k, pending under the rule's combiner. A reshape
// of 8x6 to 48 has the rule "a,b->(ab)". Whatever no factor covers is needed whole.
#pragma once

#include "lib/ir/interfaces.h"
#include "lib/ir/shape.h"

enum { MAX_FACTORS = 32, WHOLE = -1 };

enum {
  // Every result needs all of this factor, but `split` makes do with a small all-reduce. With
  // FACTOR_CONTIGUOUS too, the order of the ranks' statistics matters, so they are gathered.
  FACTOR_STATISTIC = 1 << 0,
  // The op looks positions up, so a rank must hold one run of them.
  FACTOR_CONTIGUOUS = 1 << 1,
  // The op must never see padding, so all ranks hold equally much of a fixed size.
  FACTOR_EVEN = 1 << 2,
};

typedef struct {
  Size size;
  int64_t flags;
} Factor;

// One factor of one dimension. Tensors are numbered operands first, then results.
typedef struct {
  Size size;
  int32_t tensor;
  int16_t dim, factor;
} Slot;

typedef struct {
  int32_t operands, results, factor_count, slot_count;
  const Factor *factors;
  const Slot *slots;           // every dimension's, by tensor and dimension, major first
  const Layout *const *wholes; // each tensor's layout before sharding
  double flops;                // of contractions, per combination of all factors' indices
  double skipped_share;        // the share of them that a kernel typically skips
  Combiner combiner;
  // A pending sum passes through all of the `jointly` operands at once, as in an add, or through
  // one of the first two that is in `separately`, as in a product. See operand_bit.
  uint32_t jointly, separately;
  // Statistics take `statistic_bytes` per element of this tensor, its statistic factors aside.
  int32_t statistic_tensor;
  int64_t statistic_bytes;
} Rule;

static inline uint32_t operand_bit(int operand) {
  return 1U << MIN(operand, 31);
}

// Interned. NULL for an op that has none, or after reporting what is wrong with the op.
const Rule *op_rule(Program *program, Op op);
// The rule of one tensor by itself. Dimension d is factor d, even where its size is 1.
const Rule *identity_rule(Program *program, const Layout *whole);
typedef struct {
  const Slot *begin, *end;
} SlotRange;

SlotRange tensor_slots(const Rule *rule, int tensor);
bool rule_looks_up(const Rule *rule); // whether some factor is FACTOR_CONTIGUOUS
char factor_letter(int index);        // `_` once the letters have run out
const char *rule_text(Program *program, const Rule *rule);
// The floating-point operations of an op's contractions on the busiest rank, after propagation.
double op_flops(Program *program, Op op);

// What an op's `describe` works on. It fills in `rule` from `flops` on, and calls the rest.
struct RuleBuilder {
  Program *program;
  Op op;
  Rule rule;
  Shape *shapes; // of each tensor
  Shape *out;    // of each result
  Factor factors[MAX_FACTORS];
  GArray *slots;
};

// A new factor, or WHOLE for a size that cannot be sharded.
int rule_factor(RuleBuilder *r, Size size, int flags);
// Appends a factor to a dimension. With WHOLE, the rest of the dimension stays whole.
void rule_map(RuleBuilder *r, int tensor, int dim, int factor);
void rule_map_whole(RuleBuilder *r, int tensor, int dim, Size size);

// One factor per dimension of a shape.
typedef struct {
  int rank;
  int at[MAX_RANK + 1];
} Factors;

Factors rule_factors(RuleBuilder *r, const Shape *shape, unsigned whole_dims);
Factors factors_without(Factors factors, unsigned dims);
void rule_flag(RuleBuilder *r, int factor, int flags);
// Maps a tensor's first dimensions, or with `rule_map_trailing` its last ones, as NumPy aligns
// them. Dimensions of size 1 are skipped.
void rule_map_leading(RuleBuilder *r, int tensor, Factors factors);
void rule_map_trailing(RuleBuilder *r, int tensor, Factors factors);

// Checks, which report an error and return false.
bool expect_shape(RuleBuilder *r, int tensor, Shape shape);
// An op from one tensor to one of `shape`, which are sharded alike but along `whole_dims`.
bool describe_parallel(RuleBuilder *r, Shape shape, unsigned whole_dims);
bool expect_float(RuleBuilder *r, int tensor);
bool expect_kernel_type(RuleBuilder *r, int tensor); // for the steps that fused ops split into
bool expect_index(RuleBuilder *r, int tensor);       // i32 or i64
bool expect_dim(RuleBuilder *r, int64_t dim, int rank);
bool expect_dims(RuleBuilder *r, int rank);                   // `dims` are in range and distinct
bool expect_list(RuleBuilder *r, const char *name, int rank); // one entry per dimension, if present
bool expect_combinable(RuleBuilder *r); // the op's `kind` can combine its first operand's type
// A string attribute, if present, is one of the space-separated words.
bool expect_choice(RuleBuilder *r, const char *name, const char *choices);
// "operand 1" or "result 0", for messages.
const char *tensor_label(RuleBuilder *r, int tensor);
