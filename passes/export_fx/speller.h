// Spells the ops of a localized program as PyTorch calls. Each family of ops has a file, with a
// table of the functions that spell them.
#pragma once

#include "lib/ops/equation.h"
#include "lib/sharding/values.h"
#include "lib/support/options.h"
#include "passes/export_fx/listing.h"

typedef struct Speller {
  Program *program;
  Target target;
  CallListing *listing;
  GHashTable *calls;     // the Call of each value that has been spelled
  struct Speller *outer; // that of the block around this one, or NULL
  GPtrArray *captures;   // the outer listing's calls that this one takes as further arguments
} Speller;

// Returns the call that gives the op's first result. One with more results defines the others.
typedef Call *Spelling(Speller *s, Op op);

typedef struct {
  OpKind kind;
  Spelling *spell; // NULL ends a table
} SpellingRow;

extern const SpellingRow fx_elementwise_spellings[], fx_tensor_spellings[], fx_lookup_spellings[],
    fx_network_spellings[], fx_collective_spellings[];

Call *call_of(Speller *s, Value value);
void define_value(Speller *s, Value value, Call *call);

static inline Call *operand_call(Speller *s, Op op, int index) {
  return call_of(s, operand(op, index));
}
// The caller frees the list.
Call **operand_calls(Speller *s, Op op);
static inline Shape spelled_shape(Speller *s, Op op) {
  return shape_of(s->program, result(op, 0));
}
// Defines each of the op's results as an item of `tuple`, and returns the first.
Call *define_items(Speller *s, Op op, Call *tuple);

Call *emit_placeholder(CallListing *listing, Shape shape);
// Spells all ops but the terminator. Returns false after reporting one that it cannot.
bool spell_block(Speller *s, MlirBlock block);

// `x` with the top bit flipped if `type` is held in a signed type. Signed comparisons then order
// it as `type` is ordered. Flipping again restores it.
Call *emit_order_flip(CallListing *listing, Call *x, DType type);

Spelling spell_custom_call;
Spelling spell_as_matmul;
// For an add whose operand is a matmul: one call of addmm that does both. Otherwise NULL.
Spelling spell_as_addmm;
// Whether PyTorch's attention computes what this attention op, or its backward op, does.
bool pytorch_has_attention(Op op);
