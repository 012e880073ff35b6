// Where an element lies in a rank's share of a tensor, as a number in a mixed radix.
//
// In a loop over 6x20 elements the position is the digits (i:6, j:20). A reshape keeps it. A
// transpose of 6x4x5 needs a boundary inside j; it splits that loop, and reorders the digits
// (i:6, j:4, k:5). So index ops cost no division unless their boundaries cross.
#pragma once

#include "lib/kernel/scalar.h"

// NULL is the position in a tensor of one element. Positions are interned, so == compares them.
typedef const struct Digit *Position;

struct Digit {
  Scalar index;
  Extent size;
  Position major;
};

// A position for each dimension.
typedef struct {
  int rank;
  Position at[MAX_RANK];
} Coordinates;

GHashTable *position_set_new(void);

Position digit(Body *body, Scalar index, Extent size);
Position position_join(Body *body, Position major, Position minor);
// Removes and returns the minor digits whose sizes multiply to `size`.
Position position_take(Body *body, Position *position, Extent size);
Scalar position_offset(Body *body, Position position);
Position position_reversed(Body *body, Position position); // counted from the end

// Bit d of `boundaries` separates dimension d from d - 1. Dimensions that nothing separates leave
// all of their digits with the last one.
Coordinates position_split(Body *body, Position position, const Layout *layout,
                           unsigned boundaries);
// The same, where the dimensions in `mask` take their digits from `masked` and the others from
// `rest`.
Coordinates position_interleave(Body *body, Position rest, Position masked, const Layout *layout,
                                unsigned mask, unsigned boundaries);
Position coordinates_join(Body *body, const Coordinates *coordinates);

// Boundaries that set each dimension of `mask` apart, or only each run of them.
static inline unsigned around_each(unsigned mask) {
  return mask | mask << 1;
}
static inline unsigned around_runs(unsigned mask) {
  return mask ^ mask << 1;
}

// The item's position. The first call says how many items there are, and the others must agree.
Position item_position(Body *body, Extent size);
int inner_nest(Body *body, Extent size); // loops of equal size share a nest
Position nest_position(Body *body, int nest);
// Makes one loop two. The nest has not been tiled.
void split_loop(Program *program, LoopNest *nest, int loop, Extent minor);
// Splits the loop that the last round asked for, if any.
bool apply_split(Body *body);

// From a position in a rank's share of a dimension to that in the whole dimension, and back.
Position to_whole(Body *body, Position local, const DimSharding *sharding);
Position to_local(Body *body, Position whole, const DimSharding *sharding);
