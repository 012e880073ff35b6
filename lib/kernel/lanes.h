// Emits a body's nodes for several iterations of one loop at once, as explicit vector code.
#pragma once

#include "lib/kernel/llvm.h"

// A node's value in each lane: a vector, or the first lane's scalar and a stride. Most index
// arithmetic stays scalar this way, and a stride of 1 makes a load or store contiguous.
typedef struct {
  Value value;
  int64_t stride;
  int64_t multiple; // a power of two that divides the first lane's value; 0 if none is known
} Lanes;

typedef struct {
  Builder b;
  const Body *body;
  const Value *buffers, *sizes;
  Value fault;
  int buffer_alignment;    // in bytes; 0 if only that of an element is certain
  bool has_masked_vectors; // a masked load or store is one instruction
  int width;
  Value mask;                // the lanes that are inside the loop; NO_VALUE for all
  Lanes loops[2][MAX_LOOPS]; // of the items, and of the current inner nest
  Lanes *lanes;              // by node
} Emitter;

// Its arguments have been emitted. Not for S_REDUCE and S_SCAN.
void emit_node(Emitter *e, Scalar node);
// The node's value as a vector of the current width.
Value emit_vector(Emitter *e, Scalar node);
Value emit_extent(Emitter *e, Extent extent);
