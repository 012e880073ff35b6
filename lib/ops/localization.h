// What an op's `localize` works on. See "Localization" in docs/passes.md.
#pragma once

#include "lib/ops/positions.h"

// The op's tensors have the types of padded shares already, but its attributes still speak of whole
// tensors. The hook either changes the op in place, or builds and stores all of its results.
struct LocalOp {
  Builder *b; // before the op
  Op op;
  const Rule *rule;             // as it was on the whole tensors
  const Layout *const *layouts; // of the operands, and then of the results
  Positions *positions;
  Value *results;
};

static inline const Layout *local_result_layout(const LocalOp *l, int index) {
  return l->layouts[operand_count(l->op) + index];
}

// The value that leaves a reduction as it is. That of the softmax and loss combiners is -inf.
Value build_identity(Builder *b, Combiner combiner, DType type);

// The dimensions of an operand that have padding, and that some result reduces; as bits.
unsigned padded_reduced_dims(const LocalOp *l, int index);
// Puts the combiner's identity into the padding of those dimensions, and returns the new operand.
Value mask_operand(const LocalOp *l, int index, Combiner combiner);
// Does that to all operands, with the rule's combiner. This is all that an op without a hook needs.
void mask_operands(LocalOp *l);

// Indices into a whole dimension, moved to a rank's share of it.
typedef struct {
  Value indices; // i32 or i64, and always within the padded share
  Value held;    // whether the element is really there, or NO_VALUE for always
  Value exists;  // whether it is on any rank, or NO_VALUE for always
} LocalIndices;

// All three follow the `out_of_range` of the op that is being localized.
// The indices relative to the share's start, in range or not.
Value shift_indices(const LocalOp *l, Value indices, const DimSharding *dim);
LocalIndices localize_indices(const LocalOp *l, Value indices, const DimSharding *dim);
// A gather from a share with this layout. It gives -0 for other ranks' elements. Under "error", it
// gives NaN for a float that no rank has.
Value build_local_gather(const LocalOp *l, const Equation *equation, Value share,
                         const Layout *layout, const Value *indices);
// The same for elements that were found otherwise. `found`'s masks must broadcast with them.
Value keep_held(const LocalOp *l, Value elements, LocalIndices found);
